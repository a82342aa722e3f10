"""Walking padded windows, as pooling and direct convolution do.

Both see a row of either layout as one flat run of elements, and cut their output into tiles. A
tile is walked in strips, a few registers wide, from top to bottom: whatever depends on the column
is worked out once for all its rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from megarray.arrays import DType
from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.simd import Call, Lanes, Pointer, Value
from megarray.cpu.simd.shuffles import picked

TASK_NANOSECONDS = 3_000
MAX_SCRATCH_BYTES = 64 << 20  # of all threads together


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_part(size: int, most: int, multiple: int = 1) -> int:
    """The length, a ``multiple``, of equal parts of about ``most`` or less that cover ``size``."""
    units = ceil_div(size, multiple)
    return ceil_div(units, ceil_div(units, max(1, most // multiple))) * multiple


def pitch_for(length: int, dtype: DType) -> int:
    """Room for a row. An odd number of cache lines spreads a column over all the cache's sets."""
    return (ceil_div(length * dtype.itemsize, CACHE_LINE) | 1) * CACHE_LINE // dtype.itemsize


def tile_numbers(counts: Sequence[int], nanoseconds: float) -> dict[str, int]:
    """The arguments of ``bind`` for ``tiles`` with these ``counts`` along each axis."""
    total = math.prod(counts)
    each = max(1, int(total * TASK_NANOSECONDS / nanoseconds))
    numbers = {f"tiles_{axis}": count for axis, count in enumerate(counts)}
    return {"tasks": ceil_div(total, each), "tiles_each": each, "tiles": total, **numbers}


@contextmanager
def tiles(xp: Lanes, call: Call, axes: int) -> Iterator[list[Value]]:
    """Loop over this thread's tiles, as an index along each axis. The last moves fastest."""
    counts = [call.integer(f"tiles_{axis}") for axis in range(axes)]
    each, total = call.integers("tiles_each tiles")
    with call.tasks() as task:
        rest, index = task * each, [xp.variable(0) for _ in counts]
        for axis in reversed(range(axes)):
            index[axis].value, rest = rest % counts[axis], rest // counts[axis]
        with xp.loop(0, xp.minimum(each, total - task * each)):
            yield [digit.value for digit in index]
            carry = xp.index(1)
            for digit, count in zip(index[::-1], counts[::-1], strict=True):
                wraps = digit.value + carry == count
                digit.value, carry = xp.where(wraps, 0, digit.value + carry), xp.index(wraps)


class Pattern(NamedTuple):
    """A way to rearrange a run of elements, such as to keep every other pixel.

    Each ``unit`` elements that are read give, to each of several planes, those that it picks.
    """

    unit: int = 1
    picks: tuple[tuple[int, ...], ...] = ((0,),)

    def steps(self, lanes: int) -> tuple[int, int]:
        """How many elements a strip reads, and how many it gives to each plane."""
        width = len(self.picks[0])
        units = max(1, lanes // width)
        return units * self.unit, units * width

    def _orders(self, lanes: int) -> list[list[int]]:
        starts = range(0, self.steps(lanes)[0], self.unit)
        return [[start + pick for start in starts for pick in picks] for picks in self.picks]

    def sources(self, lanes: int) -> int:
        """How many vectors ``apply`` needs."""
        return max(map(max, self._orders(lanes))) // lanes + 1

    def apply(self, sources: Sequence[Value]) -> list[list[Value]]:
        """The vectors of each plane. The last may end in lanes that mean nothing."""
        lanes = sources[0].size
        return [
            [
                picked(sources, [*order[first : first + lanes], *[None] * lanes][:lanes])
                for first in range(0, len(order), lanes)
            ]
            for order in self._orders(lanes)
        ]


@contextmanager
def strips(xp: Lanes, pattern: Pattern, lanes: int, length: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over the strips that give ``length`` elements, as offsets to read from and write to."""
    read, given = pattern.steps(lanes)
    source = xp.variable(0)
    with xp.loop(0, length, given) as target:
        yield source.value, target
        source.value = source.value + read


def each_width(xp: Lanes, room: Value, lanes: int, body: Callable[[Value | None], None]) -> None:
    """Trace ``body(count)`` for a store with ``room``, sparing whole vectors a costly mask."""
    if xp.target.vector_bytes == 64:
        return body(room)
    with xp.branch(room >= lanes) as (whole, part):
        with whole:
            body(None)
        with part:
            body(room)


class PaddedPlanes:
    """C-contiguous planes of ``height`` rows of ``row_length``, with ``fill`` all around each."""

    def __init__(
        self, xp: Lanes, call: Call, data: Pointer, fill: Value, lanes: int, vectors: int
    ) -> None:
        self._xp, self._data, self._lanes = xp, data, lanes
        self._fill = xp.splat(fill, lanes)
        self._offsets = range(0, vectors * lanes, lanes)
        self._height, self._length, self._size = call.integers("height row_length elements")
        self._ahead = call.integer("prefetch_distance")
        self._padding = xp.stack(data.dtype, vectors * lanes)
        for offset in self._offsets:
            self._padding.store(offset, self._fill)

    def inside(self, column: Value) -> Value:
        """Which lanes of the vector at ``column`` are not padding."""
        return self._xp.lanes_between(-column, self._length - column, self._lanes)

    def read(self, plane: Value, y: Value, column: Value) -> list[Value]:
        """The vectors that start at element ``column`` of row ``y``. Both may lie outside."""
        xp, lanes = self._xp, self._lanes
        at = (plane * self._height + y) * self._length + column
        row = xp.variable(self._data + at)
        for offset in range(0, self._offsets.stop, CACHE_LINE // self._data.dtype.itemsize):
            row.value.prefetch(self._ahead + offset)
        masks = xp.target.masks(self._data.dtype.itemsize)
        is_padding = y.view(xp.uint64) >= self._height.view(xp.uint64)
        if not masks:  # whole vectors may reach into other rows, but not out of the array
            sticks_out = (at < 0) | (at > self._size - self._offsets.stop)
            with xp.when(sticks_out & ~is_padding, likely=False):
                row.value = self._copied(at)
        with xp.when(is_padding):
            row.value = self._padding

        def vector(offset: int) -> Value:
            first = column + offset
            if masks:
                stop = self._length - first
                return row.value.load(offset, lanes, start=-first, count=stop, fill=self._fill)
            return xp.where(self.inside(first), row.value.load(offset, lanes), self._fill)

        return [vector(offset) for offset in self._offsets]

    def _copied(self, at: Value) -> Pointer:
        """A copy of as much of a strip as is within the array."""
        xp, width = self._xp, self._offsets.stop
        copy, start = xp.stack(self._data.dtype, width), xp.maximum(-at, 0)
        count = xp.maximum(xp.minimum(self._size - at, width) - start, 0)
        (copy + start).copy_from(self._data + at + start, count)
        return copy
