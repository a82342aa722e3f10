"""A machine that runs a sample of each launch's blocks, and keeps their global loads and stores."""

import struct
from typing import NamedTuple

import numpy as np

from tests.cuda.emulator.compiler import BASIC_FLAGS, Compiler
from tests.cuda.emulator.machine import Machine

ACCESS = np.dtype(
    [("offset", "i8"), ("request", "u4")]
    + [(name, "u2") for name in ("block", "thread", "size", "stores")],
    align=True,
)


class Trace(NamedTuple):
    code: str
    name: str
    blocks: int
    sampled: int
    accesses: np.ndarray  # Those with one `request` are one instruction of one warp.
    arrays: dict  # By each allocation's offset: its size, or that of the argument that is in it.


class TracingCompiler(Compiler):
    """The kernel flavour of ASan links no library, and calls a function for each access."""

    runner_flags = ("-O2", "-DTRACING", "-fno-omit-frame-pointer")
    kernel_flags = (
        *BASIC_FLAGS,
        *("-fsanitize=kernel-address", "-fsanitize-coverage=trace-pc"),
        *("--param=asan-instrumentation-with-call-threshold=0", "--param=asan-stack=0"),
        "--param=asan-globals=0",
    )


class TracingMachine(Machine):
    """Its results are wrong, as most blocks and all of cuBLAS are left out."""

    computes = False
    sample = 16

    def __init__(self, folder):
        super().__init__(folder, TracingCompiler)
        self.traces = []

    def close(self):
        self.stop()

    def finish_launch(self, code, name, blocks, arguments):
        (count,) = struct.unpack("Q", self.runner.stdout.read(8))
        accesses = np.frombuffer(self.runner.stdout.read(count * ACCESS.itemsize), ACCESS)
        arrays = self.memory.sizes.copy()
        for x in arguments:
            if hasattr(x, "host") and x.nbytes:
                arrays[self.memory.start_of(x.data.offset)] = x.nbytes
        self.traces.append(Trace(code, name, blocks, min(blocks, self.sample), accesses, arrays))
