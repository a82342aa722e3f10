"""A running kernel's view of its arrays, its parameters, its scratch and its tasks."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from megarray.arrays import FLOAT64, INT64, DType
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.values import Value
from megarray.cpu.runtime.workers import JOB_THREADS, ROW

JOB_FIRST_TASK, JOB_END_TASK, JOB_SCRATCH_BYTES, JOB_PARAMETERS = range(2, 6)
# The words of NumPy's C array object after its head. Its ABI fixes them.
ARRAY_DATA, ARRAY_SHAPE, ARRAY_STRIDES = 0, 2, 3


class Call:
    """``names`` collects the parameters that the kernel asks for, with their ``struct`` codes."""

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
