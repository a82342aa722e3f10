"""Kernels as Python sees them: traced once, bound to a plan's numbers, and called with arrays."""

import ctypes
import math
import struct
import threading
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, Concatenate, ParamSpec

import numpy as np

from megarray.arrays import Array
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit.compiler import Code
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.runtime.call import JOB_PARAMETERS, Call
from megarray.cpu.runtime.workers import KERNEL_PARAMETERS, shared_pool
from megarray.locks import SETUP_LOCK

Spec = ParamSpec("Spec")
Launch = Callable[..., None]

MAX_PROGRAMS = 256  # specialisations of one kernel that stay compiled
MAX_SCRATCH_BYTES = 64 << 20  # of all threads together
NANOSECONDS_PER_THREAD = 4_000  # less work than this does not pay for handing it over
NANOSECONDS_PER_SLICE = 50_000_000  # Python looks for Ctrl-C between slices

_KERNEL = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.py_object, ctypes.py_object, ctypes.c_void_p, ctypes.c_int64
)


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
