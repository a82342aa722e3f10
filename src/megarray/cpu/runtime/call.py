"""A running kernel's view of its arrays, its scratch and its tasks."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from llvmlite import ir

from megarray.arrays import INT32, INT64, DType
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.params import Parameter, build, word_count
from megarray.cpu.jit.values import BOOL
from megarray.cpu.runtime.retry import REDO
from megarray.cpu.runtime.work import MAX_AXES, GridAxis
from megarray.cpu.runtime.workers import ROW

# These are the words of NumPy's C array object after its head. Its ABI fixes them.
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_STRIDES = range(4)


class Job(NamedTuple, Generic[Int]):
    """The words that every kernel gets. ``MAX_AXES`` grid axes and its parameters follow."""

    code: Int  # The workers read these two by their place.
    threads: Int
    first_task: Int
    end_task: Int
    scratch_bytes: Int
    units: Int
    per_task: Int
    tasks_per_flag: Int


JOB_WORDS = word_count(Job) + MAX_AXES * word_count(GridAxis)


@dataclass(frozen=True)
class Span:
    """What a box covers of one axis. ``most`` is the ``count`` of all but the last box."""

    start: Value
    count: Value
    most: Value


class Call:
    """One thread's part in a launch."""

    def __init__(self, xp: Lanes, kind: Any, *arguments: ir.Value) -> None:
        self._xp = xp
        words, self.arrays, self._scratch, self._counters = (
            Pointer(xp, address, INT64) for address in arguments[:4]
        )
        self.thread = Value(xp, arguments[4], INT64)
        self.status = xp.variable(0)
        parameters = (Parameter(words + place) for place in itertools.count())
        self._job: Job[Value] = build(Job, parameters.__next__)
        self._axes: list[GridAxis[Value]] = [
            build(GridAxis, parameters.__next__) for _ in range(MAX_AXES)
        ]
        self.params = build(kind, parameters.__next__)

    @staticmethod
    def in_routine(xp: Lanes, arrays: Pointer) -> "Call":
        """A routine's view of its caller's ``arrays``. It has a status too, but nothing else."""
        return Call(xp, tuple[()], *[arrays.ir] * 4, xp.index(0).ir)

    def _fields(self, position: Value | int) -> Pointer:
        items = self.arrays.skip(tuple.__basicsize__)
        return items.follow(position, INT64).skip(object.__basicsize__)

    def array(self, position: Value | int, dtype: DType) -> Pointer:
        """The first element of the NumPy array at ``position`` among the launch's arguments."""
        return self._fields(position).follow(ARRAY_DATA, dtype)

    def ndim(self, position: Value | int) -> Value:
        """``array.ndim``."""
        return self._xp.index((self._fields(position) + ARRAY_NDIM).view(INT32).load())

    def extent(self, position: Value | int, axis: Value | int) -> Value:
        """``array.shape[axis]``."""
        return self._fields(position).follow(ARRAY_SHAPE, INT64).load(axis)

    def stride(self, position: Value | int, axis: Value | int) -> Value:
        """``array.strides[axis]``, in bytes."""
        return self._fields(position).follow(ARRAY_STRIDES, INT64).load(axis)

    def scratch(self, dtype: DType) -> Pointer:
        """This thread's ``scratch`` bytes, aligned. They hold nothing before its tasks begin."""
        start = self._scratch.skip(object.__basicsize__).follow(ARRAY_DATA, dtype)
        return start.aligned().skip(self.thread * self._job.scratch_bytes)

    def buffer(self, start: Value) -> Pointer:
        """The bytes of the buffer that ``lay_out`` placed at ``start``."""
        return self.scratch(self._xp.uint8) + start

    def report(self, bits: Value | int) -> None:
        """Set ``bits`` in the status that the launch returns."""
        self.status.value |= bits

    def _flags(self) -> Pointer:
        count = self.arrays.skip(object.__basicsize__).load()  # This is the tuple's length.
        return self.array(count - 1, self._xp.uint8)

    def flag(self, number: Value) -> None:
        """Have a task of the careful kernel run: see ``retry``."""
        self._flags().store(number, 1)
        self.report(REDO)

    def is_wanted(self, task: Value) -> Value:
        """Whether a task is to run, in a kernel that may be bound to flagged work."""
        xp, each = self._xp, self._job.tasks_per_flag
        wanted = xp.variable(xp.constant(1, BOOL))
        with xp.when(each != 0, likely=False):
            wanted.value = self._flags().load(task // each) != 0
        return wanted.value

    @contextmanager
    def tasks(self) -> Iterator[Value]:
        """Loop over this thread's task numbers. A kernel does so, or one of the next two, once.

        A thread goes up through its own share, so it meets the same data on every call, and then
        helps with the others'.
        """
        xp, job, alone = self._xp, self._job, self._counters.address == 0
        own_counter = xp.stack(INT64, 1)
        own_counter.store(0, 0)
        chosen = xp.builder.select(alone.ir, own_counter.ir, self._counters.ir)
        threads, first = xp.where(alone, 1, job.threads), preload(job.first_task)
        count = job.end_task - first
        with xp.loop(self.thread, self.thread + threads) as step:
            owner = xp.where(step < threads, step, step - threads)
            start, stop = (first + count * share // threads for share in (owner, owner + 1))
            counter, task = Pointer(xp, chosen, INT64) + ROW * owner, xp.variable(0)

            def takes_one() -> Value:
                task.value = start + counter.atomic("add", 1)
                return task.value < stop

            with xp.repeat(takes_one):
                yield task.value

    @contextmanager
    def unit_ranges(self) -> Iterator[tuple[Value, Value]]:
        """Loop over this thread's tasks, as the first unit of each and the one after its last."""
        units, per_task = preload((self._job.units, self._job.per_task))
        with self.tasks() as task:
            yield task * per_task, self._xp.minimum((task + 1) * per_task, units)

    @contextmanager
    def boxes(self, axes: int) -> Iterator[list[Span]]:
        """Loop over this thread's boxes, for work that is ``grouped``."""
        xp, extents = self._xp, [preload(axis.extent) for axis in self._axes[:axes]]
        with self.unit_ranges() as (first, stop):
            box = self.box(first, axes)
            counters = [
                (xp.variable(s.start), s.most, n) for s, n in zip(box, extents, strict=True)
            ]
            with xp.loop(first, stop):
                yield [
                    Span(x.value, xp.minimum(most, n - x.value), most) for x, most, n in counters
                ]
                carries = xp.constant(1, BOOL)  # Counting on spares a small box its divisions.
                for start, most, extent in reversed(counters):
                    moved = start.value + xp.where(carries, most, 0)
                    carries = moved >= extent
                    start.value = xp.where(carries, 0, moved)

    def box(self, unit: Value, axes: int) -> list[Span]:
        """What a unit of ``Work.in_boxes`` covers of each axis."""
        xp, spans, rest = self._xp, [], unit.view(self._xp.uint64)
        for extent, most, boxes in map(preload, reversed(self._axes[:axes])):
            number, rest = rest, rest // boxes.view(xp.uint64)
            start = (number.view(INT64) - rest.view(INT64) * boxes) * most
            spans.append(Span(start, xp.minimum(most, extent - start), most))
        return spans[::-1]
