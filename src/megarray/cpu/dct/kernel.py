"""The traced kernel of the DCT: transform a strip, and store the lines that are selected."""

import itertools
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from megarray.arrays import INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.phases import read_phases
from megarray.cpu.common.runs import PREFETCH_BYTES, copiers, vectors
from megarray.cpu.dct import large_blocks
from megarray.cpu.dct.strips import (
    MAX_UNROLLED_BLOCK,
    Layout,
    Strip,
)
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import interleave
from megarray.cpu.runtime import Call, traced_quickly
from megarray.formulas.dct import dct
from megarray.formulas.rounding import encode
from megarray.plans.encoding import Encoding

IMAGES, OUT, STEPS, PLACES, BASIS = range(5)
# A row of the steps: a channel, where its lines go, the packs that it completes, its reach across,
# and the reach down each column.
CHANNEL, LINES, FIRST_PACK, END_PACK, ACROSS, DOWN = range(6)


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
def dct_strips(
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
