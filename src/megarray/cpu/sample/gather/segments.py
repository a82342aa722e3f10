"""Blending a source row across, with a lane for each channel of each pixel.

A register's taps lie in one or a few short segments of the row, where they are looked up. Bytes
are blended in lanes of 16 bits, by the high halves of products. Where no segment holds them, each
pixel of wider elements takes loads of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, INT32, INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.fixed_point import high_product
from megarray.cpu.common.phases import UNIT, WORD
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import concatenate
from megarray.cpu.sample.gather.blend import element
from megarray.cpu.sample.gather.loads import LaneLoader
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.sample.gather.window import EACH_BYTE, IN_ORDER
from megarray.cpu.sample.pixels import MAX_BUNDLE
from megarray.cpu.targets import Target
from megarray.cpu.targets.permutes import (
    can_pick_bytes,
    can_pick_in_units,
    looked_up,
    picked_in_units,
)
from megarray.formulas import interpolation
from megarray.sizes import ceil_div, power_of_two

HALF_WORD = np.dtype("u2")


class SegmentSize(NamedTuple):
    lanes: int  # So many lanes share one segment.
    nbytes: int


def lane_dtype(variant: GatherVariant) -> DType:
    return HALF_WORD if variant.fixed_point else FLOAT32


def segment_sizes(target: Target, variant: GatherVariant) -> list[SegmentSize]:
    """The segments that beat a load for each run, the quickest first."""
    if can_pick_bytes(target):
        lanes, counts = target.lanes(lane_dtype(variant)), (1, 2, 4)
        return [SegmentSize(lanes, count * target.vector_bytes) for count in counts]
    if can_pick_in_units(target) and variant.fixed_point:
        return [SegmentSize(8, UNIT), SegmentSize(4, UNIT)]
    return []


def has_readers(target: Target, variant: GatherVariant) -> bool:
    return PixelReader.suits(variant) or bool(segment_sizes(target, variant))


def as_weights(xp: Lanes, variant: GatherVariant, weights: Value) -> Value:
    """Weights for ``weighted``. In fixed point each sum is half as large as its terms."""
    return xp.astype(xp.fma(weights, 1 << 15, 0.5), HALF_WORD) if variant.fixed_point else weights


def weighted(xp: Lanes, weights: Sequence[Value], taps: Sequence[Value]) -> Value:
    if taps[0].dtype == HALF_WORD:
        return high_product(xp, weights[0], taps[0]) + high_product(xp, weights[1], taps[1])
    with xp.contracting():
        return interpolation.blend(xp, weights, taps, finite=True)


class SegmentReader:
    """Make one before a loop. ``picks`` and ``starts`` have room for a row of elements."""

    def __init__(
        self, xp: Lanes, variant: GatherVariant, size: SegmentSize, picks: Pointer, starts: Pointer
    ) -> None:
        self.xp, self.variant, self.size = xp, variant, size
        self.lanes, self._loader = xp.lanes(lane_dtype(variant)), LaneLoader(xp)
        self.step, self.lines = self.lanes, ceil_div(min(size.nbytes, 2 * CACHE_LINE), CACHE_LINE)
        self._picks, self._starts = picks.view(HALF_WORD if variant.fixed_point else INT32), starts

    def may_fit(self, step: Value, row_bytes: Value) -> Value:
        """Whether segments look long enough for outputs that lie ``step`` pixels apart."""
        (lanes, nbytes), count = self.size, self.variant.bundle
        steps = (lanes - 1 + (count - 1) * bool(lanes % count)) // count
        most = nbytes // self.variant.pixel_bytes - 2
        return (row_bytes >= nbytes) & (self.xp.abs(step) * steps <= most + 1e-6)

    def locate(self, offsets: Pointer, count: Value, row_bytes: Value) -> Value:
        """Find the segments for these left taps. Return whether they hold all taps."""
        xp, size, lanes, pixel = self.xp, self.size, self.lanes, self.variant.pixel_bytes
        last = xp.astype(row_bytes - size.nbytes, offsets.dtype)
        furthest = xp.variable(xp.constant(0, offsets.dtype, lanes))
        with xp.loop(0, count, lanes) as at:
            starts = xp.minimum(own := offsets.load(at, lanes), last)
            for flip in (1 << bit for bit in range(size.lanes.bit_length() - 1)):
                starts = xp.minimum(starts, starts[[i ^ flip for i in range(lanes)]])
            self._starts.store(at // size.lanes, xp.astype(starts[:: size.lanes], INT64))
            furthest.value = xp.maximum(furthest.value, own - starts)
            places = xp.astype(own - starts, self._picks.dtype)
            if self.variant.fixed_point:
                self._picks.store(at, places * 0x101 + (pixel << 8))
            else:
                self._picks.store(at, places * EACH_BYTE + IN_ORDER)
        return xp.all(furthest.value < size.nbytes - pixel)

    def start(self, at: Value) -> Value:
        """Where in a row the first segment of the register from element ``at`` on is."""
        return self._starts.load(at // self.size.lanes)

    def _in_units(self, row: Pointer, at: Value, order: Value) -> Value:
        xp, per_unit, starts = (
            self.xp,
            UNIT // 2 // self.size.lanes,
            self._starts + at // self.size.lanes,
        )
        tables = self._loader.filled(
            lambda unit: [row + starts.load(unit * per_unit + k) for k in range(per_unit)],
            range(xp.target.vector_bytes // UNIT),
        )
        found = [picked_in_units(table.view(xp.uint8), order).view(WORD) for table in tables]
        lanes = found[0].size
        return found[0].shuffle(found[-1], [i + i // 2 % 2 * lanes for i in range(lanes)])

    def taps(self, row: Pointer, at: Value) -> list[Value]:
        """The left and right taps of the register from element ``at`` on."""
        xp, variant, total = self.xp, self.variant, self.xp.target.vector_bytes
        picks = self._picks.load(at, self.lanes)
        if self.size.nbytes == UNIT:
            pairs = self._in_units(row, at, picks.view(xp.uint8)).view(HALF_WORD)
            return [pairs << 8, pairs & 0xFF00]
        segment = row + self.start(at)
        table = [segment.load(k, total) for k in range(0, self.size.nbytes, total)]
        if variant.fixed_point:
            pairs = looked_up(table, picks.view(xp.uint8)).view(HALF_WORD)
            return [pairs << 8, pairs & 0xFF00]
        orders = picks, picks + variant.pixel_bytes * EACH_BYTE
        words = (looked_up(table, order.view(xp.uint8)).view(WORD) for order in orders)
        return [element(xp, variant, [word], 0) for word in words]


class PixelReader:
    """It reads as a ``SegmentReader`` does, at any scale. A register holds only whole pixels."""

    lines = 1

    def __init__(self, xp: Lanes, variant: GatherVariant, offsets: Pointer, reverses: bool) -> None:
        self.xp, self._dtype, self._count, self.lanes = (
            xp,
            variant.dtype,
            variant.bundle,
            variant.lanes,
        )
        self.step = self.lanes // power_of_two(self._count) * self._count
        self._channels = range(self._count)[:: -1 if reverses else 1]
        self._offsets = offsets + self._channels.index(0)

    @staticmethod
    def suits(variant: GatherVariant) -> bool:
        return variant.dtype.itemsize > 1

    def may_fit(self, step: Value, row_bytes: Value) -> Value:
        return row_bytes > 0

    def locate(self, offsets: Pointer, count: Value, row_bytes: Value) -> Value:
        return row_bytes > 0

    def start(self, at: Value) -> Value:
        return self.xp.index(self._offsets.load(at))

    def taps(self, row: Pointer, at: Value) -> list[Value]:
        count, width = self._count, min(2 * self._count, MAX_BUNDLE)
        runs = [(row + self.start(at + k)).view(self._dtype) for k in range(0, self.step, count)]
        # The second load ends with the right tap, for the image may do so too.
        left, right = (
            concatenate([run.load(k, width) for run in runs]) for k in (0, 2 * count - width)
        )
        order = [k * width + channel for k in range(len(runs)) for channel in self._channels]
        order += order[: self.lanes - self.step]
        taps = left[order], right[[i + width - count for i in order]]
        return [self.xp.astype(tap, FLOAT32) for tap in taps]
