"""The register tile: a few rows of the left operand times one panel of the right."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import NamedTuple

from megarray.arrays import FLOAT64, INT32, INT64, DType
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
    spread: int = 1  # Each column has so many lanes, which take neighbouring floats of the depth.


class Tiles:
    """The tiles of one call of a microkernel, whose arguments these are."""

    def __init__(
        self,
        xp: Lanes,
        variant: MicrokernelVariant,
        left: Pointer,
        row_offsets: Pointer,
        rows: Value,
        word_offsets: Pointer,
        panel: Pointer,
        left_zero: Value,
        ahead: Pointer,
        ahead_rows: Value,
    ) -> None:
        self._xp, self._variant, self._left, self._rows = xp, variant, left, rows
        self._row_offsets, self._word_offsets = row_offsets.view(INT64), word_offsets.view(INT64)
        self._lane, self._lanes = variant.arithmetic.lane, xp.lanes(variant.arithmetic.lane)
        self._panel, self._pitch = panel, variant.registers * xp.target.vector_bytes
        self.heights = tile_heights(xp.target, variant.registers)
        if variant.arithmetic.keeps_zero_points and variant.registers > 2:
            # Each row's bytes take a register too, so LLVM would spill a taller tile.
            self.heights[0] = xp.target.register_tile[0]
        prefetches = -(-self._pitch // (2 * CACHE_LINE))
        step = self._pitch * self.heights[0] // prefetches // ahead_rows
        self._ahead, self._ahead_step = xp.variable(ahead), xp.minimum(step, CACHE_LINE)
        self._prefetches = prefetches if variant.registers > 1 else 0  # One register lacks loads.
        self._first_row = None
        if variant.arithmetic.keeps_zero_points:
            self._first_row = opaque(xp.stack(xp.uint8, self._pitch))  # No register is free.
            for j, column_sums in enumerate(self._panel_row(panel)):
                scaled = column_sums * xp.astype(-left_zero, INT32)
                self._first_row.view(INT32).store(j * self._lanes, scaled)
            self._panel += self._pitch

    def _panel_row(self, row: Pointer) -> list[Value]:
        lanes, words = self._lanes, row.view(self._lane)
        return [words.load(j * lanes, lanes) for j in range(self._variant.registers)]

    def _left_row(self, at: Pointer) -> list[Value]:
        xp, lanes, spread = self._xp, self._lanes, self._variant.spread
        if self._variant.depthwise:
            return self._panel_row(at)
        if spread == 1:
            words = xp.splat(at.view(self._lane).load(), lanes)
        elif spread == 2:
            words = xp.splat(at.view(FLOAT64).load(), lanes // 2).view(self._lane)
        else:
            words = at.view(self._lane).load(0, spread)[[i % spread for i in range(lanes)]]
        return [words] * self._variant.registers

    def numbers(self, first: Value, height: int) -> list[Value]:
        """The rows of a tile. The last one stands in for those past the end."""
        return [self._xp.minimum(first + i, self._rows - 1) for i in range(height)]

    def sums(self, rows: list[Value], words: AbstractContextManager[Value]) -> list[list[Value]]:
        """A tile's ``rows`` of sums, over the loop ``words``."""
        xp, arithmetic = self._xp, self._variant.arithmetic
        starts = [self._left + self._row_offsets.load(i) for i in rows]
        initial = [xp.constant(0, self._lane, self._lanes)] * self._variant.registers
        initial = self._panel_row(self._first_row) if self._first_row else initial
        totals = [[xp.variable(value) for value in initial] for _ in starts]
        with words as k:
            offset = self._word_offsets.load(k)
            rights = self._panel_row(self._panel + k * self._pitch)
            for _ in range(self._prefetches):
                self._ahead.value.prefetch(level=2)
                self._ahead.value += self._ahead_step
            for start, row in zip(starts, totals, strict=True):
                lefts = self._left_row(start + offset)
                for total, word, right in zip(row, lefts, rights, strict=True):
                    total.value = arithmetic.multiply_add(xp, total.value, word, right)
        return [_joined(xp, arithmetic, [total.value for total in row]) for row in totals]


def add_earlier(
    xp: Lanes, sums: Pointer, first: Value, tile: list[list[Value]], adds: Value, spacing: int = 1
) -> list[tuple[Pointer, Value]]:
    """Each register's place among rows of ``sums``, and its value, with the old one if ``adds``."""
    width, lanes, dtype = len(tile[0]), tile[0][0].size, tile[0][0].dtype
    start = opaque(sums.view(dtype) + first * (spacing * width * lanes))
    totals = [
        (start + (i * spacing * width + j) * lanes, xp.variable(value))
        for i, row in enumerate(tile)
        for j, value in enumerate(row)
    ]
    with xp.when(adds != 0):
        for place, total in totals:
            total.value += place.load(0, lanes)
    return [(place, total.value) for place, total in totals]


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
    operands = left, row_offsets, rows, word_offsets, panel, left_zero
    tiles = Tiles(xp, variant, *operands, ahead, ahead_rows)
    for first, height in each_tile(xp, rows, tiles.heights):
        tile = tiles.sums(tiles.numbers(first, height), xp.loop(0, words))
        for place, value in add_earlier(xp, sums, first, tile, adds, variant.spacing):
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
