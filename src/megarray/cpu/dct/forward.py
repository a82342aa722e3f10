"""The traced kernel of the DCT: transform a strip, and store the lines that are selected."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from megarray.arrays import INT64, DType, is_float
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.phases import encoded_pieces, read_phases, write_pieces
from megarray.cpu.common.runs import PREFETCH_BYTES, copiers, vectors
from megarray.cpu.dct import large_blocks
from megarray.cpu.dct.strips import Strip, StripParams, StripScratch
from megarray.cpu.jit import Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call, program
from megarray.formulas.dct import dct
from megarray.plans.encoding import Encoding

IMAGES, OUT, STEPS, PLACES, BASIS, LEVELS = range(6)
# A row of the steps has a channel, where its lines go, the packs that it completes, its reach
# across, and the reach down each column.
CHANNEL, LINES, FIRST_PACK, END_PACK, ACROSS, DOWN = range(6)


class DctVariant(NamedTuple):
    scratch: StripScratch
    dtype: DType
    encoding: Encoding
    pack: int
    reaches: tuple[int, ...]


def _reaching(xp: Lanes, needed: Value, reaches: tuple[int, ...]) -> Iterator[int]:
    """Each of ``reaches``, under the condition that it is the least to cover what is needed."""
    for below, reach in itertools.pairwise((0, *reaches)):
        with xp.when((needed > below) & (needed <= reach)):
            yield reach


def _transform(strip: Strip, variant: DctVariant, step: Pointer, later: Pointer) -> None:
    """Turn the pixels into lines. Meanwhile, the pixels at ``later`` are fetched from memory."""
    xp, block, dtype, pitch = strip.xp, strip.block, variant.dtype, strip.scratch.line_pitch
    lines, ahead = strip.lines + step.load(LINES), xp.variable(later)
    for reach in _reaching(xp, step.load(ACROSS), variant.reaches):
        with strip.each_row(lines, dtype) as (pixels, line):
            for offset in range(0, strip.lanes * block, CACHE_LINE // dtype.itemsize):
                ahead.value.prefetch(offset, level=3)
            ahead.value += strip.lanes * block
            phases = read_phases(xp, pixels, block, block, strip.lanes)
            samples = [xp.astype(phase, line.dtype) for phase in phases]
            for v, coefficient in enumerate(strip.transformed(dct, samples, reach)):
                line.store(v * pitch, coefficient)
    with xp.loop(0, step.load(ACROSS)) as column:
        for reach in _reaching(xp, step.load(DOWN + column), variant.reaches):
            strip.transform_column(dct, lines + column * pitch, reach)


@contextmanager
def _each_pack(
    strip: Strip, variant: DctVariant, step: Pointer
) -> Iterator[tuple[Pointer, list[Pointer]]]:
    """Loop over the runs of the result that ``step`` completes: each one's start and its lines."""
    p, pack, places = preload(strip.p), variant.pack, strip.call.array(PLACES, INT64)
    out = strip.call.array(OUT, variant.encoding.dtype) + strip.blocks.start * pack
    first, end = step.load(FIRST_PACK) * pack, step.load(END_PACK) * pack
    with strip.each_image() as (image, begin), strip.xp.loop(first, end, pack) as t:
        lines = [strip.lines + begin + places.load(t + k) for k in range(pack)]
        target = out + (image * p.selected + t) * p.plane_size
        target.skip(PREFETCH_BYTES).prefetch()
        yield target, lines


def _store(strip: Strip, variant: DctVariant, step: Pointer) -> None:
    xp, pack, compute_dtype = strip.xp, variant.pack, strip.lines.dtype
    if pack == 1 and variant.encoding.dtype == compute_dtype:
        for copy in copiers(xp, strip.blocks.count, compute_dtype, uncached=strip.p.uncached != 0):
            with _each_pack(strip, variant, step) as (target, lines):
                copy(target, lines[0])
        return
    levels = [strip.call.array(LEVELS, compute_dtype).load(i) for i in range(2)]
    with _each_pack(strip, variant, step) as (target, lines):
        for x, count in vectors(xp, strip.blocks.count, strip.lanes):
            found = [line.load(x, strip.lanes) for line in lines]
            pieces = encoded_pieces(
                xp, found, variant.encoding, levels, not is_float(variant.dtype)
            )
            write_pieces(target + x * pack, pieces, None if count is None else count * pack)


@program(StripParams[int], quick=True)
def dct_strips(xp: Lanes, call: Call, p: StripParams[Value], variant: DctVariant) -> None:
    block, dtype, compute_dtype = variant.scratch.block, variant.dtype, variant.scratch.dtype
    with call.tasks() as task:
        strip = Strip(xp, call, p, variant.scratch, task)
        if dtype == compute_dtype:
            strip.clear_spare_lanes(strip.pixels, strip.scratch.row_pitch, block)
        with xp.loop(0, call.extent(STEPS, 0)) as number:
            step = call.array(STEPS, INT64) + number * (DOWN + block)
            later = strip.copy_pixels(IMAGES, dtype, step.load(CHANNEL), inward=True)
            if strip.is_unrolled:
                _transform(strip, variant, step, later)
            else:
                lines, across = strip.lines + step.load(LINES), step.load(ACROSS)
                large_blocks.split(strip, lines, dtype)
                large_blocks.transform(strip, lines, call.array(BASIS, compute_dtype), across)
            _store(strip, variant, step)
