"""Worker threads that live in native code, so that waking one takes no Python and no GIL.

A worker spins for a moment after each job and then sleeps on a lock. A job is only offered: the
caller starts on it at once, and withdraws the offer from workers that come too late. It waits for
the others in the same way, so nothing here depends on the resolution of a timer.
"""

import ctypes
import os
from functools import cache, partial

from llvmlite import ir

from megarray.arrays import INT32, INT64
from megarray.cache.keys import spell
from megarray.config import MAX_THREADS
from megarray.cpu.common.buffers import aligned_empty
from megarray.cpu.jit.compiler import Code
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.values import ADDRESS, Value
from megarray.cpu.llvm_thread import with_large_stacks
from megarray.cpu.runtime.builtin import (
    KERNEL_ARGUMENTS,
    api_address,
    as_builtin,
    keep_forever,
    python_api,
)
from megarray.cpu.targets.control import float_mode, pause, set_float_mode

JOB_CODE, JOB_THREADS = 0, 1  # These are the first words of a job.

# The workers' memory is rows of int64, each with two cache lines to itself: a head, one row for
# each worker, then one task counter for each thread.
ROW = 16
BUSY = 0  # This word of the head is set while a caller has the workers.
STATE, NUMBER, COUNTERS, JOB, ARRAYS, SCRATCH, FLOAT_MODE, STATUS = range(8)
# A worker sleeps on the first lock, and its caller on the second. The functions that work them lie
# elsewhere in each process, so the code cannot hold their addresses.
WAKE, DONE, ACQUIRE, RELEASE = range(8, 12)
IDLE, OFFERED, RUNNING, AWAITED, ASLEEP = range(5)

SPINS = 6000  # These take 0.1 to 0.3 ms, which is longer than the Python between two calls.


def _sleep(xp: Lanes, row: Pointer, lock: int) -> None:
    xp.call_address(row.load(ACQUIRE), row.load(lock), xp.constant(1, INT32))


def _wake(xp: Lanes, row: Pointer, lock: int) -> None:
    xp.call_address(row.load(RELEASE), row.load(lock))


def _spin_while(xp: Lanes, state: Pointer, value: int) -> None:
    spins = xp.variable(0)
    with xp.repeat(lambda: (state.load_shared() == value) & (spins.value < SPINS)):
        spins.value += 1
        pause(xp)


def work(xp: Lanes, row_address: ir.Value) -> None:
    """A worker's whole life."""
    row = Pointer(xp, row_address, INT64)
    state = row + STATE
    with xp.repeat(lambda: xp.index(0) == 0):
        _spin_while(xp, state, IDLE)
        with xp.when(state.replace(IDLE, ASLEEP)):
            _sleep(xp, row, WAKE)
        with xp.when(state.replace(OFFERED, RUNNING)):
            set_float_mode(xp, row.load(FLOAT_MODE))
            job, *rest = (row.follow(word, INT64) for word in (JOB, ARRAYS, SCRATCH, COUNTERS))
            row.store(STATUS, xp.call_address(job.load(JOB_CODE), job, *rest, row.load(NUMBER)))
            with xp.when(state.atomic("xchg", IDLE) == AWAITED):
                _wake(xp, row, DONE)


def share(xp: Lanes, *arguments: ir.Value) -> Value:
    """Run a job on the calling thread and, unless another caller has them, on the workers."""
    job, arrays, scratch, head = (Pointer(xp, address, INT64) for address in arguments[:4])
    counters, threads = head + ROW * MAX_THREADS, job.load(JOB_THREADS)

    status = xp.variable(0)

    def run(shared_counters: Pointer) -> None:
        own = (job, arrays, scratch, shared_counters, xp.index(0))
        status.value = xp.call_address(job.load(JOB_CODE), *own)

    with xp.branch((head + BUSY).replace(0, 1)) as (ours, taken):
        with taken:
            run(Pointer(xp, ADDRESS(None), INT64))
        with ours:
            with xp.loop(0, threads) as thread:
                counters.store(ROW * thread, 0)
            with xp.loop(1, threads) as thread:
                row = head + ROW * thread
                for word, pointer in (JOB, job), (ARRAYS, arrays), (SCRATCH, scratch):
                    row.store(word, pointer.address)
                row.store(STATUS, 0)
                row.store(FLOAT_MODE, float_mode(xp))  # A task's result must not show who ran it.
                with xp.when((row + STATE).atomic("xchg", OFFERED) == ASLEEP):
                    _wake(xp, row, WAKE)
            run(counters)
            with xp.loop(1, threads) as thread:
                row = head + ROW * thread
                (row + STATE).replace(OFFERED, IDLE)
                _spin_while(xp, row + STATE, RUNNING)
                with xp.when((row + STATE).replace(RUNNING, AWAITED)):
                    _sleep(xp, row, DONE)  # The worker may need this core to finish.
                status.value |= row.load(STATUS)
            (head + BUSY).atomic("xchg", 0)
    return status.value


def _held_lock() -> int:
    lock = python_api("PyThread_allocate_lock", ctypes.c_void_p)()
    python_api("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 0)
    return lock


class Workers:
    """The process's workers. They and their memory last until it exits."""

    def __init__(self) -> None:
        self._work = Code(work, [ADDRESS], quick=True, key=spell(work))
        self._share = Code(share, KERNEL_ARGUMENTS, quick=True, key=spell(share))
        keep_forever(self)
        self._rows = aligned_empty((2 * MAX_THREADS, ROW), INT64, 8 * ROW)
        self.run = as_builtin(self._share, self._rows.ctypes.data)
        self._forget_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        self._rows[:] = 0
        self.threads = 1

    def _start_workers(self, threads: int) -> None:
        start = python_api("PyThread_start_new_thread", ctypes.c_long, *[ctypes.c_void_p] * 2)
        while (number := self.threads) < threads:
            row = self._rows[number]
            row[[NUMBER, WAKE, DONE]] = number, _held_lock(), _held_lock()
            row[[ACQUIRE, RELEASE]] = (
                api_address("PyThread_acquire_lock"),
                api_address("PyThread_release_lock"),
            )
            row[COUNTERS] = self._rows[MAX_THREADS].ctypes.data
            self.threads += 1
            # A worker that the system refuses to start just never takes an offer.
            start(self._work.address, row.ctypes.data)

    def grow(self, threads: int) -> None:
        """Make ready to ``run`` a job that asks for more than ``self.threads``."""
        with_large_stacks(partial(self._start_workers, threads))


@cache
def shared_workers() -> Workers:
    """The process's workers. Call it under SETUP_LOCK."""
    return Workers()
