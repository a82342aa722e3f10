"""Fetching by byte permutation, where a register's lanes read from 128 bytes of one row."""

from megarray.arrays import INT32
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import deinterleave, folded
from megarray.cpu.targets.permutes import can_pick_bytes, picked_bytes
from megarray.cpu.warp import blend
from megarray.cpu.warp.records import SCATTERED, Block, Image, Record
from megarray.cpu.warp.store import Destination, packed, write
from megarray.cpu.warp.variant import Variant, channels_of
from megarray.formulas import interpolation
from megarray.sizes import ceil_div

WINDOW = 128  # bytes


class Windows:
    """Finds each record's windows. ``fit`` says whether they all hold what is needed.

    Small pixels take a lane each, and one window. Larger ones take a lane for each channel, so a
    record has as many registers as channels, each with its own window.
    """

    @staticmethod
    def exist(xp: Lanes, variant: Variant) -> bool:
        if variant.copies:
            suits = variant.pixel_bytes <= 4 and variant.writes != "parts" and not variant.narrow
        else:
            suits = variant.dtype.itemsize <= 4
        return suits and can_pick_bytes(xp.target)

    def __init__(self, block: Block, image: Image, reading: Value) -> None:
        xp, variant = block.xp, block.variant
        self.xp, self.variant, self.lanes = xp, variant, xp.lanes(INT32)
        self.registers = variant.bundle if variant.pixel_bytes > 4 else 1
        # A lane of a small pixel finds its whole run in the window. A channel's window moves on.
        needed = variant.run_bytes if self.registers == 1 else variant.dtype.itemsize
        moves = 0 if self.registers == 1 else variant.run_bytes - variant.pixel_bytes
        last_start = image.width * variant.pixel_bytes - WINDOW - moves
        usable = (image.pixel_stride == variant.pixel_bytes) & (last_start >= 0)
        fit = xp.variable(usable & (reading != SCATTERED))
        with block.each_record() as record:
            for register in range(self.registers):
                channels = channels_of(register, self.registers, self.lanes)
                offsets = self._spread(record.offsets.load(0, self.lanes), register)
                offsets += xp.constant(channels, offsets.dtype) * variant.dtype.itemsize
                start = xp.minimum(xp.index(folded(offsets, xp.minimum)), last_start)
                places = offsets - xp.astype(start, offsets.dtype)
                fit.value &= xp.all(places <= WINDOW - needed)
                record.windows.store(register, start)
                picks = xp.astype(places, INT32) * 0x01010101 + 0x03020100
                record.picks.store(register * self.lanes, picks)
        self.fit = fit.value

    def _spread(self, x: Value, register: int) -> Value:
        """From a lane for each pixel to the lanes of one register."""
        return x[[(register * self.lanes + i) // self.registers for i in range(self.lanes)]]

    def _words(self, record: Record, row: Pointer, register: int = 0, skipped: int = 0) -> Value:
        """Four bytes for each lane, ``skipped`` bytes after its own."""
        xp, window = self.xp, row + record.windows.load(register)
        picks = record.picks.load(register * self.lanes, self.lanes).view(xp.uint8)
        low, high = (window.load(at, WINDOW // 2) for at in (0, WINDOW // 2))
        return picked_bytes(low, high, picks + skipped).view(xp.uint32)

    def across(self, record: Record, row: Pointer) -> list[Value]:
        """Each channel's blend of a source row."""
        xp, variant, lanes = self.xp, self.variant, self.lanes
        if self.registers == 1:
            count = ceil_div(variant.run_bytes, 4)
            words = [self._words(record, row, skipped=4 * word) for word in range(count)]
            return blend.across_words(xp, variant, record, words)
        blended = []
        for register in range(self.registers):
            taps = range(variant.taps)
            words = [self._words(record, row + tap * variant.pixel_bytes, register) for tap in taps]
            values = [
                xp.astype(blend.element(xp, [w], 0, variant.dtype), variant.real) for w in words
            ]
            if variant.taps > 1:
                weights = [
                    self._spread(record.x_weights.load(tap * lanes, lanes), register)
                    for tap in taps
                ]
                values = [interpolation.blend(xp, weights, values, finite=True)]
            blended += values
        return blended if variant.stays_interleaved else deinterleave(blended)

    def copy(self, block: Block, row: Pointer, out: Destination) -> None:
        """Copy the nearest pixels of a source row to the output."""
        with block.each_record() as record:
            pixels = self._words(record, row).view(self.xp.uint8)
            write(
                out.place(record).view(self.xp.uint8), packed([pixels], self.variant.pixel_bytes, 4)
            )
