"""The kernel for matrices that only scale, flip and shift, as in a resize or a crop.

All rows of a tile then share their columns' taps, and neighbouring rows share source rows. So the
one block is a whole row of the tile, and each source row is blended across once and kept.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from megarray.arrays import INT32, INT64
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import interleave
from megarray.cpu.runtime import Call, traced_quickly
from megarray.cpu.warp import blend
from megarray.cpu.warp.fetch import Fetcher
from megarray.cpu.warp.grid import Positions, exact_positions
from megarray.cpu.warp.locate import Locator, joint_share
from megarray.cpu.warp.records import EXACT, INTERIOR, PADDED, Block, Record
from megarray.cpu.warp.store import Destination
from megarray.cpu.warp.tile import Tile
from megarray.cpu.warp.variant import Variant
from megarray.cpu.warp.windows import Windows
from megarray.formulas import interpolation


class Rows:
    """The vertical taps of as many output rows as a register has lanes."""

    def __init__(self, tile: Tile, locator: Locator, top: Value) -> None:
        xp, variant, lanes = tile.xp, tile.variant, tile.lanes
        self.firsts, self.shares = xp.stack(INT32, lanes), xp.stack(variant.real, lanes)
        self.indices = xp.stack(INT32, variant.taps * lanes)
        self.weights = xp.stack(variant.real, variant.taps * lanes)
        positions = exact_positions(xp, variant, tile.matrix, xp.index(0), top, down=True)
        first = locator.weigh(self.weights, positions, 1)
        self.firsts.store(0, first)
        if variant.has_background:
            self.shares.store(0, locator.outside_share(self.weights, first, 1))
        locator.store_rows(self.indices, locator.indices(first, 1))


class Upright:
    def __init__(self, tile: Tile) -> None:
        xp, variant, lanes = tile.xp, tile.variant, tile.lanes
        self.tile, self.xp, self.variant, self.lanes = tile, xp, variant, lanes
        self.locator = Locator(xp, variant, tile.image)
        groups = (tile.right - tile.left + lanes - 1) // lanes
        self.block = Block(xp, variant, tile.call.scratch(xp.uint8), groups)

        def walk(group: Value) -> Positions:
            x = tile.column(tile.left + group * lanes)
            return exact_positions(xp, variant, tile.matrix, x, tile.top)

        self.reading = self.locator.locate(self.block, walk)
        # The records that show any of the image, and those that show nothing else.
        self.whole_row = self.clean = self.block
        if variant.has_background:
            self.clean = self._span(lambda shares: xp.all(shares == 0))
            self.block = self._span(lambda shares: xp.any(shares != 1))
        has_windows = Windows.exist(xp, variant)
        self.windows = Windows(self.block, tile.image, self.reading) if has_windows else None
        self.kept = xp.stack(INT64, variant.taps)  # the source row in each slot of ``blended``

    def _span(self, holds: Callable[[Value], Value]) -> Block:
        """From the first to the last record of which something ``holds``, given the background."""
        xp, count = self.xp, self.whole_row.stop
        first, stop = xp.variable(count), xp.variable(0)
        with self.whole_row.each_record() as record:
            is_in = holds(record.background.load(0, self.lanes))
            first.value = xp.minimum(first.value, xp.where(is_in, record.number, count))
            stop.value = xp.where(is_in, record.number + 1, stop.value)
        return self.whole_row._replace(first=first.value, stop=xp.maximum(first.value, stop.value))

    @contextmanager
    def _each_side(self, outer: Block, inner: Block) -> Iterator[Block]:
        """The records of ``outer`` before those of ``inner``, and then those after them."""
        xp = self.xp
        with xp.loop(0, 2) as side:
            first = xp.where(side == 0, outer.first, inner.stop)
            stop = xp.where(side == 0, xp.minimum(inner.first, outer.stop), outer.stop)
            yield outer._replace(first=first, stop=stop)

    def _source_row(self, origin: Pointer, index: Value) -> tuple[Pointer, Value]:
        """A row's first pixel, and how it is read."""
        xp, tile = self.xp, self.tile
        row, step = origin + index * tile.image.row_stride, tile.matrix[4]
        ahead = xp.where(xp.abs(step) > self.variant.taps, xp.round(step), xp.copysign(2.0, step))
        tile.prefetch_source(self.block, row + xp.astype(ahead, INT64) * tile.image.row_stride)
        needless = (self.reading == EXACT) & self.locator.is_followed(index)
        return row, xp.where(needless, PADDED, self.reading)

    def _blend_across(self, origin: Pointer, index: Value, slot: Value) -> None:
        xp, variant, (row, reading) = self.xp, self.variant, self._source_row(origin, index)
        start = slot * variant.bundle * self.lanes
        if self.windows:
            with xp.when(self.windows.fit), self.block.each_record() as record, xp.contracting():
                self.locator.store_rows(record.blended + start, self.windows.across(record, row))
        with xp.when(~self.windows.fit) if self.windows else nullcontext():
            Fetcher(xp, variant, self.tile.image, row).fetch(
                self.block, reading, self.block.scratch
            )
            with self.block.each_record() as record, xp.contracting():
                words = blend.fetched_words(xp, variant, record, 0)
                values = blend.across_words(xp, variant, record, words)
                values = interleave(values) if variant.stays_interleaved else values
                self.locator.store_rows(record.blended + start, values)

    def _copy(self, origin: Pointer, index: Value, fill: Pointer, out: Destination) -> None:
        xp, (row, reading) = self.xp, self._source_row(origin, index)
        fetcher = Fetcher(xp, self.variant, self.tile.image, row)
        if self.windows:
            with xp.when(self.windows.fit):
                self.windows.copy(self.clean, row, out)
        with xp.when(~self.windows.fit) if self.windows else nullcontext():
            fetcher.copy(self.clean, reading, out, None)
        if self.variant.has_background:
            with self._each_side(self.block, self.clean) as side:
                fetcher.copy(side, xp.index(EXACT), out, fill)

    def _row(self, rows: Rows, lane: Value, y: Value, channel: Value, origin: Pointer) -> None:
        xp, tile, variant = self.xp, self.tile, self.variant
        share = rows.shares.load(lane) if variant.has_background else xp.constant(0, variant.real)
        out = tile.destination(tile.left, y, channel)
        tile.prefetch_output(self.block, out, tile.width)
        if variant.has_background:
            shown = self.block._replace(
                stop=xp.where(share == 1, self.block.first, self.block.stop)
            )
            with self._each_side(self.whole_row, shown) as side:
                tile.fill(side, channel, out)
        with xp.when(share != 1):
            if variant.copies:
                index = xp.index(rows.indices.load(lane))
                self._copy(origin, index, tile.border_pixel(channel), out)
            else:
                self._blend(rows, lane, share, channel, origin, out)

    def _blend(
        self,
        rows: Rows,
        lane: Value,
        share: Value,
        channel: Value,
        origin: Pointer,
        out: Destination,
    ) -> None:
        xp, tile, variant = self.xp, self.tile, self.variant
        lanes, taps = self.lanes, variant.taps
        is_clean = (share == 0) & (
            self.clean.stop - self.clean.first == self.block.stop - self.block.first
        )
        kind, first = xp.where(is_clean, INTERIOR, PADDED), xp.index(rows.firsts.load(lane))
        with xp.loop(0, taps) as tap:
            slot, index = first + tap & taps - 1, xp.index(rows.indices.load(tap * lanes + lane))
            with xp.when(self.kept.load(slot) != index):
                self.kept.store(slot, index)
                self._blend_across(origin, index, slot)
        weights = [rows.weights.load(tap * lanes + lane) for tap in range(taps if taps > 1 else 0)]
        starts = [(first + tap & taps - 1) * variant.bundle * lanes for tap in range(taps)]

        def interpolated(record: Record) -> list[Value]:
            columns = (
                [record.blended.load(start + c * lanes, lanes) for start in starts]
                for c in range(variant.bundle)
            )
            return [
                interpolation.blend(xp, weights, c, finite=True) if weights else c[0]
                for c in columns
            ]

        tile.finish(
            *(self.block, kind, channel, out, interpolated),
            lambda record: joint_share(xp, record.background.load(0, lanes), share),
        )

    def warp(self) -> None:
        xp, tile, lanes = self.xp, self.tile, self.lanes
        with tile.each_pass() as (channel, origin):
            self.kept.store(0, xp.constant(-1, INT64, self.variant.taps))
            with xp.loop(tile.top, tile.bottom, lanes) as top:
                rows = Rows(tile, self.locator, top)
                with xp.loop(0, xp.minimum(tile.bottom - top, lanes)) as lane:
                    self._row(rows, lane, top + lane, channel, origin)


@traced_quickly
def warp_upright(xp: Lanes, call: Call, variant: Variant) -> None:
    with call.tasks() as task:
        Tile(xp, call, variant, task).run(lambda tile: Upright(tile).warp())
