"""Kernels as Python sees them: traced once, bound to a plan's numbers, and called with arrays."""

import ctypes
import math
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, Concatenate, ParamSpec

import numpy as np
from llvmlite import ir

from megarray.arrays import FLOAT64, INT64, Array, DType
from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.simd.compiler import Code
from megarray.cpu.simd.lanes import Lanes
from megarray.cpu.simd.memory import Pointer
from megarray.cpu.simd.pool import JOB_THREADS, KERNEL_PARAMETERS, ROW, shared_pool
from megarray.cpu.simd.values import Value
from megarray.locks import SETUP_LOCK

Spec = ParamSpec("Spec")
Launch = Callable[..., None]

JOB_FIRST_TASK, JOB_END_TASK, JOB_SCRATCH_BYTES, JOB_PARAMETERS = range(2, 6)
# The words of NumPy's C array object after its head. Its ABI fixes them.
ARRAY_DATA, ARRAY_SHAPE, ARRAY_STRIDES = 0, 2, 3

MAX_PROGRAMS = 256  # specialisations of one kernel that stay compiled
MAX_SCRATCH_BYTES = 64 << 20  # of all threads together
NANOSECONDS_PER_THREAD = 4_000  # less work than this does not pay for handing it over
NANOSECONDS_PER_SLICE = 50_000_000  # Python looks for Ctrl-C between slices

_KERNEL = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.py_object, ctypes.py_object, ctypes.c_void_p, ctypes.c_int64
)


class Call:
    """A running kernel's view of its arguments."""

    def __init__(self, xp: Lanes, names: dict[str, str], *arguments: ir.Value) -> None:
        self._xp, self._names = xp, names
        self._job, arrays, self._scratch, self._counters = (
            Pointer(xp, address, INT64) for address in arguments[:4]
        )
        self._arrays = arrays.skip(tuple.__basicsize__)
        self.thread = Value(xp, arguments[4], INT64)

    def _fields(self, position: Value | int) -> Pointer:
        return self._arrays.follow(position, INT64).skip(object.__basicsize__)

    def array(self, position: Value | int, dtype: DType) -> Pointer:
        """The first element of the NumPy array at ``position`` among the launch's arguments."""
        return self._fields(position).follow(ARRAY_DATA, dtype)

    def extent(self, position: Value | int, axis: Value | int) -> Value:
        """``array.shape[axis]``."""
        return self._fields(position).follow(ARRAY_SHAPE, INT64).load(axis)

    def stride(self, position: Value | int, axis: Value | int) -> Value:
        """``array.strides[axis]``, in bytes."""
        return self._fields(position).follow(ARRAY_STRIDES, INT64).load(axis)

    def _parameter(self, name: str, code: str) -> Pointer:
        self._names[name] = code
        return self._job + JOB_PARAMETERS + list(self._names).index(name)

    def integer(self, name: str) -> Value:
        """The int64 that ``bind`` is given as ``name``."""
        return self._parameter(name, "q").load()

    def integers(self, names: str) -> list[Value]:
        """``integer`` for each word of ``names``."""
        return [self.integer(name) for name in names.split()]

    def number(self, name: str, dtype: DType) -> Value:
        """The float that ``bind`` is given as ``name``, as ``dtype``."""
        return self._xp.astype(self._parameter(name, "d").view(FLOAT64).load(), dtype)

    def scratch(self, dtype: DType) -> Pointer:
        """This thread's ``scratch`` bytes, aligned. They hold nothing before ``tasks`` begins."""
        start = self._scratch.skip(object.__basicsize__).follow(ARRAY_DATA, dtype)
        return start.aligned().skip(self.thread * self._job.load(JOB_SCRATCH_BYTES))

    @contextmanager
    def tasks(self) -> Iterator[Value]:
        """Loop over the task numbers that this thread gets. A kernel does so exactly once.

        A thread goes up through its own share, so it meets the same data on every call, and then
        helps with the others'.
        """
        xp, alone = self._xp, self._counters.address == 0
        own_counter = xp.stack(INT64, 1)
        own_counter.store(0, 0)
        chosen = xp.builder.select(alone.ir, own_counter.ir, self._counters.ir)
        threads = xp.where(alone, 1, self._job.load(JOB_THREADS))
        first = self._job.load(JOB_FIRST_TASK)
        count = self._job.load(JOB_END_TASK) - first
        with xp.loop(self.thread, self.thread + threads) as turn:
            owner = xp.where(turn < threads, turn, turn - threads)
            start, stop = (first + count * share // threads for share in (owner, owner + 1))
            counter, task = Pointer(xp, chosen, INT64) + ROW * owner, xp.variable(0)

            def takes_one() -> Value:
                task.value = start + counter.atomic("add", 1)
                return task.value < stop

            with xp.repeat(takes_one):
                yield task.value


_kept = threading.local()


def _scratch(nbytes: int) -> Array:
    """The calling thread's buffer. Fresh memory would cost a page fault every 4 KiB."""
    buffer = getattr(_kept, "buffer", None)
    if buffer is None or buffer.size < nbytes:
        buffer = _kept.buffer = np.empty(nbytes, np.uint8)
    return buffer


class Program:
    """One specialisation of a kernel, compiled."""

    def __init__(self, body: Callable[[Lanes, Call], None], quick: bool) -> None:
        self._names: dict[str, str] = {}
        self._code = Code(
            lambda xp, *args: body(xp, Call(xp, self._names, *args)), KERNEL_PARAMETERS, quick
        )
        self._layout = struct.Struct(f"{JOB_PARAMETERS}q{''.join(self._names.values())}")
        self._run_alone = _KERNEL(self._code.address)

    def bind(
        self, *, tasks: int, nanoseconds: float, threads: int, scratch: int = 0, **parameters: float
    ) -> Launch:
        """A function that runs tasks 0 to ``tasks`` - 1 on the NumPy arrays that it is given.

        ``nanoseconds`` estimates the whole time on one thread; no task should take over some
        10 ms. ``scratch`` is in bytes for each thread. Unused ``parameters`` are ignored.
        """
        threads = max(1, min(threads, tasks, int(nanoseconds // NANOSECONDS_PER_THREAD)))
        threads = max(1, min(threads, MAX_SCRATCH_BYTES // max(scratch, 1)))
        slices = math.ceil(nanoseconds / (threads * NANOSECONDS_PER_SLICE))
        step = max(threads, -(-tasks // max(slices, 1)))
        scratch += -scratch % CACHE_LINE
        total_scratch = threads * scratch + CACHE_LINE if scratch else 0
        values = [parameters[name] for name in self._names]

        def job(first: int) -> bytes:
            end = min(first + step, tasks)
            return self._layout.pack(self._code.address, threads, first, end, scratch, *values)

        first_job, later = job(0), range(step, tasks, step)
        if threads == 1 and not later:
            return lambda *arrays: self._run_alone(
                first_job, arrays, total_scratch and _scratch(total_scratch), None, 0
            )
        with SETUP_LOCK:
            run = shared_pool().run

        def launch(*arrays: Array) -> None:
            buffer = total_scratch and _scratch(total_scratch)
            run(threads, first_job, arrays, buffer)
            for first in later:
                run(threads, job(first), arrays, buffer)

        return launch


def traced(
    body: Callable[Concatenate[Lanes, Call, Spec], None], *, quick: bool = False
) -> Callable[Spec, Program]:
    """Turn ``body(xp, call, *spec)`` into a function from a hashable ``spec`` to its program."""

    @lru_cache(maxsize=MAX_PROGRAMS)
    def compiled(*spec: Any, **named: Any) -> Program:
        return Program(lambda xp, call: body(xp, call, *spec, **named), quick)

    @wraps(body)
    def program(*spec: Any, **named: Any) -> Program:
        with SETUP_LOCK:
            return compiled(*spec, **named)

    return program


def traced_quickly(body: Callable[Concatenate[Lanes, Call, Spec], None]) -> Callable[Spec, Program]:
    """``traced`` with only a few of LLVM's passes, which halves the time to compile.

    It suits a large kernel that keeps invariant loads and divisions out of its loops itself.
    """
    return traced(body, quick=True)
