"""The second stage: reading each pixel's taps.

Ordinary loads and stores into scratch beat gather instructions, and every target has them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.sample.gather.records import Access, Record, Records
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.sample.pixels import Image
from megarray.cpu.sample.store import Store
from megarray.formulas import interpolation

UNROLLED_LOADS = 16

Runs = Callable[[Value], Sequence[Pointer]]  # It gives where each run of one lane is.


class Fetcher:
    """Reads one pass's channels of ``image``, whose first pixel is at ``origin``."""

    def __init__(self, xp: Lanes, variant: GatherVariant, image: Image, origin: Pointer) -> None:
        self.xp, self.variant, self.image, self.origin = xp, variant, image, origin
        self.lanes = variant.lanes
        self.row_starts = range(0, variant.fetched_rows * self.lanes, self.lanes)
        self.rows = [origin + image.row_stride * row for row in range(variant.taps)]

    def _interior(self, record: Record, lane: Value) -> list[Pointer]:
        offset = record.offsets.load(lane)
        return [row + offset for row in self.rows]

    def _mapped(self, record: Record, lane: Value) -> list[Pointer]:
        return [self.origin + (record.offsets + at).load(lane) for at in self.row_starts]

    def _slots(self, slots: Pointer, lane: Value) -> list[Pointer]:
        size = self.variant.slot_bytes
        return [slots.view(self.xp.uint8) + at * size + lane * size for at in self.row_starts]

    def _each_lane(self, count: Value | int, together: int) -> Iterator[Value]:
        """Loop over ``count`` lanes, with so many unrolled ``together``."""
        together = min(max(together, 1), self.lanes)
        with self.xp.loop(0, count, together) as first:
            yield from (first + i for i in range(together))

    def _copy_runs(self, slots: Pointer, runs: Runs, nbytes: int, loads: int) -> None:
        for lane in self._each_lane(self.lanes, loads // self.variant.fetched_rows):
            for slot, run in zip(self._slots(slots, lane), runs(lane), strict=True):
                slot.copy_from(run, nbytes)

    def _copy_taps(self, record: Record, runs: Pointer) -> None:
        xp, lanes, taps, size = self.xp, self.lanes, self.variant.taps, self.variant.pixel_bytes
        with xp.loop(0, lanes) as lane:
            pixels = (xp.index(record.columns.load(tap * lanes + lane)) for tap in range(taps))
            columns = [self.origin + pixel * self.image.pixel_stride for pixel in pixels]
            with xp.loop(lane, self.variant.fetched_rows * lanes, lanes) as run:
                offset = record.offsets.load(run)
                slot = runs.view(xp.uint8) + run * self.variant.slot_bytes
                for tap, column in enumerate(columns):
                    (slot + tap * size).copy_from(column + offset, size)

    def _blend_columns(self, record: Record, runs: Runs) -> None:
        xp, variant, length = self.xp, self.variant, self.variant.padded_elements
        for lane in self._each_lane(self.lanes, 8 // variant.taps):
            weights = [xp.splat(record.y_weights.load(lane + at), length) for at in self.row_starts]
            stored = (run.view(variant.dtype).load(0, length) for run in runs(lane))
            values = (xp.astype(run, variant.compute_dtype) for run in stored)
            with xp.contracting():
                total = interpolation.blend(xp, weights, values, finite=not variant.careful)
            record.sums.store(lane * length, total)

    def fetch(self, records: Records, access: Value) -> None:
        """Fill the records' ``runs`` or ``sums``."""
        xp, variant, ways = self.xp, self.variant, {Access.PADDED: self._mapped}
        if not (variant.careful or variant.axis_aligned):
            ways[Access.INTERIOR] = self._interior
        for way, find in ways.items():
            with xp.when(access == way), records.each() as record:
                runs = partial(find, record)
                if variant.columns_first:
                    self._blend_columns(record, runs)
                else:
                    self._copy_runs(record.runs, runs, variant.padded_bytes, UNROLLED_LOADS)
        is_slow = (access == Access.EXACT) | (access == Access.SCATTERED)
        with xp.when(is_slow), records.each() as record:
            slots = records.scratch if variant.columns_first else record.runs
            if variant.padded_bytes > variant.run_bytes:
                with xp.when(access == Access.EXACT):
                    self._copy_runs(slots, partial(self._mapped, record), variant.run_bytes, 1)
            if variant.taps > 1:
                with xp.when(access == Access.SCATTERED):
                    self._copy_taps(record, slots)
            if variant.columns_first:
                self._blend_columns(record, partial(self._slots, slots))

    def copy(self, records: Records, access: Value, store: Store, has_background: bool) -> None:
        """Copy each record's pixels to the result, in place of blending and storing them."""
        xp, variant, lanes, size = self.xp, self.variant, self.lanes, self.variant.pixel_bytes
        step, narrow = store.step * variant.dtype.itemsize, store.variant.narrow
        stop = xp.variable(records.stop)
        if not narrow and not variant.careful:
            with xp.when(access <= (Access.INTERIOR if has_background else Access.PADDED)):
                stop.value = 0
                with records.each() as record:
                    place = store.place(record.pixel).view(xp.uint8)
                    for lane in range(lanes):
                        # The next pixel overwrites what a padded store spills.
                        spills = store.variant.writes != "parts" and lane < lanes - 1
                        nbytes = variant.padded_bytes if spills else size
                        pixel = self.origin + record.offsets.load(lane)
                        (place + step * lane).copy_from(pixel, nbytes)
        with records._replace(stop=stop.value).each() as record:
            place = store.place(record.pixel).view(xp.uint8)
            for at in self._each_lane(store.pixels, 1 if narrow else 4):
                offset = xp.index(record.offsets.load(at))
                if has_background:
                    is_blank = record.background.view(xp.int32).load(at) != 0
                    is_blank &= access != Access.INTERIOR
                    to_border = store.border_pixel.address - self.origin.address
                    offset = xp.where(is_blank, to_border, offset)
                (place + at * step).copy_from(self.origin + offset, size)
