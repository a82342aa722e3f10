"""The transforms of a strip as loops, for blocks too large to unroll."""

from megarray.arrays import DType
from megarray.cpu.common.phases import UNIT, read_phases, write_phases
from megarray.cpu.dct.strips import Strip
from megarray.cpu.jit import Pointer, Value

SUMS = 8  # Registers hold so many at once.


def split(strip: Strip, lines: Pointer, dtype: DType) -> None:
    """Give each pixel of a block a line of its own."""
    xp, block, at_once = strip.xp, strip.block, UNIT // dtype.itemsize
    with strip.each_row(lines, dtype) as (pixels, line), xp.loop(0, block, at_once) as start:
        j = xp.minimum(start, block - at_once)
        for k, phase in enumerate(read_phases(xp, pixels + j, block, at_once, strip.lanes)):
            line.store((j + k) * strip.scratch.line_pitch, xp.astype(phase, line.dtype))


def merge(strip: Strip) -> None:
    """Undo ``split``."""
    xp, block, pitch, dtype = strip.xp, strip.block, strip.scratch.line_pitch, strip.lines.dtype
    at_once = UNIT // dtype.itemsize
    with strip.each_row(strip.lines, dtype) as (pixels, line), xp.loop(0, block, at_once) as start:
        j = xp.minimum(start, block - at_once)
        phases = [line.load((j + k) * pitch, strip.lanes) for k in range(at_once)]
        write_phases(pixels + j, block, phases)


def _multiply(strip: Strip, first: Pointer, pitch: int, matrix: Pointer, rows: Value | int) -> None:
    """Replace lines that are ``pitch`` apart by their product with ``rows`` of ``matrix.T``."""
    xp, block, lanes = strip.xp, strip.block, strip.lanes
    terms = xp.stack(first.dtype, block * lanes)
    with xp.loop(0, strip.count, lanes) as x:
        with xp.loop(0, block) as j:
            terms.store(j * lanes, first.load(j * pitch + x, lanes))
        with xp.loop(0, rows, SUMS) as start:
            u = xp.minimum(start, block - SUMS)
            sums = [xp.variable(xp.constant(0, first.dtype, lanes)) for _ in range(SUMS)]
            with xp.loop(0, block) as j:
                term, column = terms.load(j * lanes, lanes), matrix + j * block + u
                for k, total in enumerate(sums):
                    total.value = xp.fma(term, column.load(k), total.value)
            for k, total in enumerate(sums):
                first.store((u + k) * pitch + x, total.value)


def transform(strip: Strip, lines: Pointer, matrix: Pointer, across: Value | int) -> None:
    """Multiply each block's rows and then its columns, of which the first ``across`` are wanted."""
    xp, block, pitch = strip.xp, strip.block, strip.scratch.line_pitch
    with xp.loop(0, block) as row:
        _multiply(strip, lines + row * block * pitch, pitch, matrix, across)
    with xp.loop(0, across) as column:
        _multiply(strip, lines + column * pitch, block * pitch, matrix, block)
