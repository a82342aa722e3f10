"""The second stage: reading each pixel's taps.

Ordinary loads and stores into scratch beat gather instructions, and every target has them.
"""

from collections.abc import Callable, Sequence

import numpy as np

from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.warp.records import (
    EXACT,
    INTERIOR,
    PADDED,
    SCATTERED,
    Block,
    Image,
    Record,
)
from megarray.cpu.warp.store import Destination
from megarray.cpu.warp.variant import Variant
from megarray.formulas import interpolation

UNROLLED_LOADS = 16

# For one lane, where each of its rows of taps is.
Runs = Callable[[Value], Sequence[Pointer]]


class Fetcher:
    """Reads one pass's channels of ``image``, whose first pixel is at ``origin``."""

    def __init__(self, xp: Lanes, variant: Variant, image: Image, origin: Pointer) -> None:
        self.xp, self.variant, self.image, self.origin = xp, variant, image, origin
        self.lanes = xp.lanes(xp.float32)
        self.rows = [origin + image.row_stride * row for row in range(variant.taps)]

    def _interior(self, record: Record) -> Runs:
        def runs(lane: Value) -> list[Pointer]:
            offset = record.offsets.load(lane)
            return [row + offset for row in self.rows]

        return runs

    def _mapped(self, record: Record) -> Runs:
        rows = [record.offsets + row * self.lanes for row in range(self.variant.fetched_rows)]
        return lambda lane: [self.origin + offsets.load(lane) for offsets in rows]

    def _slots(self, runs: Pointer) -> Runs:
        size, runs = self.variant.slot_bytes, runs.view(self.xp.uint8)
        rows = [runs + row * self.lanes * size for row in range(self.variant.fetched_rows)]
        return lambda lane: [row + lane * size for row in rows]

    def _copy_runs(self, slots: Runs, runs: Runs, nbytes: int, loads: int) -> None:
        xp, together = self.xp, min(self.lanes, max(1, loads // self.variant.fetched_rows))
        with xp.loop(0, self.lanes, together) as first:
            for lane in (first + i for i in range(together)):
                for slot, run in zip(slots(lane), runs(lane), strict=True):
                    if nbytes < 3:  # a whole word can be read back sooner
                        small = run.view(np.dtype(f"u{nbytes}")).load()
                        slot.view(xp.uint32).store(0, xp.astype(small, xp.uint32))
                    else:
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
        xp, variant, lanes = self.xp, self.variant, self.lanes
        length = variant.padded_elements
        together = min(lanes, 8 // variant.taps)
        with xp.loop(0, lanes, together) as first, xp.contracting():
            for lane in (first + i for i in range(together)):
                weights = [
                    xp.splat(record.y_weights.load(lane + row * lanes), length)
                    for row in range(variant.taps)
                ]
                values = (
                    xp.astype(run.view(variant.dtype).load(0, length), variant.real)
                    for run in runs(lane)
                )
                total = interpolation.blend(xp, weights, values, finite=not variant.careful)
                record.sums.store(lane * length, total)

    def fetch(self, block: Block, reading: Value, spare: Pointer) -> None:
        """Fill a block's ``runs`` or ``sums``. ``spare`` has room for the runs of one record."""
        xp, variant = self.xp, self.variant
        ways = [(PADDED, self._mapped)] + [(INTERIOR, self._interior)] * (
            not (variant.careful or variant.upright)
        )
        for way, runs in ways:
            with xp.when(reading == way), block.each_record() as record:
                if variant.columns_first:
                    self._blend_columns(record, runs(record))
                else:
                    self._copy_runs(
                        self._slots(record.runs), runs(record), variant.padded_bytes, UNROLLED_LOADS
                    )
        with xp.when((reading == EXACT) | (reading == SCATTERED)), block.each_record() as record:
            staged = spare if variant.columns_first else record.runs
            if variant.padded_bytes > variant.run_bytes:
                with xp.when(reading == EXACT):
                    self._copy_runs(self._slots(staged), self._mapped(record), variant.run_bytes, 1)
            if variant.taps > 1:
                with xp.when(reading == SCATTERED):
                    self._copy_taps(record, staged)
            if variant.columns_first:
                self._blend_columns(record, self._slots(spare))

    def copy(self, block: Block, reading: Value, out: Destination, fill: Pointer | None) -> None:
        """All that follows locating when pixels are only copied. ``fill`` is the background."""
        xp, variant, lanes, size = self.xp, self.variant, self.lanes, self.variant.pixel_bytes
        dense = variant.writes != "parts"
        step = size if dense else out.step * variant.dtype.itemsize
        left = xp.variable(block.stop)
        if not variant.narrow and not variant.careful:
            with xp.when(reading <= (PADDED if fill is None else INTERIOR)):
                left.value = 0
                with block.each_record() as record:
                    place = out.place(record).view(xp.uint8)
                    for lane in range(lanes):
                        # The next pixel overwrites what a padded store spills.
                        nbytes = variant.padded_bytes if dense and lane < lanes - 1 else size
                        pixel = self.origin + record.offsets.load(lane)
                        (place + step * lane).copy_from(pixel, nbytes)
        with block._replace(stop=left.value).each_record() as record:
            place, together = out.place(record).view(xp.uint8), 1 if variant.narrow else 4
            with xp.loop(0, out.pixels, together) as first:
                for at in (first + i for i in range(together)):
                    offset = xp.index(record.offsets.load(at))
                    if fill is not None:
                        is_blank = record.background.view(xp.int32).load(at) != 0
                        is_blank &= reading != INTERIOR
                        offset = xp.where(is_blank, fill.address - self.origin.address, offset)
                    (place + at * step).copy_from(self.origin + offset, size)
