"""The kernel for coordinates that only scale, flip and shift, as in a resize or a crop.

All rows of a tile then share their columns' taps, and neighbouring rows share source rows. So the
records are one whole row of the tile, and each source row is blended across once and kept.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from megarray.arrays import INT32, INT64
from megarray.cpu.common.phases import write_pieces
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, program
from megarray.cpu.sample.gather import blend
from megarray.cpu.sample.gather.fetch import Fetcher
from megarray.cpu.sample.gather.locate import Locator, joint_share
from megarray.cpu.sample.gather.lookup import Lookup
from megarray.cpu.sample.gather.records import Access, Record, Records, load_vectors
from megarray.cpu.sample.store import Store
from megarray.cpu.sample.tile import OutputTile, SampleParams, SampleVariant


class RowTaps(NamedTuple):
    """The vertical taps of one output row. Its indices and weights are a register's lanes apart."""

    y: Value
    first: Value
    indices: Pointer
    weights: Pointer
    background: Value


class AlignedRows:
    """A tile's row of located records, and the taps of each of its rows."""

    def __init__(self, tile: OutputTile) -> None:
        xp, variant, lanes = tile.xp, tile.variant.gather, tile.lanes
        self.tile, self.xp, self.variant, self.lanes = tile, xp, variant, lanes
        self.locator = Locator(xp, variant, tile.pixels.image)
        self.row = tile.records(tile.left, tile.top, (tile.right - tile.left + lanes - 1) // lanes)
        self.access = self.locator.locate(self.row, tile.coordinates.exact)
        # The shown records have some of the image, and the clean ones have nothing else.
        self.shown = self.clean = self.row
        if variant.has_background:
            self.clean = self._span(lambda shares: xp.all(shares == 0))
            self.shown = self._span(lambda shares: xp.any(shares != 1))
        self.kept = xp.stack(
            INT64, variant.taps
        )  # Each slot of blended values has this source row.
        step = tile.drift(0, 1)[1]
        ahead = xp.where(xp.abs(step) > variant.taps, xp.round(step), xp.copysign(2.0, step))
        self.to_later_row = xp.index(ahead) * tile.pixels.image.row_stride

    def _span(self, holds: Callable[[Value], Value]) -> Records:
        """The records from the first to the last of whose background something ``holds``."""
        xp, count = self.xp, self.row.stop
        first, stop = xp.variable(count), xp.variable(0)
        with self.row.each() as record:
            is_in = holds(record.border_share())
            first.value = xp.minimum(first.value, xp.where(is_in, record.number, count))
            stop.value = xp.where(is_in, record.number + 1, stop.value)
        return self.row._replace(first=first.value, stop=xp.maximum(first.value, stop.value))

    @contextmanager
    def _each_side(self, outer: Records, inner: Records) -> Iterator[Records]:
        """Loop over the records of ``outer`` before those of ``inner``, and those after them."""
        xp = self.xp
        with xp.loop(0, 2) as side:
            first = xp.where(side == 0, outer.first, inner.stop)
            stop = xp.where(side == 0, xp.minimum(inner.first, outer.stop), outer.stop)
            yield outer._replace(first=first, stop=stop)

    @contextmanager
    def each_row(self) -> Iterator[RowTaps]:
        """Loop over the tile's rows, whose taps are found a register at a time."""
        xp, tile, lanes, locator = self.xp, self.tile, self.lanes, self.locator
        dtype, count = self.variant.compute_dtype, self.variant.taps * lanes
        indices, weights = xp.stack(INT32, count), xp.stack(dtype, count)
        firsts, shares = xp.stack(INT32, lanes), xp.stack(dtype, lanes)
        self.kept.store(0, xp.constant(-1, INT64, self.variant.taps))
        with xp.loop(tile.top, tile.bottom, lanes) as top:
            first = locator.weigh(weights, tile.coordinates.exact(xp.index(0), top, down=True), 1)
            firsts.store(0, first)
            if self.variant.has_background:
                shares.store(0, locator.outside_share(weights, first, 1))
            write_pieces(indices, locator.indices(first, 1))
            with xp.loop(0, xp.minimum(tile.bottom - top, lanes)) as i:
                share = shares.load(i) if self.variant.has_background else xp.constant(0, dtype)
                yield RowTaps(top + i, xp.index(firsts.load(i)), indices + i, weights + i, share)

    @contextmanager
    def each_new_source_row(self, row: RowTaps) -> Iterator[tuple[Value, Value]]:
        """Loop over the source rows of ``row`` that are not kept, and the slot that each gets."""
        xp, taps = self.xp, self.variant.taps
        with xp.loop(0, taps) as tap:
            slot, index = row.first + tap & taps - 1, xp.index(row.indices.load(tap * self.lanes))
            with xp.when(self.kept.load(slot) != index):
                self.kept.store(slot, index)
                yield index, slot

    def fill_beside(self, row: RowTaps, store: Store) -> None:
        """Give the border value to those records of a row that show none of the image."""
        xp, shown, left, lanes = self.xp, self.shown, self.tile.left, self.lanes
        if self.variant.has_background:
            stop = xp.where(row.background == 1, shown.first, shown.stop)
            with xp.when(stop - shown.first < self.row.stop):
                with self._each_side(self.row, shown._replace(stop=stop)) as side:
                    first, last = (left + number * lanes for number in (side.first, side.stop))
                    store.fill(first, row.y, last, row.y + 1)


class AxisAlignedTile(AlignedRows):
    def __init__(self, tile: OutputTile) -> None:
        super().__init__(tile)
        has_lookup = Lookup.suits(self.xp, self.variant, tile.variant.store)
        self.lookup = Lookup(self.shown, tile.pixels.image, self.access) if has_lookup else None

    def _fetcher(self, origin: Pointer, index: Value) -> Fetcher:
        """The fetcher of one source row. A later row is prefetched."""
        image = self.tile.pixels.image
        row = origin + index * image.row_stride
        self.tile.prefetch_source(self.shown, row + self.to_later_row)
        return Fetcher(self.xp, self.variant, image, row)

    def _blend_across(self, fetcher: Fetcher, start: Value) -> None:
        xp, variant, lookup = self.xp, self.variant, self.lookup
        if lookup:
            with xp.when(lookup.fits), self.shown.each() as record, xp.contracting():
                write_pieces(record.blended + start, lookup.across(record, fetcher.origin))
        with xp.when(~lookup.fits) if lookup else nullcontext():
            fetcher.fetch(self.shown, self.access)
            with self.shown.each() as record, xp.contracting():
                write_pieces(record.blended + start, blend.across_run(xp, variant, record, 0))

    def _blend(self, row: RowTaps, origin: Pointer, store: Store) -> None:
        xp, variant, lanes, taps = self.xp, self.variant, self.lanes, self.variant.taps
        with self.each_new_source_row(row) as (index, slot):
            self._blend_across(self._fetcher(origin, index), slot * variant.bundle * lanes)
        weights = [row.weights.load(tap * lanes) for tap in range(taps)]
        starts = [(row.first + tap & taps - 1) * variant.bundle * lanes for tap in range(taps)]

        def gathered(record: Record) -> list[Value]:
            rows = [load_vectors(record.blended + start, variant.bundle) for start in starts]
            return blend.weighted(xp, variant, weights, rows)

        shown, clean = self.shown._replace(y=row.y), self.clean
        is_clean = (row.background == 0) & (clean.stop - clean.first == shown.stop - shown.first)
        self.tile.finish(shown, store, gathered, ~is_clean, partial(self._background, row))

    def _background(self, row: RowTaps, record: Record) -> Value:
        return joint_share(self.xp, record.border_share(), row.background)

    def _copy(self, row: RowTaps, origin: Pointer, store: Store) -> None:
        xp, lookup, clean = self.xp, self.lookup, self.clean._replace(y=row.y)
        fetcher = self._fetcher(origin, xp.index(row.indices.load()))
        if lookup:
            with xp.when(lookup.fits):
                lookup.copy(clean, fetcher.origin, store)
        with xp.when(~lookup.fits) if lookup else nullcontext():
            fetcher.copy(clean, self.access, store, False)
        if self.variant.has_background:
            with self._each_side(self.shown._replace(y=row.y), clean) as side:
                fetcher.copy(side, xp.index(Access.EXACT), store, True)

    def write(self, row: RowTaps, origin: Pointer, store: Store) -> None:
        self.tile.prefetch_output(self.shown._replace(y=row.y + 1), store)
        self.fill_beside(row, store)
        with self.xp.when(row.background != 1):
            (self._copy if self.variant.copies else self._blend)(row, origin, store)


@program(SampleParams[int], quick=True)
def axis_aligned(xp: Lanes, call: Call, p: SampleParams[Value], variant: SampleVariant) -> None:
    with call.tasks() as task, (tile := OutputTile(xp, call, p, variant, task)).fast_path():
        aligned = AxisAlignedTile(tile)
        with tile.each_pass() as (origin, store), aligned.each_row() as row:
            aligned.write(row, origin, store)
