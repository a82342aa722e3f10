"""Fetching a patch's taps by lookups in a window: a small box of the image, held in registers."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from megarray.arrays import FLOAT32, INT32
from megarray.cpu.common.phases import WORD
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.sample.gather.blend import element
from megarray.cpu.sample.gather.loads import LaneLoader
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.targets import Target
from megarray.cpu.targets.permutes import can_pick_bytes, looked_up
from megarray.sizes import ceil_div, power_of_two

EACH_BYTE = 0x01010101
IN_ORDER = 0x03020100


class WindowSize(NamedTuple):
    width: int
    height: int


def window_sizes(target: Target, variant: GatherVariant) -> list[WindowSize]:
    """The windows that beat a load for each run, the quickest first."""
    is_cubic = variant.taps == 4 and variant.compute_dtype == FLOAT32
    blends = variant.fused or (is_cubic and variant.bundle < 4)
    if not (can_pick_bytes(target) and (blends or variant.copies)):
        return []
    registers = 8 if blends and variant.dtype.itemsize == 2 else 4
    pixels = registers * target.vector_bytes // variant.pixel_bytes
    sizes = [WindowSize(8, 8), WindowSize(16, 12)][: 1 + (variant.pixel_bytes == 1)]
    return [size for size in sizes if size.width * size.height <= pixels]


def window_margin(variant: GatherVariant) -> int:
    """How many pixels beside a window its loads can reach."""
    padding = power_of_two(variant.pixel_bytes) - variant.pixel_bytes
    return ceil_div(8 * padding, variant.pixel_bytes)


class Window:
    """Make one before a loop, as it holds constants.

    A lookup in two registers is one instruction. So a window of more is first split by channel,
    into tables that have half as many registers.
    """

    def __init__(
        self, xp: Lanes, variant: GatherVariant, size: WindowSize, row_stride: Value
    ) -> None:
        self.xp, self.variant, self.size, self._loader = xp, variant, size, LaneLoader(xp)
        total, item, step = xp.target.vector_bytes, variant.dtype.itemsize, variant.pixel_bytes
        pitch = power_of_two(size.width * step)
        self._rows_per_load, self._padding = total // pitch, pitch - size.width * step
        self._strides = [xp.index(0), row_stride, 2 * row_stride, opaque(3 * row_stride)]
        self._splits: list[tuple[int, list[Value]]] = []
        while not variant.copies and step > item and pitch * size.height > 2 * total:
            half, rows = power_of_two(step) // 2, 2 * total // pitch
            places = product(range(rows), range(size.width), range(half))
            order = xp.constant([y * pitch + x * step + k for y, x, k in places], xp.uint8)
            self._splits.append((half // item, [opaque(order), opaque(order + half)]))
            step, pitch = half, size.width * half
        self._steps, self._channels = (step, pitch), step // item
        byte = xp.arange(total, xp.uint8)
        self._is_wanted = opaque(byte & 1 == 0 if variant.fixed_point else byte & 3 < item)
        if self._padding:
            in_last_row = byte >= total - total // self._rows_per_load
            self._realigned = opaque(xp.where(in_last_row, byte + self._padding, byte))
        self._moves = [opaque(xp.constant(n * EACH_BYTE, INT32, total // 4)) for n in self._steps]

    def index(self, bases: Sequence[Value]) -> Value:
        """Where a column and a row are in a table, in each byte of a word."""
        return bases[0] * self._moves[0] + bases[1] * self._moves[1]

    def carried(self, index: Value, carries: Sequence[Value]) -> Value:
        """An index moved on by a column and a row, each where its carry holds."""
        for carry, move in zip(carries, self._moves, strict=False):
            index = self.xp.where(carry, index + move, index)
        return index

    def _tables(self, corner: Pointer) -> list[list[Value]]:
        count, height, bases = self._rows_per_load, self.size.height, [opaque(corner)]
        while 4 * len(bases) < height:
            bases.append(opaque(bases[-1] + 4 * self._strides[1]))
        starts = [base + stride for base in bases for stride in self._strides][:height]
        # The last row has its padding before it, so that all padding lies between the rows.
        starts[-1] -= self._padding
        parts = (range(first, first + count) for first in range(0, height, count))
        loaded = (self._loader.filled(lambda row: [starts[row]], rows)[0] for rows in parts)
        tables = [[register.view(self.xp.uint8) for register in loaded]]
        if self._padding:
            tables[0][-1] = looked_up(tables[0][-1:], self._realigned)
        for channels, orders in self._splits:
            tables = [
                [looked_up(table[k : k + 2], order) for k in range(0, len(table), 2)]
                for table, order in product(tables, orders)
            ][: ceil_div(self.variant.bundle, channels)]
        return tables

    def taps(self, corner: Pointer, index: Value) -> list[Sequence[Value]]:
        """Each channel's taps row by row, in pairs in fixed point, or nearest pixels as words."""
        xp, variant, (across, down) = self.xp, self.variant, self._steps
        tables = self._tables(corner)
        if variant.copies:
            return [[looked_up(tables[0], (index + IN_ORDER).view(xp.uint8)).view(WORD)]]

        def tap(channel: int, distance: int) -> Value:
            table, place = divmod(channel, self._channels)
            first = (distance + place * variant.dtype.itemsize) * EACH_BYTE
            rest = across << 16 if variant.fixed_point else IN_ORDER
            found = looked_up(tables[table], (index + (first + rest)).view(xp.uint8))
            if variant.dtype.kind != "u":
                return element(xp, variant, [found.view(WORD)], 0)
            found = xp.where(self._is_wanted, found, 0).view(INT32)
            return found if variant.fixed_point else xp.astype(found, variant.compute_dtype)

        if variant.taps * across == WORD.itemsize and not variant.fused:  # A word holds a run.
            orders = (index + (IN_ORDER + y * down * EACH_BYTE) for y in range(variant.taps))
            runs = [looked_up(tables[0], order.view(xp.uint8)).view(WORD) for order in orders]
            return [[element(xp, variant, [run], x) for run in runs for x in range(variant.taps)]]
        columns = range(1 if variant.fixed_point else variant.taps)
        distances = [y * down + x * across for y in range(variant.taps) for x in columns]
        return [[tap(channel, d) for d in distances] for channel in range(variant.bundle)]
