"""The tiles of a direct convolution, and where their taps lie. Sizes count words.

A tile's output rows are one dilation apart, so they share input rows as if there were no dilation.
A staged tile has a plane for each input channel of a group and each phase of the stride.
"""

import math
from typing import NamedTuple

import numpy as np

from megarray.arrays import INT64, Array
from megarray.cpu.common import sliding
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.conv.direct.params import DirectParams, StagedTile
from megarray.cpu.conv.direct.variant import DirectVariant, Sizes
from megarray.cpu.runtime import Work
from megarray.cpu.targets import current_tuning
from megarray.plans.products import ConvPlan
from megarray.sizes import ceil_div, even_part, round_up

STREAMED_ROWS = 14  # A tile that is streamed has at least so many rows of the image.
LEAST_VECTORS = 16  # A staged row of all planes has at least so many.
HALO = 4  # A staged tile is at least so many times as wide as what it shares with the next.


class Tiles(NamedTuple):
    """A tile has a ``stack`` of groups, a ``band`` of output rows and a ``chunk`` of columns."""

    stack: int
    band: int
    chunk: int
    scratch_words: int
    taps: Array  # Each has its offset among the pixels, and its first line of the packed weight.
    staged: StagedTile[int] = StagedTile(0, 0, 0, 0)


def _tile_bytes() -> int:
    return current_tuning().caches.l1 // 2


def _in_place(plan: ConvPlan, sizes: Sizes[int], variant: DirectVariant, widest: int) -> Tiles:
    """Scratch stands in for the rows of the padding."""
    rows, cols, size = plan.rows, plan.cols, variant.words.dtype.itemsize
    step, plane_size = cols.stride * sizes.pixel * size, rows.size * cols.size
    widest = min(widest, current_tuning().caches.l2 // 16 // step)
    chunk = sliding.tile_width(cols.outputs, widest, sizes.out_pixel, variant.given(sizes.lanes))
    tallest = max(_tile_bytes() // (chunk * step), STREAMED_ROWS if variant.streamed else 0)
    band = even_part(sizes.series_rows, tallest // rows.stride, variant.height)
    stack = even_part(sizes.groups, _tile_bytes() // (plane_size * size))
    span = (chunk * cols.stride + cols.span) * sizes.pixel + 4 * sizes.lanes
    taps = np.outer(range(cols.kernel), [cols.dilation * sizes.pixel, 1])
    scratch_words = (stack - 1) * plane_size + span
    return Tiles(stack, band, chunk, scratch_words, taps)


def _staged(plan: ConvPlan, sizes: Sizes[int], variant: DirectVariant, widest: int) -> Tiles:
    cols, dtype, pixel = plan.cols, variant.words.dtype, sizes.out_pixel
    # Staged pixels from one output to the next, and pixels of the image from one of those on.
    skip, stride = (cols.stride, 1) if variant.by_pixel else (1, cols.stride)
    reach, planes = (
        (cols.span - 1) // stride + 1 - skip,
        sizes.group_inputs * min(stride, cols.span),
    )
    extra_rows = (sizes.column_words - 1) * variant.step_stride + 1 - variant.row_stride
    room = _tile_bytes() // dtype.itemsize // planes

    fitting = room // (variant.height * variant.row_stride + extra_rows) // pixel - reach
    wanted = max(fitting, HALO * reach, LEAST_VECTORS * sizes.lanes // pixel // sizes.in_planes)
    chunk = sliding.tile_width(cols.outputs, min(widest, wanted // skip), pixel, sizes.lanes)
    given = variant.pattern.steps(sizes.lanes)[1]  # A strip is staged as whole vectors.
    length = round_up((chunk * skip + reach) * pixel, given) + -given % sizes.lanes
    pitch = odd_lines(length, dtype.itemsize)
    tallest = (room // pitch - extra_rows) // variant.row_stride
    band = even_part(sizes.series_rows, tallest, variant.height)
    plane_pitch = (band * variant.row_stride + extra_rows | 1) * pitch

    c, step, j = np.ogrid[: sizes.group_inputs, : sizes.column_words : variant.steps, : cols.kernel]
    shift, phase = np.divmod(j * cols.dilation, stride)
    offsets = (phase * sizes.group_inputs + c) * plane_pitch + step * variant.step_stride * pitch
    taps = np.stack(
        [offsets + shift * pixel, (c * sizes.column_words + step) * cols.kernel + j], -1
    )
    staged = StagedTile(pitch, plane_pitch, reach, extra_rows)
    return Tiles(1, band, chunk, planes * plane_pitch + sizes.lanes, taps, staged)


def _prefetching(
    plan: ConvPlan, sizes: Sizes[int], variant: DirectVariant, tiles: Tiles
) -> tuple[bool, int]:
    """Whether to prefetch, and how far ahead in the result.

    The processor's own prefetching does for long rows, unless they come from afar.
    """
    read = plan.batch * plan.in_channels * plan.rows.size * plan.cols.size
    moved = read * plan.left.dtype.itemsize + math.prod(plan.out_shape) * plan.out_dtype.itemsize
    is_short = (
        plan.cols.size * sizes.pixel * variant.words.element.itemsize <= sliding.SHORT_ROW_BYTES
    )
    tile_size = tiles.stack * tiles.band * tiles.chunk * sizes.out_pixel
    caches = current_tuning().caches
    near_bytes = caches.l2 if is_short and not variant.streamed else caches.l3 // 4
    distance = tile_size if is_short else sliding.PREFETCH_BYTES // plan.out_dtype.itemsize
    return moved > near_bytes, distance


def cut_tiles(
    plan: ConvPlan, sizes: Sizes[int], variant: DirectVariant, weight_pitch: int, threads: int
) -> tuple[Array, DirectParams[int], Work]:
    """The kernel's table of taps, its parameters and its work."""
    rows, cols, element = plan.rows, plan.cols, variant.words.element
    planes, series = plan.batch * sizes.groups, min(rows.dilation, rows.outputs)
    vectors = ceil_div(cols.outputs * sizes.out_pixel, sizes.lanes) * sizes.out_planes
    nanoseconds = planes * rows.outputs * vectors * (1.5 + 0.16 * sizes.filter_words)
    block = STREAMED_ROWS if variant.streamed else variant.height
    blocks = planes * series * ceil_div(sizes.series_rows, block)
    widest = sliding.shared_width(cols.outputs, blocks, nanoseconds, threads)
    tiles = (_in_place if variant.in_place else _staged)(plan, sizes, variant, widest)
    extents = (plan.batch, sizes.groups, series, sizes.series_rows, cols.outputs)
    tile_rows = tiles.stack * min(tiles.band * rows.stride, rows.size)
    work = Work.in_boxes(extents, (1, tiles.stack, 1, tiles.band, tiles.chunk), nanoseconds)
    prefetches, out_prefetch_distance = _prefetching(plan, sizes, variant, tiles)
    in_planes = planes * sizes.in_planes
    params = DirectParams(
        image=sliding.image_params(in_planes, rows, cols, sizes.pixel, element, tile_rows),
        sizes=sizes,
        staged=tiles.staged,
        plane_size=rows.size * cols.size,
        scratch_words=tiles.scratch_words,
        tap_count=tiles.taps.size // 2,
        weight_pitch=weight_pitch,
        by_pixel=variant.by_pixel,
        full_series=(rows.outputs - 1) % rows.dilation + 1,
        advance=variant.given(sizes.lanes) % sizes.out_pixel,
        prefetches=prefetches,
        out_prefetch_distance=out_prefetch_distance,
    )
    return (
        np.multiply(tiles.taps, [1, weight_pitch], dtype=INT64, order="C"),
        params,
        work.grouped(),
    )
