"""One task of a sampling kernel: a tile of an output, with its coordinates and its pixels."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import is_float
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.values import BOOL
from megarray.cpu.runtime import REDO, Call
from megarray.cpu.sample.coordinates import NEAR, Coordinates, Region
from megarray.cpu.sample.gather.linear import storable
from megarray.cpu.sample.gather.records import Record, Records
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.sample.pixels import PixelVariant, PlainPixels
from megarray.cpu.sample.store import Store, StoreParams, StoreVariant
from megarray.sizes import ceil_div, power_of_two

COORDINATES = 2  # The coordinates' arrays follow the store's, and the pixels' follow those.
MAX_SPAN = 64  # One task fills up to so many blank tiles.


class SampleVariant(NamedTuple):
    coordinates: type[Coordinates]
    pixels: PixelVariant
    gather: GatherVariant
    store: StoreVariant


class SampleParams(NamedTuple, Generic[Int]):
    out: StoreParams[Int]
    coordinate_bytes: Int  # Each output has so much of the operand, or 0 if all share it.
    records: Int  # So many pass through the gather together.
    prefetches: Int  # It is 1 for data beyond the second cache, and 2 for data beyond the last.
    flags: Int  # A small call has none, and is redone whole.


class OutputTile:
    def __init__(
        self, xp: Lanes, call: Call, p: SampleParams[Value], variant: SampleVariant, task: Value
    ) -> None:
        self.xp, self.call, self.p, self.variant, self._task = xp, call, p, variant, task
        self._out, self.lanes = preload(p.out), variant.gather.lanes
        self.width = self._out.width
        output, rows, cols = call.box(task, 3)
        # The last register of a row starts here, and overlaps the one before.
        self.last_x = xp.maximum(self.width - self.lanes, 0)
        self.number, self.step = output.start, cols.most
        self.left, self.top = cols.start, rows.start
        self.right, self.bottom = self._edge(self.left + self.step), rows.start + rows.count
        arrays = range(COORDINATES, COORDINATES + variant.coordinates.operands)
        self.pixels = PlainPixels(xp, call, variant.pixels, arrays.stop, output.start)
        operands = [call.array(k, xp.uint8) + output.start * p.coordinate_bytes for k in arrays]
        region = Region(operands, self.width, self.left, self.top, self.right)
        self.coordinates = variant.coordinates(xp, variant.gather, region)
        bits = np.dtype(f"i{variant.gather.compute_dtype.itemsize}")
        self._poison = xp.variable(xp.constant(0, bits, self.lanes))

    def _edge(self, x: Value) -> Value:
        """The right edge of a tile that would end at ``x``. The last takes what is left over."""
        return self.xp.where(x > self.last_x, self.width, x)

    @contextmanager
    def fast_path(self) -> Iterator[None]:
        """Run the body unless the tile is blank or far. Flag it if it is far or meets a NaN."""
        xp, is_blank = self.xp, self.xp.constant(0, BOOL)
        if self.variant.gather.has_background:
            is_blank = self._is_blank(self.left)
            with xp.when(is_blank):
                self._fill_span()
        near = self.coordinates.is_near(self.right + self.lanes, self.bottom + self.lanes)
        with xp.when(near & ~is_blank, likely=True):
            yield
        is_far = ~(near | is_blank) | self.coordinates.was_far()
        with xp.when(
            is_far | xp.any(xp.isnan(self._poison.value.view(self.variant.gather.compute_dtype))),
            likely=False,
        ):
            self.call.report(REDO)
            with xp.when(self.p.flags != 0):
                self.call.flag(self._task)

    def _is_blank(self, left: Value) -> Value:
        box = (left, self._edge(left + self.step)), (self.top, self.bottom)
        return self.coordinates.is_outside(*box, self.pixels.image)

    def _fill_span(self) -> None:
        """Have the first of some blank tiles side by side fill them all: long rows are quicker."""
        xp, left, step = self.xp, self.left, self.step
        before = left % (MAX_SPAN * step)
        with xp.when((before == 0) | ~self._is_blank(left - step)):
            end = xp.variable(left + step)
            limit = xp.minimum(left - before + MAX_SPAN * step, self.last_x + 1)
            with xp.repeat(lambda: (end.value < limit) & self._is_blank(end.value)):
                end.value += step
            with self.each_pass() as (_, store):
                store.fill(left, self.top, self._edge(end.value), self.bottom)

    def records(self, x: Value, y: Value, count: Value) -> Records:
        xp, scratch, x = self.xp, self.call.scratch(self.xp.uint8), self.xp.minimum(x, self.last_x)
        return Records(xp, self.variant.gather, scratch, x, y, self.width, xp.index(0), count)

    @contextmanager
    def each_pass(self) -> Iterator[tuple[Pointer, Store]]:
        """Loop over each bundle's first pixel and its store. The last may overlap another."""
        xp, variant, channels = self.xp, self.variant.store, self._out.channels
        is_whole = variant.writes == "pixels"
        with nullcontext() if is_whole else xp.loop(0, channels, variant.bundle) as first:
            channel = xp.index(0) if is_whole else xp.minimum(first, channels - variant.bundle)
            store = Store(xp, self.call, self._out, variant, self.number, channel)
            yield self.pixels.origin(channel), store

    def drift(self, across: Value | int, down: int) -> list[Value]:
        """How far the coordinates move from the tile's corner to a pixel so far from it."""
        at, x, y = self.coordinates.at, self.left, self.top
        moves = map(Value.__sub__, at(x + across, y + down), at(x, y))
        return [self.xp.where(self.xp.abs(move) < NEAR, move, 0.0) for move in moves]

    def prefetch_output(self, records: Records, store: Store) -> None:
        with self.xp.when(self.p.prefetches != 0), records.each() as record:
            store.prefetch(record.pixel)

    def prefetch_source(self, records: Records, origin: Pointer) -> None:
        """Ask for what ``records`` would read if their image started at ``origin``."""
        lines = ceil_div(2 * self.lanes * records.variant.pixel_bytes, CACHE_LINE)
        gap = max(1, self.lanes // power_of_two(lines))
        with self.xp.when(self.p.prefetches != 0), records.each() as record:
            # Each record asks for other lanes, so that they cover their source at any angle.
            offsets = record.offsets + (record.number & gap - 1)
            for lane in range(0, self.lanes, gap):
                origin.prefetch(offsets.load(lane))

    def finish(
        self,
        records: Records,
        store: Store,
        gathered: Callable[[Record], Sequence[Value]],
        meets_border: Value,
        background: Callable[[Record], Value],
    ) -> None:
        """Store each record's values, with the border value's share where it ``meets_border``."""
        xp, gather = self.xp, self.variant.gather
        mix = store.over_border if gather.fused else store.with_borders
        with records.each() as record:
            with xp.contracting():
                values = self.channels(gathered(record))
            results = [*map(xp.variable, values)]
            if gather.has_background:
                with xp.when(meets_border):
                    for k, mixed in enumerate(mix(values, background(record))):
                        results[k].value = mixed
            store.write(record.pixel, storable([result.value for result in results]))

    def channels(self, gathered: Sequence[Value]) -> Sequence[Value]:
        """The result's channels, from the gather's values, which it watches."""
        self.watch(gathered)
        return self.pixels.channels(gathered)

    def watch(self, gathered: Sequence[Value]) -> None:
        """Have a NaN in these values flag the tile."""
        gather = self.variant.gather
        checks = is_float(gather.dtype) and gather.taps > 1 and not gather.careful
        if checks:  # Infinity becomes NaN too. Bits are joined sooner than floats are added.
            zero = reduce(operator.add, gathered) * 0.0
            self._poison.value |= zero.view(self._poison.value.dtype)
