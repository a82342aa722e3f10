"""Any permutation of axes in one pass, a tile at a time.

A tile spans two axes: the result's innermost, its *columns*, and the one that is innermost in the
source, its *rows*.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from megarray.arrays import Array, DType, Shape
from megarray.cpu.common import strided
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.phases import UNIT
from megarray.cpu.common.strided import NO_AXIS, Axis, is_crowded
from megarray.cpu.permute import kernels
from megarray.cpu.permute.kernels import Picks, TileParams, TransposeVariant
from megarray.cpu.runtime import Program
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.base import Kernel
from megarray.plans.convert import PermutePlan
from megarray.plans.qparams import QParams
from megarray.sizes import even_part, floor_power

WORD_SIZES, VECTOR_SIZES = (1, 2, 4, 8), (16, 32)  # These are the bytes of an element.
MAX_PLANES, FEWEST_ROWS, FEWEST_PICKED = 8, 64, 8
MAX_CHANNELS = 4  # An innermost axis up to so long is moved as one pixel.
LONG_BYTES, SHORT_BYTES = 1 << 10, 256  # A tile's sides are about so long.
NANOSECONDS_PER_BYTE, NANOSECONDS_PER_LONE_ELEMENT = 0.025, 0.4


def _element_size(axes: list[Axis], itemsize: int) -> int:
    """Remove a short axis that is innermost in both arrays, and make one element of it."""
    if len(axes) < 2 or axes[0].source != itemsize:
        return itemsize
    size = axes[0].size * itemsize
    is_vector = size in VECTOR_SIZES and any(axis.source == size for axis in axes)
    if size in WORD_SIZES or is_vector or (axes[0].size == 3 and axes[1].result == size):
        del axes[0]
        return size
    return itemsize


def _transpose_variant(rows: Axis, columns: Axis, size: int, nbytes: int) -> TransposeVariant:
    crowded = is_crowded(columns.source) or is_crowded(rows.result)
    # Blocks of bytes a whole line wide would not fit in narrower registers.
    lanes = (CACHE_LINE if size > 1 or crowded else current_target().vector_bytes) // size
    side = floor_power(min(rows.size, columns.size, UNIT // size))
    width = floor_power(min(columns.size, lanes))
    # A step of full height reads each line once, but writes to many rows and fills the registers.
    tall = is_crowded(columns.source) or width < lanes or not (size < 4 or is_crowded(rows.result))
    height = lanes if tall and rows.size >= lanes else side
    is_uncached = nbytes > current_tuning().caches.l3 // 2
    by_rows = is_crowded(rows.result) or (is_uncached and rows.result > abs(columns.source))
    prefetches = by_rows and size > 1 and not is_crowded(columns.source)
    return TransposeVariant(side, height, width, by_rows, prefetches)


def _picks(axes: list[Axis], size: int) -> Picks | None:
    """The pattern of a row whose pixels lie a small step apart. Their channels leave ``axes``."""
    has_channels = len(axes) > 1 and axes[0].size <= MAX_CHANNELS
    channels, columns, *others = axes if has_channels else (NO_AXIS, *axes, NO_AXIS)
    count, (step, rest) = channels.size, divmod(columns.source, size)
    places = tuple(k * channels.source // size for k in range(count))
    is_whole = not rest and not channels.source % size
    is_near = count - 1 <= abs(places[-1]) < abs(step) <= strided.MAX_STEP * count and step != 1
    is_row = columns.size >= FEWEST_PICKED and columns.result == count * size
    if not (is_whole and is_near and is_row) or any(x.source == count * size for x in others):
        return None
    del axes[:has_channels]
    return Picks(size, places, step)


def _program(
    rows: Axis, columns: Axis, size: int, nbytes: int, picks: Picks | None
) -> Program[TileParams[int]]:
    if picks:
        lanes = current_target().vector_bytes // picks.size
        return kernels.pick_rows(picks, floor_power(min(columns.size, lanes)))
    if size % 3 == 0:
        return kernels.copy_pixels(size)
    lanes = current_target().vector_bytes // size
    if columns.source == size or rows.source != size:
        return kernels.copy_rows(size)
    for kernel, planes, along, dense in (
        (kernels.interleave_planes, columns, rows, rows.result),
        (kernels.split_planes, rows, columns, columns.source),
    ):
        few = planes.size <= MAX_PLANES and dense == planes.size * size and size in WORD_SIZES
        if few and along.size >= max(2 * planes.size, UNIT // size):
            return kernel(size, planes.size, floor_power(min(along.size, lanes)))
    return kernels.transpose(size, _transpose_variant(rows, columns, size, nbytes))


def _tile_size(rows: Axis, columns: Axis, size: int, is_picked: bool) -> tuple[int, int]:
    """A tile is long in the array where its lines lie further apart."""
    tile_bytes = current_tuning().caches.l1 // 3
    area, line = tile_bytes // size, CACHE_LINE // size

    def sides(long: Axis, short: Axis, long_bytes: int, short_bytes: int) -> tuple[int, int]:
        across = min(short.size, even_part(short.size, short_bytes // size, line))
        return even_part(long.size, max(long_bytes // size, area // across), line), across

    if columns.source == size or is_picked:
        width = min(columns.size, area)
        # Other tiles read what lies between these rows, while it is still cached.
        return min(area // width, max(tile_bytes // max(abs(rows.source), 1), FEWEST_ROWS)), width
    if abs(columns.source) >= rows.result:
        return sides(rows, columns, LONG_BYTES, SHORT_BYTES)
    if is_crowded(rows.result):  # The source is then read again, so it must stay cached.
        return sides(columns, rows, SHORT_BYTES, LONG_BYTES)[::-1]
    return sides(columns, rows, LONG_BYTES, SHORT_BYTES)[::-1]


def copier(
    shape: Sequence[int],
    strides: Sequence[int],
    out_strides: Sequence[int],
    dtype: DType,
    threads: int,
) -> Callable[[Array, Array], int]:
    """``copy(source, out)`` for arrays of these strides. The rows of ``out`` must be dense."""
    itemsize = dtype.itemsize
    axes = strided.merged(reversed([*map(Axis, shape, strides, out_strides)]))
    picks, nbytes = _picks(axes, itemsize), math.prod(shape) * itemsize
    size = itemsize * len(picks.channels) if picks else _element_size(axes, itemsize)
    columns = axes.pop(0) if axes else NO_AXIS
    if columns.source != size:
        axes.sort(key=lambda axis: (axis.source != size, strided.distance(axis)))
    rows = axes.pop(0) if axes else NO_AXIS
    height, width = _tile_size(rows, columns, size, bool(picks))
    loops = [(*rows._replace(other=1).pieces(height), 0), (*columns.pieces(width), width)]
    loops += [(*axis, 0) for axis in axes]
    table = strided.nest_table(sorted(loops, key=lambda loop: min(abs(loop[1]), loop[2])))
    vectors = picks or (size in (rows.source, columns.source) and size % 3)
    each = NANOSECONDS_PER_BYTE if vectors else NANOSECONDS_PER_LONE_ELEMENT / size
    params = TileParams(
        rows.size, columns.size, height, width, rows.source, columns.source, rows.result
    )
    work = strided.nest_work(table, nbytes * each)
    return partial(
        _program(rows, columns, size, nbytes, picks).bind(params, work, threads).run, table
    )


def _view_copier(plan: PermutePlan, threads: int, strides: Shape) -> Callable[[Array, Array], int]:
    shape, moved = ([numbers[axis] for axis in plan.axes] for numbers in (plan.split, strides))
    dense = strided.dense_strides(shape, plan.out_dtype.itemsize)
    return copier(shape, moved, dense, plan.out_dtype, threads)


class Permutation:
    """A prepared plan, for elements of one of ``WORD_SIZES``."""

    def __init__(self, plan: PermutePlan, threads: int) -> None:
        self._split = plan.split
        self._dense = strided.dense_strides(plan.split, plan.out_dtype.itemsize)
        self._copier = lru_cache(strided.MAX_VIEWS)(partial(_view_copier, plan, threads))

    def write(self, out: Array, _: QParams | None, x: Array) -> None:
        if x.flags.c_contiguous:  # Reshaping would be much of a small call's time.
            self._copier(self._dense)(x, out)
        else:
            x = x.reshape(self._split)
            self._copier(x.strides)(x, out)


def prepare(plan: PermutePlan, threads: int) -> Kernel | None:
    if plan.out_dtype.itemsize not in WORD_SIZES or plan.out_dtype.hasobject:
        return None
    return Kernel("cpu.permute", Permutation(plan, threads).write)
