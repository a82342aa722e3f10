"""A microkernel for floats and short sums of bytes in NHWC, which finishes tiles in its registers.

The result's cache misses then overlap with the next tile's multiply-adds. Through a buffer, they
come in bursts that nothing hides.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from megarray.arrays import DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.sums import in_rows
from megarray.cpu.epilogue import EpilogueSpec, Store
from megarray.cpu.gemm.arithmetic import INT8, Arithmetic, shift
from megarray.cpu.gemm.microkernel import MicrokernelVariant, Tiles, add_earlier, each_tile
from megarray.cpu.gemm.panels import PanelParams, panels_for
from megarray.cpu.gemm.reaches import Chunk, needed_words, pixels_of
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.routines import Routine
from megarray.cpu.jit.shuffles import concatenate, deinterleave
from megarray.cpu.runtime import Call
from megarray.cpu.targets import current_target
from megarray.cpu.targets.packs import can_pack
from megarray.plans.products import ProductPlan
from megarray.sizes import ceil_div

MAX_BYTE_DEPTH = 256  # A longer sum of bytes hides the way through a buffer.
BYTE_REGISTERS = 32  # With fewer, the numbers of a requantizing epilogue do not fit beside a tile.


class Ending(NamedTuple):
    """How a panel's rows are stored."""

    spec: EpilogueSpec
    is_ragged: bool  # Its columns do not fill their last register.


class Destination(NamedTuple):
    """So many ``columns`` from ``channel`` on, of a result whose rows are ``step`` apart."""

    arrays: Pointer
    first: Value  # The first row starts at this element.
    step: Value
    channel: Value
    columns: Value


class TileStore:
    """Sends tiles through an epilogue."""

    def __init__(self, xp: Lanes, ending: Ending, to: Destination, dtype: DType) -> None:
        self._store, self._to = Store(xp, Call.in_routine(xp, to.arrays), ending.spec), to
        self._xp = xp
        self._is_ragged, self._lanes = ending.is_ragged, xp.lanes(dtype)

    def prefetch(self, first: Value, height: int, registers: int) -> None:
        """Ask for the lines that a tile at row ``first`` will need."""
        to, line = self._to, CACHE_LINE // self._store.out.dtype.itemsize
        with self._xp.loop(first, first + height) as row:
            for column in range(0, registers * self._lanes, line):
                self._store.prefetch(to.first + row * to.step + column, level=2)

    def write(self, rows: list[Value], tile: Iterable[list[Value]], registers: int) -> None:
        """Store a ``tile`` that is so many ``registers`` wide."""
        lanes, to = self._lanes, self._to
        if self._store.out.dtype.itemsize == 1:
            return self._write_levels(rows, list(tile), registers)
        columns = range(0, registers * lanes, lanes)
        counts = [to.columns - x if self._is_ragged and x == columns[-1] else None for x in columns]
        channels = [
            self._store.channels(to.channel + x, lanes, count)
            for x, count in zip(columns, counts, strict=True)
        ]
        for row, totals in zip(rows, tile, strict=True):
            start = to.first + row * to.step
            for x, total, own, count in zip(columns, totals, channels, counts, strict=True):
                self._store(start + x, total, own, count)

    def _write_levels(self, rows: list[Value], tile: list[list[Value]], registers: int) -> None:
        """Two or four registers are narrowed together, with one set of channels live at a time."""
        lanes, to = self._lanes, self._to
        for first, stop in pairwise((0, 2, 3) if registers == 3 else (0, registers)):
            x = first * lanes
            count = to.columns - x if self._is_ragged and stop == registers else None
            channels = self._store.channels(to.channel + x, (stop - first) * lanes, count)
            for row, totals in zip(rows, tile, strict=True):
                at = to.first + row * to.step + x
                self._store(at, concatenate(totals[first:stop]), channels, count)


def can_fuse(plan: ProductPlan) -> bool:
    """Whether the epilogue is short, and has nothing to report."""
    return not (plan.is_exact or plan.epilogue.checks_range)


def can_fuse_bytes(plan: ProductPlan, arithmetic: Arithmetic) -> bool:
    """Whether short sums of bytes need no correction, and have one store for all scales."""
    target = current_target()
    return (
        plan.runtime is not None
        and arithmetic.keeps_zero_points
        and plan.right.zero_point == -shift(plan.right.dtype, INT8)
        and plan.depth <= MAX_BYTE_DEPTH
        and can_pack(target)
        and target.registers >= BYTE_REGISTERS
    )


def fused_panels(
    plan: ProductPlan, arithmetic: Arithmetic, columns: int, spread: int, skips: bool
) -> PanelParams[int]:
    """The panels of ``columns``, which count each lane of a ``spread`` one."""
    spec, lanes = EpilogueSpec.of(plan), current_target().lanes(arithmetic.lane)

    spec = spec.splitting(plan.largest_sum) or spec  # A routine cannot ask for another try.

    def kernel(registers: int, width: int) -> int:
        product = MicrokernelVariant(arithmetic, registers, spread=spread)
        ending = Ending(spec, width % (lanes * spread) != 0)
        return fused_microkernel.address((product, ending, skips))

    return panels_for(arithmetic, columns, kernel)


def _gathered(totals: list[Value], spread: int) -> list[Value]:
    """A row of sums with one lane for each column."""
    for _ in range(spread.bit_length() - 1):
        pairs = (deinterleave((pair * 2)[:2]) for pair in in_rows(totals, 2))
        totals = [even + odd for even, odd in pairs]
    return totals


@Routine
def fused_microkernel(
    xp: Lanes,
    variant: tuple[MicrokernelVariant, Ending, bool],
    *,
    sums: Pointer,
    adds: Value,
    ends: Value,
    left: Pointer,
    row_offsets: Pointer,
    rows: Value,
    word_offsets: Pointer,
    first_word: Value,
    words: Value,
    row_words: Value,
    reaches: Pointer,
    panel: Pointer,
    left_zero: Value,
    ahead: Pointer,
    ahead_rows: Value,
    inputs_ahead: Pointer,
    row_share: Value,
    rows_ahead: Value,
    arrays: Pointer,
    at: Value,
    step: Value,
    channel: Value,
    columns: Value,
) -> None:
    """``microkernel``, whose sums go to a ``Destination`` instead if this chunk ``ends`` them.

    The variant says whether it skips the words that are beyond the rows' ``reaches``. Each row
    prefetches its ``row_share`` of the bytes at ``inputs_ahead``, and the result ``rows_ahead``.
    """
    product, ending, skips = variant
    registers = ceil_div(product.registers, product.spread)
    operands = left, row_offsets, rows, word_offsets, panel, left_zero
    tiles = Tiles(xp, product, *operands, ahead, ahead_rows)
    store = TileStore(
        xp, ending, Destination(arrays, at, step, channel, columns), product.arithmetic.total
    )

    def pixels(numbers: list[Value]) -> list[Value]:
        return pixels_of(xp, reaches, numbers) if skips else numbers

    for first, height in each_tile(xp, rows, [tiles.heights[0], tiles.heights[-1]]):
        with xp.loop(first * row_share, (first + height) * row_share, CACHE_LINE) as byte:
            inputs_ahead.prefetch(byte, level=2)
        with xp.when(rows_ahead != 0):
            store.prefetch(first + rows_ahead, height, registers)
        chunk, numbers = Chunk(first_word, words, row_words), tiles.numbers(first, height)
        loop = needed_words(xp, reaches, numbers, chunk) if skips else xp.loop(0, words)
        totals = add_earlier(xp, sums, first, tiles.sums(pixels(numbers), loop), adds)
        with xp.branch(ends != 0) as (finish, keep):
            with finish:
                tile = in_rows([value for _, value in totals], product.registers)
                numbers = pixels(tiles.numbers(opaque(first), height))
                gathered = (_gathered(row, product.spread) for row in tile)
                store.write(numbers, gathered, registers)
            with keep:
                for place, value in totals:
                    place.store(0, value)
