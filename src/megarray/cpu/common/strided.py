"""Arrays of any strides: loop nests as tables, and vectors of evenly spaced elements."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from megarray.arrays import INT64, Array
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import concatenate, picked
from megarray.cpu.runtime import Call, Work
from megarray.strides import Axis as Axis
from megarray.strides import dense_strides as dense_strides
from megarray.strides import merged as merged

MAX_VIEWS = 4  # A plan keeps its launches for so many sets of strides.
MAX_STEP = 4  # Elements up to so far apart are picked out of whole vectors.
ANY_STEP = 0
AHEAD_BYTES = 3 << 10
NO_AXIS = Axis(1, 0, 0)


def distance(axis: Axis) -> float:
    """The key that sorts axes as they lie in the source. A broadcast axis repeats all others."""
    return abs(axis.source) or math.inf


def is_crowded(stride: int) -> bool:
    """Whether lines so far apart compete for the same few places in the cache."""
    return stride % 1024 == 0


def nest_table(loops: Iterable[Sequence[int]]) -> Array:
    """What ``walk`` reads: a size and strides for each of one or more loops, innermost first."""
    every = list(loops)
    return np.array([loop for loop in every if loop[0] > 1] or every[:1], INT64)


@contextmanager
def walk(
    xp: Lanes, call: Call, position: int, strides: int, first: Value, stop: Value
) -> Iterator[list[Value]]:
    """Loop over iterations ``first`` to ``stop`` of the ``nest_table`` at argument ``position``.

    Yields the iteration's number, and then its offset for each of the table's ``strides``.
    """
    table, width = call.array(position, INT64), strides + 1
    outermost = (call.extent(position, 0) - 1) * width
    steps = [table.load(1 + k) for k in range(strides)]
    iteration = xp.variable(first)
    with xp.repeat(lambda: iteration.value < stop):
        start = iteration.value
        rest, end, offsets = xp.variable(start), xp.variable(stop), [xp.variable(0) for _ in steps]
        with xp.loop(0, outermost, width) as row:
            size = table.load(row)
            quotient = xp.index(rest.value.view(xp.uint64) // size.view(xp.uint64))
            index = rest.value - quotient * size
            for k, offset in enumerate(offsets):
                offset.value += index * table.load(row + 1 + k)
            end.value = xp.where(row == 0, xp.minimum(stop, start + size - index), end.value)
            rest.value = quotient
        for k, offset in enumerate(offsets):
            offset.value += rest.value * table.load(outermost + 1 + k)
        with xp.loop(start, end.value) as number:
            yield [number, *(offset.value for offset in offsets)]
            for offset, step in zip(offsets, steps, strict=True):
                offset.value += step
        iteration.value = end.value


def nest_size(table: Array) -> int:
    return math.prod(table[:, 0].tolist())


def nest_work(table: Array, nanoseconds: float) -> Work:
    """A unit for each iteration of a ``nest_table`` that takes so long."""
    return Work(nest_size(table), nanoseconds).grouped()


@contextmanager
def walk_units(xp: Lanes, call: Call, position: int, strides: int) -> Iterator[list[Value]]:
    """``walk`` this thread's share of a whole nest. Yields only the offsets."""
    with call.unit_ranges() as (first, stop):
        with walk(xp, call, position, strides, first, stop) as (_, *offsets):
            yield offsets


def step_of(stride: int, itemsize: int) -> int:
    """What ``Spaced`` is specialised on: a small stride in elements, or else ``ANY_STEP``."""
    step, rest = divmod(stride, itemsize)
    return step if 1 <= step <= MAX_STEP and not rest else ANY_STEP


def _picked_from(load: Callable[[int], Value], places: Sequence[int]) -> Value:
    """The elements at distinct ``places``, out of the vectors that ``load`` finds at others."""
    lanes, low, stop = len(places), min(places), max(places) + 1
    # The last vector ends with the last element, for the array may do so too.
    starts = [min(start, stop - lanes) for start in range(low, stop, lanes)]
    numbers = ((place - low) // lanes for place in places)
    order = [k * lanes + place - starts[k] for k, place in zip(numbers, places, strict=True)]
    return picked([*map(load, starts)], order)


def load_picked(at: Pointer, places: Sequence[int]) -> Value:
    """The elements at distinct ``places``. Nothing below or above all of them is read."""
    return _picked_from(lambda start: at.load(start, len(places)), places)


class Spaced(NamedTuple):
    """Elements that are ``stride`` bytes apart. ``step`` is ``step_of`` that.

    The array owns every byte from ``start`` up to the address ``end``, if that is given.
    """

    start: Pointer
    stride: Value
    step: int
    end: Value | None = None

    def skip(self, nbytes: Value) -> "Spaced":
        return self._replace(start=self.start.skip(nbytes))

    def load(self, index: Value, lanes: int, count: Value | None = None) -> Value:
        """Elements from ``index`` on. Lanes past a positive ``count`` hold anything."""
        xp, step = self.start.xp, self.step
        if step == 1:
            return self._adjacent(self.start + index, lanes, count)
        if step == ANY_STEP:
            return self._gathered(index, lanes, count)
        if lanes > (most := xp.lanes(self.start.dtype)) and count is None:
            return concatenate([self.load(index + k, most) for k in range(0, lanes, most)])
        at, limit = self.start + index * step, None if count is None else (count - 1) * step + 1

        def load(k: int) -> Value:
            return self._adjacent(at + k, lanes, None if limit is None else limit - k)

        return _picked_from(load, range(0, lanes * step, step))

    def prefetch(self, index: Value, lanes: int, ahead: Value | int = AHEAD_BYTES) -> None:
        """Ask for what lies ``ahead`` of a load, where the processor would not see it coming."""
        stride = self.step * self.start.dtype.itemsize
        first = self.start.skip(index * (stride or self.stride) + ahead)
        for offset in range(0, max(lanes * stride, 1), CACHE_LINE):
            first.skip(offset).prefetch()

    def _adjacent(self, at: Pointer, lanes: int, count: Value | None) -> Value:
        xp = at.xp
        if count is None:
            return at.load(0, lanes)
        at.skip(AHEAD_BYTES).prefetch()  # The processor does not look ahead of masked loads.
        if self.end is not None and not xp.target.masks(at.dtype.itemsize):
            # A whole vector is much faster here than a part of one.
            count = xp.where((at + lanes).address <= self.end, lanes, count)
        return at.load(0, lanes, count=count)

    def _gathered(self, index: Value, lanes: int, count: Value | None) -> Value:
        xp, at = self.start.xp, self.start.skip(index * self.stride)
        staging = xp.stack(at.dtype, lanes)
        staging.store(0, xp.constant(0, at.dtype, lanes))
        stop, together = (lanes, min(lanes, 4)) if count is None else (xp.minimum(count, lanes), 1)
        with xp.loop(0, stop, together) as first:
            for k in range(together):
                staging.store(first + k, at.skip((first + k) * self.stride).load())
        return staging.load(0, lanes)
