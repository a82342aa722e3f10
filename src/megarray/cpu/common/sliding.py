"""Walking padded windows, as pooling and direct convolution do.

Both see a row of either layout as one flat run of elements, and cut their output into tiles. A
tile is walked in strips, a few registers wide, from top to bottom: whatever depends on the column
is worked out once for all its rows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.shuffles import picked
from megarray.cpu.runtime.work import TASK_NANOSECONDS
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div, even_part

TILES_PER_THREAD = 8
PREFETCH_BYTES = 1024
SHORT_ROW_BYTES = 4096  # The processor finds no stream in a row this short.
MAX_PREFETCHES = 32


class AxisParams(NamedTuple, Generic[Int]):
    size: Int
    kernel: Int
    stride: Int
    before: Int
    dilation: Int
    outputs: Int


def axis_params(x: WindowAxis) -> AxisParams[int]:
    return AxisParams(x.size, x.kernel, x.stride, x.before, x.dilation, x.outputs)


class ImageParams(NamedTuple, Generic[Int]):
    """C-contiguous planes of flat rows, whose pixels have ``pixel`` elements."""

    rows: AxisParams[Int]
    cols: AxisParams[Int]
    pixel: Int
    row_length: Int
    elements: Int
    prefetch_distance: Int


def is_countable(rows: WindowAxis, cols: WindowAxis, pixel: int) -> bool:
    """Whether places in a padded row fit in 32 bits, and those in the array in 64."""
    return max(sum(rows), sum(cols) * pixel) < 2**29


def image_params(
    planes: int, rows: WindowAxis, cols: WindowAxis, pixel: int, dtype: DType, tile_rows: int
) -> ImageParams[int]:
    """Images that are read ``tile_rows`` rows at a time."""
    length, ahead = cols.size * pixel, PREFETCH_BYTES // dtype.itemsize
    if length * dtype.itemsize <= SHORT_ROW_BYTES:  # The next tile is fetched instead.
        ahead = tile_rows * length
    down, across = axis_params(rows), axis_params(cols)
    return ImageParams(down, across, pixel, length, planes * rows.size * length, ahead)


def shared_width(width: int, bands: int, nanoseconds: float, threads: int) -> int:
    """The widest tiles that keep all threads busy, if there are ``bands`` rows of tiles."""
    wanted = min(TILES_PER_THREAD * (threads - 1), int(nanoseconds // TASK_NANOSECONDS))
    return ceil_div(width, max(1, ceil_div(wanted, bands)))


def tile_width(width: int, most: int, pixel: int, lanes: int) -> int:
    """The pixels of equal tiles, of about ``most``. Small pixels come in whole vectors."""
    return even_part(width, most, lanes // math.gcd(lanes, pixel) if pixel < lanes else 1)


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

    def taps(self, count: int, read: Callable[[int], Sequence[Value]]) -> list[Value]:
        """The vectors under ``count`` columns of a window, if each plane is a phase of its stride.

        ``read(tap)`` gives the sources that start at a column. They serve the next phases too.
        """
        firsts = range(0, count, len(self.picks))
        return [vectors[0] for first in firsts for vectors in self.apply(read(first))][:count]


@contextmanager
def strips(xp: Lanes, pattern: Pattern, lanes: int, length: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over the strips that give ``length`` elements, as offsets to read from and write to."""
    read, given = pattern.steps(lanes)
    source = xp.variable(0)
    with xp.loop(0, length, given) as target:
        yield source.value, target
        source.value = source.value + read


@contextmanager
def runs(xp: Lanes, by_pixel: Value, pixels: Value, pixel: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over the flat runs of a row of ``pixels``, as each one's first pixel and its length.

    The row is one run, unless a stride that no pattern undoes has it go ``by_pixel``.
    """
    by_pixel = by_pixel == 1
    with xp.loop(0, xp.where(by_pixel, pixels, 1)) as first:
        yield first, xp.where(by_pixel, pixel, pixels * pixel)


def prefetch(first: Pointer, count: int, *, write: bool = False) -> None:
    """Ask for ``count`` elements. Processors find no streams in short rows or masked accesses."""
    for offset in range(0, count, CACHE_LINE // first.dtype.itemsize)[:MAX_PREFETCHES]:
        first.prefetch(offset, write=write)


def each_width(xp: Lanes, room: Value, lanes: int, body: Callable[[Value | None], None]) -> None:
    """Trace ``body(count)`` for a store with ``room``, sparing whole vectors a costly mask."""
    if xp.target.has_mask_registers:
        return body(room)
    with xp.branch(room >= lanes) as (whole, part):
        with whole:
            body(None)
        with part:
            body(room)


class PaddedPlanes:
    """C-contiguous planes of flat rows, with ``fill`` all around each."""

    def __init__(
        self, xp: Lanes, p: ImageParams[Value], data: Pointer, fill: Value, vectors: int
    ) -> None:
        self._xp, self._data, self.fill = xp, data, fill
        self._offsets = range(0, vectors * fill.size, fill.size)
        self._height, self.length, self._size = preload((p.rows.size, p.row_length, p.elements))
        self._ahead = preload(p.prefetch_distance)
        self._padding = xp.stack(data.dtype, self._offsets.stop)
        for offset in self._offsets:
            self._padding.store(offset, fill)

    def has_row(self, y: Value) -> Value:
        return y.view(self._xp.uint64) < self._height.view(self._xp.uint64)

    def inside(self, column: Value) -> Value:
        """Which lanes of the vector at ``column`` are not padding."""
        xp, lanes, size = self._xp, self.fill.size, min(self.fill.dtype.itemsize, 4)
        start, count, unsigned = -column, self.length, np.dtype(f"u{size}")
        if size < 4:  # Comparing in the elements' own width spares packing the result.
            start, stop = (xp.minimum(xp.maximum(x, 0), lanes) for x in (start, start + count))
            count = stop - start
        return xp.arange(lanes, unsigned) - xp.astype(start, unsigned) < xp.astype(count, unsigned)

    def _offset(self, plane: Value, y: Value, column: Value | int) -> Value:
        return (plane * self._height + y) * self.length + column

    def address(self, plane: Value, y: Value, column: Value | int = 0) -> Pointer:
        return self._data + self._offset(plane, y, column)

    def elements_from(self, plane: Value, y: Value, column: Value) -> Value:
        """How many elements the array has from this place on."""
        return self._size - self._offset(plane, y, column)

    def prefetch(self, strip: Pointer) -> None:
        """Ask for what will be read some time after one row of a strip."""
        prefetch(strip + self._ahead, self._offsets.stop)

    def read(self, plane: Value, y: Value, column: Value) -> list[Value]:
        """The vectors that start at element ``column`` of row ``y``. Both may lie outside."""
        xp, at = self._xp, self._offset(plane, y, column)
        row, masks = xp.variable(self._data + at), xp.target.masks(self._data.dtype.itemsize)
        self.prefetch(row.value)
        if not masks:  # Whole vectors may reach into other rows, but not out of the array.
            sticks_out = (at < 0) | (at > self._size - self._offsets.stop)
            with xp.when(sticks_out & self.has_row(y), likely=False):
                row.value = self._copied(at)
        with xp.when(~self.has_row(y)):
            row.value = self._padding

        def vector(offset: int) -> Value:
            inside = self.inside(column + offset)
            if masks:
                return (row.value + offset).load_where(inside, self.fill)
            return xp.where(inside, row.value.load(offset, self.fill.size), self.fill)

        return [vector(offset) for offset in self._offsets]

    def _copied(self, at: Value) -> Pointer:
        """A copy of as much of a strip as is within the array."""
        xp, width = self._xp, self._offsets.stop
        copy, start = xp.stack(self._data.dtype, width), xp.maximum(-at, 0)
        count = xp.maximum(xp.minimum(self._size - at, width) - start, 0)
        (copy + start).copy_from(self._data + at + start, count)
        return copy
