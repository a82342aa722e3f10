"""Jobs on another library's OpenMP threads.

Those spin for milliseconds after each of its operators, and would take the cores from our own
workers. So calls that alternate with its operators borrow them: see ``config.OPENMP``.
"""

from functools import cache

from llvmlite import ir

from megarray.arrays import INT32, INT64
from megarray.cache.keys import spell
from megarray.config import MAX_THREADS
from megarray.cpu.common.buffers import aligned_empty
from megarray.cpu.jit.compiler import Code
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.values import ADDRESS, Value
from megarray.cpu.runtime.builtin import KERNEL_ARGUMENTS, as_builtin, keep_forever
from megarray.cpu.runtime.workers import BUSY, JOB_CODE, JOB_THREADS, ROW
from megarray.cpu.targets.control import float_mode, set_float_mode
from megarray.locks import SETUP_LOCK

# The team's memory is a head with these words after ``BUSY``, then a row for each thread.
PARALLEL, MEMBER, THREAD_NUMBER, JOB, ARRAYS, SCRATCH, FLOAT_MODE = range(1, 8)
COUNTER, STATUS = range(2)


def member(xp: Lanes, head_address: ir.Value) -> None:
    """What each of the team's threads does. It leaves their float mode as it was."""
    head = Pointer(xp, head_address, INT64)
    job, arrays, scratch = (head.follow(word, INT64) for word in (JOB, ARRAYS, SCRATCH))
    number = xp.call_address(head.load(THREAD_NUMBER)) & 0xFFFF_FFFF  # It returns a C int.
    with xp.when(number < job.load(JOB_THREADS)):
        own_mode = float_mode(xp)
        set_float_mode(xp, head.load(FLOAT_MODE))
        status = xp.call_address(job.load(JOB_CODE), job, arrays, scratch, head + ROW, number)
        head.store(ROW * (number + 1) + STATUS, status)
        set_float_mode(xp, own_mode)


def lead(xp: Lanes, *arguments: ir.Value) -> Value:
    """Run a job on the team or, if another caller has it, on the calling thread alone."""
    job, arrays, scratch, head = (Pointer(xp, address, INT64) for address in arguments[:4])
    threads, status = job.load(JOB_THREADS), xp.variable(0)
    with xp.branch((head + BUSY).replace(0, 1)) as (ours, taken):
        with taken:
            alone = Pointer(xp, ADDRESS(None), INT64)
            status.value = xp.call_address(
                job.load(JOB_CODE), job, arrays, scratch, alone, xp.index(0)
            )
        with ours:
            with xp.loop(1, threads + 1) as row:
                head.store(ROW * row + COUNTER, 0)
                head.store(ROW * row + STATUS, 0)
            for word, pointer in (JOB, job), (ARRAYS, arrays), (SCRATCH, scratch):
                head.store(word, pointer.address)
            head.store(FLOAT_MODE, float_mode(xp))
            # Zero asks for the usual team. A smaller one would end threads that the next restarts.
            zero = xp.constant(0, INT32)
            xp.call_address(head.load(PARALLEL), head.load(MEMBER), head, zero, zero)
            with xp.loop(1, threads + 1) as row:
                status.value |= head.load(ROW * row + STATUS)
            (head + BUSY).atomic("xchg", 0)
    return status.value


class Team:
    """The threads behind an OpenMP library's functions, which ``Workers`` may give way to."""

    def __init__(self, parallel: int, thread_number: int) -> None:
        self._member = Code(member, [ADDRESS], quick=True, key=spell(member))
        self._lead = Code(lead, KERNEL_ARGUMENTS, quick=True, key=spell(lead))
        keep_forever(self)
        self._rows = aligned_empty((1 + MAX_THREADS, ROW), INT64, 8 * ROW)
        self._rows[0, [BUSY, PARALLEL, MEMBER]] = 0, parallel, self._member.address
        self._rows[0, THREAD_NUMBER] = thread_number
        self.run = as_builtin(self._lead, self._rows.ctypes.data)


@cache
def borrowed_team(functions: tuple[int, int]) -> Team:
    with SETUP_LOCK:
        return Team(*functions)
