"""The register tile: a few rows of the left operand times one panel of the right."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from megarray.arrays import INT32, INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.gemm.arithmetic import INT8, Arithmetic, shift
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.routines import Routine
from megarray.cpu.targets import Target

MAX_MR = 8
WHOLE_TILES = 24  # Tiles of every height divide so many rows.
BUSY_SUMS = 6  # Fewer independent sums than this only wait for each other.


def tile_heights(target: Target, registers: int) -> list[int]:
    """The rows of the usual tile, then those of tiles for what is left over."""
    mr, widest = target.register_tile
    usual = mr if registers == widest else MAX_MR
    return [usual, *(height for height in (4, 2) if height * registers >= BUSY_SUMS)]


def each_tile(xp: Lanes, rows: Value, heights: Sequence[int]) -> Iterator[tuple[Value, int]]:
    """Loops over tiles, tallest first, as their first row and height. The last may stick out."""
    first = xp.variable(0)
    for height, smaller in pairwise([*dict.fromkeys(heights), 0]):
        with xp.repeat(lambda: rows - first.value > smaller):  # noqa: B023
            yield first.value, height
            first.value += height


class MicrokernelVariant(NamedTuple):
    arithmetic: Arithmetic
    registers: int  # A panel is so many wide.
    spacing: int = 1  # The rows of sums are so many apart, so that several products can interleave.
    depthwise: bool = False  # Each column has its own left operand, and those lie side by side.


@Routine
def microkernel(
    xp: Lanes,
    variant: MicrokernelVariant,
    *,
    sums: Pointer,
    adds: Value,
    left: Pointer,
    row_offsets: Pointer,
    rows: Value,
    word_offsets: Pointer,
    words: Value,
    panel: Pointer,
    left_zero: Value,
    ahead: Pointer,
    ahead_rows: Value,
) -> None:
    """Set ``sums`` to a product, or add it to them if ``adds``.

    Word k of row i is ``row_offsets[i] + word_offsets[k]`` bytes from ``left``. A row of ``panel``
    or of ``sums`` is ``registers`` wide, and ``sums`` has room for a whole last tile. Where the
    arithmetic keeps zero points, the panel has an extra first row with each column's sum, which
    cancels ``left_zero``. The panel at ``ahead`` is prefetched at the rate that covers it in
    ``ahead_rows`` rows.
    """
    arithmetic, registers, spacing, depthwise = variant
    lanes, pitch = xp.lanes(arithmetic.lane), registers * xp.target.vector_bytes
    heights = tile_heights(xp.target, registers)
    prefetches = -(-pitch // (2 * CACHE_LINE))
    ahead_step = xp.minimum(pitch * heights[0] // prefetches // ahead_rows, CACHE_LINE)
    prefetched = xp.variable(ahead)

    def panel_row(row: Pointer) -> list[Value]:
        return [row.view(arithmetic.lane).load(j * lanes, lanes) for j in range(registers)]

    def left_row(at: Pointer) -> list[Value]:
        if depthwise:
            return panel_row(at)
        return [xp.splat(at.view(arithmetic.lane).load(), lanes)] * registers

    if arithmetic.keeps_zero_points:
        first_row = opaque(xp.stack(xp.uint8, pitch))  # All registers are needed for the sums.
        for j, column_sums in enumerate(panel_row(panel)):
            first_row.view(INT32).store(j * lanes, column_sums * xp.astype(-left_zero, INT32))

    def tile(first: Value, height: int) -> list[list[Value]]:
        numbers = (xp.minimum(first + i, rows - 1) for i in range(height))
        starts = [left + row_offsets.view(INT64).load(number) for number in numbers]
        initial, body = [xp.constant(0, arithmetic.lane, lanes)] * registers, panel
        if arithmetic.keeps_zero_points:
            initial, body = panel_row(first_row), panel + pitch
        totals = [[xp.variable(value) for value in initial] for _ in starts]
        with xp.loop(0, words) as k:
            offset, rights = word_offsets.view(INT64).load(k), panel_row(body + k * pitch)
            for _ in range(prefetches if registers > 1 else 0):  # One register lacks loads.
                prefetched.value.prefetch(level=2)
                prefetched.value += ahead_step
            for start, row in zip(starts, totals, strict=True):
                for total, word, right in zip(row, left_row(start + offset), rights, strict=True):
                    total.value = arithmetic.multiply_add(xp, total.value, word, right)
        return [_joined(xp, arithmetic, [total.value for total in row]) for row in totals]

    for first, height in each_tile(xp, rows, heights):
        values = [value for row in tile(first, height) for value in row]
        start = (sums + first * (spacing * pitch)).view(arithmetic.total)
        width = len(values) // height
        places = [
            start + (i * spacing * width + j) * lanes for i in range(height) for j in range(width)
        ]
        with xp.branch(adds != 0) as (add, overwrite):
            with add:
                for place, value in zip(places, values, strict=True):
                    place.store(0, place.load(0, lanes) + value)
            with overwrite:
                for place, value in zip(places, values, strict=True):
                    place.store(0, value)


def _joined(xp: Lanes, arithmetic: Arithmetic, totals: list[Value]) -> list[Value]:
    """One row's sums, with those of low and high bytes put together."""
    if arithmetic.limbs == 1:
        return totals
    wide = [xp.astype(total, INT64) for total in totals]
    return [low + (high << 8) for low, high in zip(wide[::2], wide[1::2], strict=True)]


@Routine
def remove_right_zeros(
    xp: Lanes,
    dtype: DType,
    *,
    sums: Pointer,
    pitch: Value,
    rows: Value,
    row_sums: Pointer,
    row_zero: Value,
    zeros: Pointer,
) -> None:
    """Subtract each column's zero point times each row's sum less ``row_zero``.

    The zero points are stored as ``dtype``. A row's sum fills a register.
    """
    lanes, size = xp.lanes(INT32), xp.target.vector_bytes
    with xp.loop(0, pitch, size) as column:
        stored = zeros.view(dtype).load(column >> 2, lanes)
        zero = xp.astype(stored, INT32) + shift(dtype, INT8)
        with xp.loop(0, rows) as row:
            place = (sums + row * pitch + column).view(INT32)
            row_sum = (row_sums + row * size).view(INT32).load(0, lanes)
            place.store(0, place.load(0, lanes) - zero * (row_sum - xp.astype(row_zero, INT32)))
