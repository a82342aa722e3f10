"""The tiles of a direct convolution, and where their taps lie. Sizes count words.

A tile's output rows are one dilation apart, so they share input rows as if there were no dilation.
A staged tile has a plane for each input channel of a group and each phase of the stride.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import INT64, Array
from megarray.cpu.common import sliding
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.conv.direct.method import Method, Sizes
from megarray.plans.products import ConvPlan
from megarray.sizes import ceil_div, even_part, round_up

TILE_BYTES = 24 << 10
ROW_BYTES = 64 << 10  # of a tile that is read in place
STREAMED_ROWS = 14  # of the image, at least, in a tile that is streamed
LEAST_VECTORS = 16  # of a staged row of all planes
HALO = 4  # a staged tile is at least so many times as wide as what it shares with the next
CACHED_BYTES = 1 << 20  # of images and result together
DISTANT_BYTES = 8 << 20


class Tiles(NamedTuple):
    stack: int  # groups
    band: int  # output rows
    chunk: int  # output columns
    scratch_words: int
    taps: Array  # for each, its offset among the pixels and its first line of the packed weight
    numbers: dict[str, int]  # that only one kind of source reads


def _in_place(plan: ConvPlan, sizes: Sizes, method: Method, widest: int) -> Tiles:
    """Scratch stands in for the rows of the padding."""
    rows, cols, size = plan.rows, plan.cols, method.words.dtype.itemsize
    step, plane_size = cols.stride * sizes.pixel * size, rows.size * cols.size
    widest = min(widest, ROW_BYTES // step)
    chunk = sliding.tile_width(cols.outputs, widest, sizes.out_pixel, method.given(sizes.lanes))
    tallest = max(TILE_BYTES // (chunk * step), STREAMED_ROWS if method.streamed else 0)
    band = even_part(sizes.series_rows, tallest // rows.stride, method.height)
    stack = even_part(sizes.groups, TILE_BYTES // (plane_size * size))
    span = (chunk * cols.stride + cols.span) * sizes.pixel + 4 * sizes.lanes
    taps = np.outer(range(cols.kernel), [cols.dilation * sizes.pixel, 1])
    scratch_words = (stack - 1) * plane_size + span
    return Tiles(stack, band, chunk, scratch_words, taps, {"plane_size": plane_size})


def _staged(plan: ConvPlan, sizes: Sizes, method: Method, widest: int) -> Tiles:
    cols, dtype, pixel = plan.cols, method.words.dtype, sizes.out_pixel
    # Staged pixels from one output to the next, and pixels of the image from one of those on.
    skip, stride = (cols.stride, 1) if method.by_pixel else (1, cols.stride)
    reach, planes = (cols.span - 1) // stride + 1 - skip, sizes.inputs * min(stride, cols.span)
    extra_rows = (sizes.column - 1) * method.step_stride + 1 - method.row_stride
    room = TILE_BYTES // dtype.itemsize // planes

    fitting = room // (method.height * method.row_stride + extra_rows) // pixel - reach
    wanted = max(fitting, HALO * reach, LEAST_VECTORS * sizes.lanes // pixel // sizes.in_planes)
    chunk = sliding.tile_width(cols.outputs, min(widest, wanted // skip), pixel, sizes.lanes)
    given = method.pattern.steps(sizes.lanes)[1]  # a strip is staged as whole vectors
    length = round_up((chunk * skip + reach) * pixel, given) + -given % sizes.lanes
    pitch = odd_lines(length, dtype.itemsize)
    tallest = (room // pitch - extra_rows) // method.row_stride
    band = even_part(sizes.series_rows, tallest, method.height)
    plane_pitch = (band * method.row_stride + extra_rows | 1) * pitch

    c, step, j = np.ogrid[: sizes.inputs, : sizes.column : method.steps, : cols.kernel]
    shift, phase = np.divmod(j * cols.dilation, stride)
    offsets = (phase * sizes.inputs + c) * plane_pitch + step * method.step_stride * pitch
    taps = np.stack([offsets + shift * pixel, (c * sizes.column + step) * cols.kernel + j], -1)
    numbers = {"pitch": pitch, "plane_pitch": plane_pitch, "reach": reach, "extra_rows": extra_rows}
    return Tiles(1, band, chunk, planes * plane_pitch + sizes.lanes, taps, numbers)


def _prefetching(plan: ConvPlan, sizes: Sizes, method: Method, tiles: Tiles) -> dict[str, int]:
    """The processor's own prefetching does for long rows, unless they come from afar."""
    read = plan.batch * plan.in_channels * plan.rows.size * plan.cols.size
    moved = read * plan.left.dtype.itemsize + math.prod(plan.out_shape) * plan.out_dtype.itemsize
    is_short = (
        plan.cols.size * sizes.pixel * method.words.element.itemsize <= sliding.SHORT_ROW_BYTES
    )
    tile_size = tiles.stack * tiles.band * tiles.chunk * sizes.out_pixel
    return {
        "prefetches": moved > (CACHED_BYTES if is_short and not method.streamed else DISTANT_BYTES),
        "out_prefetch_distance": tile_size
        if is_short
        else sliding.PREFETCH_BYTES // plan.out_dtype.itemsize,
    }


def lay_out(
    plan: ConvPlan, sizes: Sizes, method: Method, weight_pitch: int, threads: int
) -> tuple[Array, dict[str, Any]]:
    """The kernel's table of taps, and the arguments of ``bind``."""
    rows, cols, element = plan.rows, plan.cols, method.words.element
    planes, series = plan.batch * sizes.groups, min(rows.dilation, rows.outputs)
    vectors = ceil_div(cols.outputs * sizes.out_pixel, sizes.lanes) * sizes.out_planes
    nanoseconds = planes * rows.outputs * vectors * (1.5 + 0.16 * sizes.lines)
    block = STREAMED_ROWS if method.streamed else method.height
    blocks = planes * series * ceil_div(sizes.series_rows, block)
    widest = sliding.shared_width(cols.outputs, blocks, nanoseconds, threads)
    tiles = (_in_place if method.in_place else _staged)(plan, sizes, method, widest)
    extents = (plan.batch, sizes.groups, series, sizes.series_rows, cols.outputs)
    tile_rows = tiles.stack * min(tiles.band * rows.stride, rows.size)
    return np.multiply(tiles.taps, [1, weight_pitch], dtype=INT64, order="C"), {
        **sizes._asdict(),
        **tiles.numbers,
        **_prefetching(plan, sizes, method, tiles),
        **sliding.image_numbers(
            planes * sizes.in_planes, rows, cols, sizes.pixel, element, tile_rows
        ),
        **sliding.tile_numbers(extents, (1, tiles.stack, 1, tiles.band, tiles.chunk), nanoseconds),
        "threads": threads,
        "scratch": tiles.scratch_words * method.words.dtype.itemsize,
        "scratch_words": tiles.scratch_words,
        "tap_count": tiles.taps.size // 2,
        "weight_pitch": weight_pitch,
        "by_pixel": method.by_pixel,
        "full_series": (rows.outputs - 1) % rows.dilation + 1,  # the rest have one row fewer
        "advance": method.given(sizes.lanes) % sizes.out_pixel,
        "zero_point": plan.left.zero_point,
    }
