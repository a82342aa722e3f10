"""Kernels as Python sees them: compiled once, bound to a plan's sizes, and run on arrays."""

import math
import struct
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from llvmlite import ir

from megarray.arrays import Array
from megarray.cache.keys import spell
from megarray.config import OPENMP
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.compiler import Code
from megarray.cpu.jit.params import word_count, words
from megarray.cpu.runtime.builtin import KERNEL_ARGUMENTS, as_builtin
from megarray.cpu.runtime.call import JOB_WORDS, Call, Job
from megarray.cpu.runtime.scratch import MAX_SCRATCH_BYTES, borrow_scratch
from megarray.cpu.runtime.team import borrowed_team
from megarray.cpu.runtime.work import Work
from megarray.cpu.runtime.workers import Workers, shared_workers
from megarray.cpu.targets import current_tuning
from megarray.locks import SETUP_LOCK
from megarray.sizes import ceil_div, round_up

Variant = ParamSpec("Variant")
Params = TypeVar("Params", bound=tuple[Any, ...])

MAX_PROGRAMS = 256  # So many variants of one kernel stay compiled.
NANOSECONDS_PER_THREAD = 4_000  # Less work than this does not pay for handing it over.
NANOSECONDS_PER_SLICE = 50_000_000  # Python looks for Ctrl-C between slices.

_JOB = struct.Struct(f"{word_count(Job)}q")


class NoParams(NamedTuple):
    """The parameters of a kernel that reads all it needs from its arrays."""


class Launch:
    """A program with its parameters and its tasks. It holds no arrays, so threads may share it."""

    __slots__ = (
        "_entry",
        "_first_slice",
        "_later",
        "_threads",
        "_workers",
        "job",
        "program",
        "scratch_bytes",
    )

    def __init__(self, program: "Program[Any]", job: Job[int], tasks: int, rest: bytes) -> None:
        self.program, self.job, self._entry = program, job, program.entry
        self.scratch_bytes = job.scratch_bytes and job.threads * job.scratch_bytes + CACHE_LINE
        self._first_slice = _JOB.pack(*job) + rest
        self._threads, self._later = job.threads, range(job.end_task, tasks, job.end_task) or None
        self._workers: Workers | None = None
        if job.threads > 1:
            with SETUP_LOCK:
                self._workers = shared_workers()

    def run(self, *arrays: Array) -> int:
        """Run all tasks on these NumPy arrays. Returns the bits that any of them reported."""
        scratch = self.scratch_bytes and borrow_scratch(self.scratch_bytes)
        if (workers := self._workers) is None:
            run = self._entry
        elif self._threads > 1 and (lent := OPENMP.get()):
            run = borrowed_team(lent).run
        else:
            if self._threads > workers.threads:
                workers.grow(self._threads)
            run = workers.run
        status = run(self._first_slice, arrays, scratch)
        if (later := self._later) is not None:
            for first in later:
                end = min(first + later.step, later.stop)
                packed = _JOB.pack(*self.job._replace(first_task=first, end_task=end))
                status |= run(packed + self._first_slice[_JOB.size :], arrays, scratch)
        return status


class Program(Generic[Params]):
    """One variant of a kernel, compiled."""

    def __init__(
        self, body: Callable[[Lanes, Call], None], kind: type[Params], quick: bool, key: str | None
    ) -> None:

        def enter(xp: Lanes, *arguments: ir.Value) -> Value:
            body(xp, call := Call(xp, kind, *arguments))
            return call.status.value

        self._code = Code(enter, KERNEL_ARGUMENTS, quick, key)
        self._layout = struct.Struct(f"{JOB_WORDS - word_count(Job) + word_count(kind)}q")
        self.entry = as_builtin(self._code)

    def bind(self, params: Params, work: Work, threads: int, scratch: int = 0) -> Launch:
        """A launch on up to ``threads``, each with ``scratch`` bytes of its own."""
        tasks, nanoseconds = work.tasks, work.nanoseconds / current_tuning().speed
        affordable = (
            int(nanoseconds // NANOSECONDS_PER_THREAD),
            MAX_SCRATCH_BYTES // max(scratch, 1),
        )
        threads = max(1, min(threads, tasks, *affordable))
        slices = max(1, math.ceil(nanoseconds / (threads * NANOSECONDS_PER_SLICE)))
        job = Job(
            code=self._code.address,
            threads=threads,
            first_task=0,
            end_task=min(tasks, max(threads, ceil_div(tasks, slices))),
            scratch_bytes=round_up(scratch, CACHE_LINE),
            units=work.units,
            per_task=work.per_task,
            tasks_per_flag=work.tasks_per_flag,
        )
        axes = list(words(work.axes))
        unused = [0] * (JOB_WORDS - len(job) - len(axes))
        rest = self._layout.pack(*axes, *unused, *words(params))
        return Launch(self, job, tasks, rest)


def program(
    kind: type[Params], *, quick: bool = False
) -> Callable[
    [Callable[Concatenate[Lanes, Call, Any, Variant], None]], Callable[Variant, Program[Params]]
]:
    """Turn ``body(xp, call, params, *variant)`` into a function from a variant to its program.

    ``quick`` runs only a few of LLVM's passes, which halves the time to compile. It suits a large
    kernel that keeps invariant loads and divisions out of its loops itself.
    """

    def decorate(
        body: Callable[Concatenate[Lanes, Call, Any, Variant], None],
    ) -> Callable[Variant, Program[Params]]:
        @lru_cache(maxsize=MAX_PROGRAMS)
        def compiled(*variant: Any, **named: Any) -> Program[Params]:
            key = spell(body, repr(kind), variant, tuple(sorted(named.items())))
            return Program(
                lambda xp, call: body(xp, call, call.params, *variant, **named), kind, quick, key
            )

        @wraps(body)
        def look_up(*variant: Any, **named: Any) -> Program[Params]:
            with SETUP_LOCK:
                return compiled(*variant, **named)

        return look_up

    return decorate
