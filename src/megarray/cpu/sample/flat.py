"""The axis-aligned kernel for linear results that keep their layout.

It treats a row of the tile as flat elements, so channels are never taken apart. Each source row is
blended across once and kept, and each row of the result is a blend of two kept rows.
"""

from collections.abc import Iterator, Sequence

from megarray.arrays import FLOAT32, INT64
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.phases import compacted, read_phases, write_pieces
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import interleave
from megarray.cpu.runtime import Call, program
from megarray.cpu.sample.axis_aligned import AlignedRows, RowTaps
from megarray.cpu.sample.gather import blend
from megarray.cpu.sample.gather.fetch import Fetcher
from megarray.cpu.sample.gather.locate import joint_share
from megarray.cpu.sample.gather.records import Access, Record, load_vectors, scratch_bytes
from megarray.cpu.sample.gather.segments import (
    HALF_WORD,
    PixelReader,
    SegmentReader,
    as_weights,
    lane_dtype,
    segment_sizes,
    weighted,
)
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.sample.store import Store
from megarray.cpu.sample.tile import OutputTile, SampleParams, SampleVariant
from megarray.formulas.rounding import clamp

ARRAYS = 12  # The scratch has so many rows of 32-bit elements after its records.
SPARE_ELEMENTS = 64  # A last register may pass the end of a row by so many.
LEVEL_BITS = 6  # Two blends leave so many bits after the point of a byte that was shifted by 8.
# The blends truncate, so the half that rounds gets one unit more. That keeps it within 0.04.
ROUNDING = (1 << LEVEL_BITS - 1) + 1


def _array_bytes(variant: GatherVariant, records: Int) -> Int:
    elements = records * variant.lanes * variant.bundle + SPARE_ELEMENTS
    return 4 * elements + CACHE_LINE - 1 & -CACHE_LINE


def flat_record_bytes(variant: GatherVariant) -> int:
    """What each row reads for a record: picks, two weights, two kept rows and two source rows."""
    each = 5 * lane_dtype(variant).itemsize + 2 * variant.dtype.itemsize
    return variant.lanes * variant.bundle * each


def flat_scratch_bytes(variant: GatherVariant, records: int) -> int:
    return scratch_bytes(variant, records) + ARRAYS * _array_bytes(variant, records)


class FlatTile(AlignedRows):
    """Its arrays have an entry for each element of the shown records."""

    def __init__(self, tile: OutputTile) -> None:
        super().__init__(tile)
        xp, variant, records, lane = (
            self.xp,
            self.variant,
            preload(tile.p.records),
            lane_dtype(self.variant),
        )
        start, size = (
            self.row.scratch + scratch_bytes(variant, records),
            _array_bytes(variant, records),
        )
        arrays = [start + k * size for k in range(ARRAYS)]
        self._weights = [x.view(lane) for x in arrays[:2]]
        self._blended, self._slot = arrays[2].view(lane), size // lane.itemsize
        self._shares, self._fills = (x.view(FLOAT32) for x in arrays[4:6])
        self._offsets, self._picks, self._starts = (
            arrays[6].view(variant.offset_dtype),
            arrays[8],
            arrays[9].view(INT64),
        )
        self._staged, self._added = arrays[10], arrays[11].view(lane)
        self.first_x = xp.minimum(tile.left + self.shown.first * self.lanes, tile.last_x)
        self.count = self._element(xp.minimum(tile.left + self.shown.stop * self.lanes, tile.right))
        self.count = xp.where(self.shown.first < self.shown.stop, self.count, 0)
        self._spread_records()
        self._readers: list[SegmentReader | PixelReader] = [
            SegmentReader(xp, variant, own, self._picks, self._starts)
            for own in segment_sizes(xp.target, variant)
        ]
        if PixelReader.suits(variant):
            reverses = tile.variant.pixels.reverses
            self._readers.append(PixelReader(xp, variant, self._offsets, reverses))
        self._choice = self._chosen_reader()

    def _element(self, x: Value) -> Value:
        return (x - self.first_x) * self.variant.bundle

    def _spread(self, x: Value) -> list[Value]:
        """A lane for each element, from a lane for each pixel."""
        lanes, count = self.lanes, self.variant.bundle
        return [x[[(k * lanes + i) // count for i in range(lanes)]] for k in range(count)]

    def _spread_records(self) -> None:
        xp, variant, lanes = self.xp, self.variant, self.lanes
        places = self.tile.pixels.channels(range(0, variant.pixel_bytes, variant.dtype.itemsize))
        within = [*places] * lanes
        with self.shown.each() as record:
            at = self._element(record.x)
            for k, offsets in enumerate(self._spread(record.offsets.load(0, lanes))):
                offsets += xp.constant(within[k * lanes :][:lanes], offsets.dtype)
                self._offsets.store(at + k * lanes, offsets)
            for array, weights in zip(
                self._weights, load_vectors(record.x_weights, 2), strict=True
            ):
                write_pieces(
                    array + at, [as_weights(xp, variant, x) for x in self._spread(weights)]
                )
            if variant.has_background:
                write_pieces(self._shares + at, self._spread(record.border_share()))
        with xp.when(self.count > 0):
            last = xp.minimum(*(self._offsets.load(self.count - k) for k in (1, variant.bundle)))
            self._offsets.store(self.count, xp.splat(last, SPARE_ELEMENTS))
            for array in self._weights:
                array.store(self.count, xp.constant(0, array.dtype, SPARE_ELEMENTS))

    def _chosen_reader(self) -> Value:
        """The number of the quickest reader that has found all its segments, or -1."""
        xp, image, choice = self.xp, self.tile.pixels.image, self.xp.variable(-1)
        step, row_bytes = self.tile.drift(1, 0)[0], image.width * self.variant.pixel_bytes
        with xp.when(self.locator.has_runs & (self.access != Access.SCATTERED)):
            for number, reader in enumerate(self._readers):
                with xp.when((choice.value < 0) & reader.may_fit(step, row_bytes)):
                    fits = reader.locate(self._offsets, self.count, row_bytes)
                    choice.value = xp.where(fits, number, -1)
        return choice.value

    def blend_across(self, row: Pointer, slot: Value) -> None:
        xp, blended = self.xp, self._blended + slot * self._slot
        row, later = opaque(row), opaque(row + self.to_later_row)
        for number, reader in enumerate(self._readers):
            with xp.when(self._choice == number), xp.loop(0, self.count, reader.step) as at:
                for line in range(reader.lines):
                    (later + line * CACHE_LINE).prefetch(reader.start(at))
                weights = [array.load(at, reader.lanes) for array in self._weights]
                blended.store(at, weighted(xp, weights, reader.taps(row, at)))
        with xp.when(self._choice < 0):
            self.tile.prefetch_source(self.shown, later)
            Fetcher(xp, self.variant, self.tile.pixels.image, row).fetch(self.shown, self.access)
            with self.shown.each() as record:
                at = self._element(record.x)
                for taps in zip(*self._fetched_taps(record), strict=True):
                    weights = [array.load(at, taps[0].size) for array in self._weights]
                    blended.store(at, weighted(xp, weights, taps))
                    at += taps[0].size

    def _fetched_taps(self, record: Record) -> Iterator[Sequence[Value]]:
        """The left and then the right taps in a record's runs, as a reader gives them."""
        xp, variant, count = self.xp, self.variant, self.variant.bundle
        words = blend.run_words(variant, record, 0)
        for first in 0, count:
            elements = self.tile.pixels.channels(range(first, first + count))
            if not variant.fixed_point:
                yield interleave([blend.element(xp, variant, words, i) for i in elements])
                continue
            high = [
                (words[i // 4] >> i % 4 * 8 & 255) << 8 + k % 2 * 16 for k, i in enumerate(elements)
            ]
            pairs = [high[k] | high[min(k + 1, count - 1)] for k in range(0, count, 2)]
            yield compacted([pair.view(HALF_WORD) for pair in pairs], count, 2)

    def spread_fills(self, store: Store) -> None:
        with self.shown.each() as record:
            write_pieces(self._fills + self._element(record.x), interleave(store.fills))

    def weigh_border(self, row: RowTaps) -> None:
        """Find what the border value adds to each element of ``row``."""
        xp, lanes = self.xp, self.lanes
        with xp.loop(0, self.count, lanes) as at:
            fill, across = self._fills.load(at, lanes), self._shares.load(at, lanes)
            share = joint_share(xp, across, xp.splat(row.background, lanes))
            if self.variant.fixed_point:
                # A share of 1 takes back the extra unit of the rounding, so that it gives the fill.
                levels = xp.floor(share * (fill * (1 << LEVEL_BITS) - 1)) + ROUNDING
                self._added.store(at, xp.astype(levels, HALF_WORD))
            else:
                self._added.store(at, xp.where(share != 0, share * fill, -0.0))

    def blend_down(self, row: RowTaps, store: Store) -> None:
        xp, variant, tile = self.xp, self.variant, self.tile
        lanes = xp.target.vector_bytes if variant.fixed_point else self.lanes
        weights = [
            xp.splat(as_weights(xp, variant, row.weights.load(k * self.lanes)), lanes)
            for k in range(2)
        ]
        rows = [opaque(self._blended + (row.first + k & 1) * self._slot) for k in range(2)]
        out = opaque(store.place(row.y * tile.width + self.first_x))
        later = opaque(out + tile.width * store.step)
        if not store.variant.is_flat:
            out = self._staged.view(out.dtype)

        def write(at: Value, count: Value | None = None) -> None:
            value = weighted(xp, weights, [own.load(at, lanes) for own in rows])
            added = self._added.load(at, lanes) if variant.has_background else None
            if variant.fixed_point:
                # The clamp changes nothing, but it lets LLVM pack with saturation.
                levels = (value + (ROUNDING if added is None else added)).view(
                    xp.int16
                ) >> LEVEL_BITS
                value = xp.astype(clamp(xp, levels, 0, 255), xp.uint8)
            else:
                tile.watch([value])
                value = store.encoded(value if added is None else value + added)
            out.store(at, value, count=count)

        with xp.loop(0, self.count - lanes, lanes) as at:
            later.prefetch(at, write=True)
            write(at)
        with xp.branch(self.count >= lanes, likely=True) as (wide, narrow):
            with wide:
                write(self.count - lanes)
            with narrow:
                write(xp.index(0), self.count)
        if not store.variant.is_flat:
            with self.shown._replace(y=row.y).each() as record:
                pixels = out + self._element(record.x)
                channels = read_phases(xp, pixels, variant.bundle, variant.bundle, self.lanes)
                store.write(record.pixel, [xp.astype(x, FLOAT32) for x in channels])


@program(SampleParams[int], quick=True)
def flat(xp: Lanes, call: Call, p: SampleParams[Value], variant: SampleVariant) -> None:
    with call.tasks() as task, (tile := OutputTile(xp, call, p, variant, task)).fast_path():
        rows = FlatTile(tile)
        with tile.each_pass() as (origin, store):
            if variant.gather.has_background:
                rows.spread_fills(store)
            weighed = xp.variable(xp.constant(-1, FLOAT32))  # Most rows have the same share, of 0.
            with rows.each_row() as row:
                rows.fill_beside(row, store)
                with xp.when(row.background != 1):
                    with rows.each_new_source_row(row) as (index, slot):
                        rows.blend_across(origin + index * tile.pixels.image.row_stride, slot)
                    if variant.gather.has_background:
                        with xp.when(row.background != weighed.value, likely=False):
                            rows.weigh_border(row)
                            weighed.value = row.background
                    rows.blend_down(row, store)
