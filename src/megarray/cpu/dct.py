"""``dct_channel_select``: rows, then the columns that the mask needs, then the selected lines.

The mask is data. The transform is traced for a few reaches, or numbers of leading frequencies, and
a table says which of them each channel and column needs.
"""

import itertools
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, DType
from megarray.cpu import large_blocks
from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.phases import read_phases
from megarray.cpu.planar import planar
from megarray.cpu.results import allocator
from megarray.cpu.runs import PREFETCH_BYTES, copiers, vectors
from megarray.cpu.simd import Call, Lanes, Pointer, Value, traced_quickly
from megarray.cpu.simd.shuffles import interleave
from megarray.cpu.strips import (
    MAX_UNROLLED_BLOCK,
    Layout,
    Masks,
    Strip,
    channel_masks,
    strip_parameters,
    suits_strips,
)
from megarray.formulas.dct import dct, dct_basis
from megarray.formulas.rounding import encode
from megarray.plans.base import Kernel
from megarray.plans.dct import DctPlan
from megarray.plans.encoding import Encoding
from megarray.quantized import scale_and_zero
from megarray.sizes import ceil_div

IMAGES, OUT, STEPS, PLACES, BASIS = range(5)
# A row of the steps: a channel, where its lines go, the packs that it completes, its reach across,
# and the reach down each column.
CHANNEL, LINES, FIRST_PACK, END_PACK, ACROSS, DOWN = range(6)
MAX_PRUNED_BLOCK = 16  # tracing a larger one several times would take too long


def _reaching(xp: Lanes, needed: Value, reaches: tuple[int, ...]) -> Iterator[int]:
    """Each of ``reaches``, under the condition that it is the least to cover what is needed."""
    for below, reach in itertools.pairwise((0, *reaches)):
        with xp.when((needed > below) & (needed <= reach)):
            yield reach


def _transform(
    strip: Strip, dtype: DType, step: Pointer, reaches: tuple[int, ...], later: Pointer
) -> None:
    """Turn the pixels into lines. Meanwhile, the pixels at ``later`` are fetched from memory."""
    xp, layout, block = strip.xp, strip.layout, strip.layout.block
    lines, ahead = strip.lines + step.load(LINES), xp.variable(later)
    for reach in _reaching(xp, step.load(ACROSS), reaches):
        with strip.each_row(lines, dtype) as (pixels, line):
            for offset in range(0, strip.lanes * block, CACHE_LINE // dtype.itemsize):
                ahead.value.prefetch(offset, level=3)
            ahead.value += strip.lanes * block
            phases = read_phases(xp, pixels, block, block, strip.lanes)
            samples = [xp.astype(phase, layout.real) for phase in phases]
            for v, coefficient in enumerate(strip.transformed(dct, samples, reach)):
                line.store(v * layout.line_pitch, coefficient)
    with xp.loop(0, step.load(ACROSS)) as column:
        for reach in _reaching(xp, step.load(DOWN + column), reaches):
            strip.transform_column(dct, lines + column * layout.line_pitch, reach)


def _store_pack(xp: Lanes, target: Pointer, channels: list[Value], count: Value | None) -> None:
    pack, lanes = len(channels), channels[0].size
    if pack == 4 and target.dtype.itemsize == 1:  # shifts are quicker than shuffles of bytes
        words = [xp.astype(x.view(xp.uint8), xp.uint32) << 8 * k for k, x in enumerate(channels)]
        target.view(xp.uint32).store(0, reduce(operator.or_, words), count=count)
        return
    for k, vector in enumerate(interleave(channels)):
        target.store(k * lanes, vector, count=None if count is None else count * pack - k * lanes)


@contextmanager
def _each_pack(
    strip: Strip, step: Pointer, dtype: DType, pack: int
) -> Iterator[tuple[Pointer, list[Pointer]]]:
    """Loop over the runs of the result that ``step`` completes: each one's start and its lines."""
    call = strip.call
    selected, plane_size = call.integers("selected plane_size")
    places, out = call.array(PLACES, INT64), call.array(OUT, dtype) + strip.blocks.start * pack
    first, end = step.load(FIRST_PACK) * pack, step.load(END_PACK) * pack
    with strip.each_image() as (image, begin), strip.xp.loop(first, end, pack) as t:
        lines = [strip.lines + begin + places.load(t + k) for k in range(pack)]
        target = out + (image * selected + t) * plane_size
        target.skip(PREFETCH_BYTES).prefetch()
        yield target, lines


def _store(strip: Strip, step: Pointer, encoding: Encoding, pack: int, finite: bool) -> None:
    xp, call, real = strip.xp, strip.call, strip.layout.real
    if pack == 1 and encoding.dtype == real:
        for copy in copiers(xp, strip.blocks.count, real, uncached=call.integer("uncached") != 0):
            with _each_pack(strip, step, real, pack) as (target, lines):
                copy(target, lines[0])
        return
    scale, zero_point = call.number("scale", real), call.number("zero_point", real)
    with _each_pack(strip, step, encoding.dtype, pack) as (target, lines):
        for x, count in vectors(xp, strip.blocks.count, strip.lanes):
            found = [line.load(x, strip.lanes) for line in lines]
            stored = [encode(xp, y, encoding, scale, zero_point, finite=finite) for y in found]
            _store_pack(xp, target + x * pack, stored, count)


@traced_quickly
def _dct(
    xp: Lanes,
    call: Call,
    layout: Layout,
    dtype: DType,
    encoding: Encoding,
    pack: int,
    reaches: tuple[int, ...],
) -> None:
    with call.tasks() as task:
        strip = Strip(xp, call, layout, task)
        if dtype == layout.real:
            strip.clear_spare_lanes(strip.pixels, layout.row_pitch, layout.block)
        with xp.loop(0, call.extent(STEPS, 0)) as number:
            step = call.array(STEPS, INT64) + number * (DOWN + layout.block)
            later = strip.copy_pixels(IMAGES, dtype, step.load(CHANNEL), inward=True)
            if layout.block <= MAX_UNROLLED_BLOCK:
                _transform(strip, dtype, step, reaches, later)
            else:
                lines, across = strip.lines + step.load(LINES), step.load(ACROSS)
                large_blocks.split(strip, lines, dtype)
                large_blocks.transform(strip, lines, call.array(BASIS, layout.real), across)
            _store(strip, step, encoding, pack, finite=dtype.kind != "f")


def _needed(mask: tuple[int, ...], block: int) -> list[int]:
    """The reach across that a mask needs, and then the reach down each column."""
    down = [0] * block
    for number in sorted(mask):
        down[number % block] = number // block + 1
    return [max(number % block for number in mask) + 1, *down]


def _tables(masks: Masks, layout: Layout, pack: int, sets: int) -> tuple[Array, Array]:
    """The steps, and the place in scratch of each channel of the result."""
    turns = itertools.cycle(range(0, sets * layout.line_room, layout.line_room))
    steps: list[list[int]] = []
    places: list[int] = []
    for channel, mask in enumerate(masks):
        if mask:
            lines, first = next(turns), len(places) // pack
            places += [lines + number * layout.line_pitch for number in mask]
            steps.append([channel, lines, first, len(places) // pack, *_needed(mask, layout.block)])
    return np.array(steps, INT64), np.array(places, INT64)


def prepare(plan: DctPlan, threads: int) -> Kernel | None:
    block, pack, layout = plan.block, plan.pack, Layout(plan.block, plan.real)
    # Traced code would round float64 to float16 twice.
    if not suits_strips(plan) or (plan.real == FLOAT64 and plan.out_dtype == np.float16):
        return None
    masks = channel_masks(plan, pack)
    # Where a pack holds coefficients of several channels, they take turns at sets of lines.
    sets = pack if any(len(mask) % pack for mask in masks) else 1
    steps, places = _tables(masks, layout, pack, sets)
    pruned = plan.selection is not None and block <= MAX_PRUNED_BLOCK
    reaches = tuple(sorted({1, ceil_div(block, 2), block})) if pruned else (block,)
    scale, zero_point = scale_and_zero(plan.out_type)
    launch = _dct(layout, plan.dtype, Encoding.of(plan.out_type), pack, reaches).bind(
        threads=threads,
        **strip_parameters(plan, layout, masks, sets),
        scale=scale,
        zero_point=zero_point,
    )
    basis = large_blocks.weights(dct_basis(block), plan.real)
    new_result = allocator(plan.out_shape, plan.out_dtype)

    def run(images: Array) -> Array:
        out = new_result()
        launch(planar(images), out, steps, places, basis)
        return out

    return Kernel("cpu.dct", run)
