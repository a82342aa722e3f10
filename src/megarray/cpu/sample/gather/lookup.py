"""Fetching by a lookup in registers, where all lanes read from one short segment of a row."""

from megarray.arrays import INT32
from megarray.cpu.common.phases import compacted, write_pieces
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import deinterleave, folded
from megarray.cpu.sample.gather import blend
from megarray.cpu.sample.gather.records import Access, Record, Records, load_vectors
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.sample.pixels import Image
from megarray.cpu.sample.store import Store, StoreVariant
from megarray.cpu.targets.permutes import can_pick_bytes, picked_bytes

SEGMENT_BYTES = 128


class Lookup:
    """Finds each record's segments. ``fits`` says whether they all hold what is needed.

    Small pixels take a lane each, and one segment. Larger ones take a lane for each channel, so a
    record has as many registers as channels, each with its own segment.
    """

    @staticmethod
    def suits(xp: Lanes, variant: GatherVariant, store: StoreVariant) -> bool:
        is_copyable = variant.pixel_bytes <= 4 and store.writes != "parts" and not store.narrow
        suits = is_copyable if variant.copies else variant.dtype.itemsize <= 4
        return suits and can_pick_bytes(xp.target)

    def __init__(self, records: Records, image: Image, access: Value) -> None:
        xp, variant, lanes = records.xp, records.variant, records.variant.lanes
        self.xp, self.variant, self.lanes, size = xp, variant, lanes, variant.dtype.itemsize
        self.registers = variant.bundle if variant.pixel_bytes > 4 else 1
        # A lane of a small pixel finds its whole run in the segment. A channel's segment moves on.
        needed = variant.run_bytes if self.registers == 1 else size
        moves = 0 if self.registers == 1 else variant.run_bytes - variant.pixel_bytes
        last_start = image.width * variant.pixel_bytes - SEGMENT_BYTES - moves
        usable = (image.pixel_stride == variant.pixel_bytes) & (last_start >= 0)
        fits = xp.variable(usable & (access != Access.SCATTERED))
        with records.each() as record:
            for register in range(self.registers):
                channels = [(register * lanes + i) % self.registers for i in range(lanes)]
                offsets = self._spread(record.offsets.load(0, lanes), register)
                offsets += xp.constant(channels, offsets.dtype) * size
                start = xp.minimum(xp.index(folded(offsets, xp.minimum)), last_start)
                places = offsets - xp.astype(start, offsets.dtype)
                fits.value &= xp.all(places <= SEGMENT_BYTES - needed)
                record.segments.store(register, start)
                picks = xp.astype(places, INT32) * 0x01010101 + 0x03020100
                record.picks.store(register * lanes, picks)
        self.fits = fits.value

    def _spread(self, x: Value, register: int) -> Value:
        """The lanes of one register, from a lane for each pixel."""
        return x[[(register * self.lanes + i) // self.registers for i in range(self.lanes)]]

    def _words(self, record: Record, row: Pointer, register: int = 0, skipped: int = 0) -> Value:
        """Four bytes for each lane, ``skipped`` bytes after its own."""
        xp, segment = self.xp, row + record.segments.load(register)
        picks = record.picks.load(register * self.lanes, self.lanes).view(xp.uint8)
        low, high = (segment.load(at, SEGMENT_BYTES // 2) for at in (0, SEGMENT_BYTES // 2))
        return picked_bytes(low, high, picks + skipped).view(xp.uint32)

    def across(self, record: Record, row: Pointer) -> list[Value]:
        """Each channel's blend of a source row."""
        xp, variant = self.xp, self.variant
        if self.registers == 1:
            words = [self._words(record, row, 0, at) for at in range(0, variant.run_bytes, 4)]
            return blend.across_words(xp, variant, record, words)
        blended, rows = [], [row + tap * variant.pixel_bytes for tap in range(variant.taps)]
        for k in range(self.registers):
            taps = [[blend.element(xp, variant, [self._words(record, at, k)], 0)] for at in rows]
            weights = [self._spread(w, k) for w in load_vectors(record.x_weights, variant.taps)]
            blended += blend.weighted(xp, variant, weights, taps)
        return deinterleave(blended)

    def copy(self, records: Records, row: Pointer, store: Store) -> None:
        """Copy the nearest pixels of a source row to the result."""
        with records.each() as record:
            pixels = self._words(record, row).view(self.xp.uint8)
            pieces = compacted([pixels], self.variant.pixel_bytes, 4)
            write_pieces(store.place(record.pixel), pieces)
