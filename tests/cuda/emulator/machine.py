"""The emulated GPUs: their memory, the runner process, and a log of what they were asked."""

import struct
import subprocess
import threading
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tests.cuda.emulator import memory
from tests.cuda.emulator.compiler import Compiler

MAX_ARGUMENT_BYTES = 4096
FAR_GAP = 1 << 20  # poisoned past the last array
LEGACY, PER_THREAD = 1, 2  # cudaStreamLegacy, cudaStreamPerThread


class KernelError(RuntimeError):
    """A kernel or its launch is wrong. The message is the sanitizer's report."""


class Event(NamedTuple):
    kind: str  # "launch", "gemm", "upload", "wait" or "sync"
    name: str
    device: int
    stream: int


class Current(threading.local):
    """What CUDA and CuPy keep for each thread. None stands for a GPU's default stream."""

    def __init__(self):
        self.device, self.allocator = 0, None
        self.streams = [None] * Machine.devices
        self.entered = [[None] for _ in self.streams]  # by `with`; `Stream.use` is not among them


class Machine:
    devices = 2
    computes = True  # whether results matter
    sample = 2**31  # the most blocks of a launch that run

    def __init__(self, folder, compiler=Compiler):
        self.memory, self.compiler, self.current = memory.Memory(), compiler(folder), Current()
        self.events = []
        self.signatures = {}  # (source, name): the sizes of the arguments that it was given
        self.pinned = []  # host arrays that count as page-locked
        self.contexts = {0}  # the GPUs on which the process has a context
        self.per_thread = False  # as with CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=1
        self.full = False  # whether every allocation fails
        self.dry = False
        self.reversed = False  # run blocks and threads last to first
        self.start()

    def start(self):
        self.runner = subprocess.Popen(
            [self.compiler.runner(), str(self.memory.descriptor), str(memory.SIZE)],
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
            pass_fds=[self.memory.descriptor],
            env={"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"},
        )
        answer = self.runner.stdout.read(8)
        assert answer, self.stop()
        (self.base,) = struct.unpack("Q", answer)

    def stop(self):
        """End the runner, and return what it had to say."""
        return self.runner.communicate()[1].decode()

    @contextmanager
    def dry_run(self):
        """Launch nothing, but note which instances are wanted."""
        self.dry = True
        try:
            yield
        finally:
            self.dry = False

    def set_device(self, device):
        """cudaSetDevice, which since CUDA 12 opens a context at once."""
        assert device < self.devices
        self.current.device = device
        self.contexts.add(device)

    @property
    def stream(self):
        """Where CuPy's launches now go. The legacy default stream, which has two handles, is 0."""
        stream = self.current.streams[self.current.device]
        handle = (stream.ptr if stream else 0) or (PER_THREAD if self.per_thread else LEGACY)
        return 0 if handle == LEGACY else handle

    def allocate(self, size):
        self.contexts.add(self.current.device)
        if self.full:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        return self.memory.allocate(
            size, rubbish=None if not self.computes else 0 if self.dry else 0xFB
        )

    def log(self, kind, name=""):
        self.events.append(Event(kind, name, self.current.device, self.stream))

    def packed(self, argument):
        """An argument's kind, size and bytes, by the rules of CuPy's `function.pyx`."""
        if argument is None:
            return "*", 0, bytes(8)
        if hasattr(argument, "data") and hasattr(argument.data, "ptr"):
            assert argument.device.id == self.current.device, "an array is on another device"
            return "*", argument.dtype.itemsize, struct.pack("Q", argument.data.ptr)
        value = np.asarray(argument)
        assert value.size == 1, "only a NumPy array of one element can go by value"
        return value.dtype.kind.replace("u", "i"), value.itemsize, value.tobytes()

    def launch(self, code, name, grid, block, arguments):
        (blocks,), (threads,) = grid, block
        assert 0 < blocks < 2**31 and 0 < threads <= 1024, "an invalid grid"
        packed = [self.packed(argument) for argument in arguments]
        self.signatures[code, name] = sizes = [len(data) for *_, data in packed]
        assert sum(size + -size % 8 for size in sizes) <= MAX_ARGUMENT_BYTES
        self.log("launch", name)
        if self.dry:
            return self.compiler.want(code, name)
        library, entry = self.compiler.locate(code, name)
        arrays = self.memory.sizes.copy()
        top = max(map(sum, arrays.items())) + FAR_GAP
        header = (entry, blocks, min(blocks, self.sample), threads, self.reversed)
        header += (len(packed), len(arrays), top)
        message = [struct.pack("512s8Q", bytes(library), *header)]
        message += [struct.pack("3Q", ord(kind), n, len(data)) + data for kind, n, data in packed]
        message += [struct.pack("2Q", *array) for array in arrays.items()]
        self.runner.stdin.write(b"".join(message))
        self.runner.stdin.flush()
        if not self.runner.stdout.read(1):
            report = self.stop()
            self.start()
            raise KernelError(f"{name}:\n{report}")
        self.finish_launch(code, name, blocks, arguments)

    def finish_launch(self, code, name, blocks, arguments):
        """Read what else the runner says of a launch."""
