"""Loading each lane's two runs of linear taps straight into registers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

from megarray.arrays import FLOAT32
from megarray.cpu.common.phases import UNIT, WORD
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import transposed_squares
from megarray.cpu.sample.gather.blend import element
from megarray.cpu.sample.gather.linear import blended, run_padding
from megarray.cpu.sample.gather.loads import LaneLoader, Places, offset_reader, words_of
from megarray.cpu.sample.gather.records import Access, Record, load_vectors
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.sample.pixels import Image


class LinearReader:
    """Reads and blends one pass's channels of ``image``, whose first pixel is at ``origin``."""

    def __init__(self, xp: Lanes, variant: GatherVariant, image: Image, origin: Pointer) -> None:
        self.xp, self.variant, self.image, self.origin = xp, variant, image, origin
        self._loader, self._padding = LaneLoader(xp), run_padding(variant)
        self._skips = 0, self._padding // variant.dtype.itemsize
        self._rows = origin, origin + (image.row_stride - self._padding)

    def read(self, access: Value, record: Record) -> list[Value]:
        xp = self.xp
        variables = [*map(xp.variable, (*self._rows, record.offsets))]
        with xp.when(access == Access.SCATTERED, likely=False):
            with xp.when(record.access.load() == Access.SCATTERED):
                for variable, start in zip(variables, self._staged(record), strict=True):
                    variable.value = start
        upper, lower, offsets = (variable.value for variable in variables)
        return self.blended(offsets, load_vectors(record.fractions, 2), (upper, lower))

    def _places(
        self, read: Callable[[int], Value], rows: Sequence[Pointer], lane: int
    ) -> list[Pointer]:
        offset = read(lane)
        return [row + offset for row in rows or self._rows]

    def blended(
        self, offsets: Pointer, fractions: Sequence[Value], starts: Sequence[Pointer] = ()
    ) -> list[Value]:
        """Each channel's blend of runs whose padding may be read. ``starts`` replace the image."""
        xp, variant, skips = self.xp, self.variant, self._skips
        if variant.slot_bytes > UNIT:
            pixels = [range(first, variant.lanes, 4) for first in range(4)]
            return [*transposed_squares(self.by_pixel(offsets, fractions, pixels, starts))][
                : variant.bundle
            ]
        rows = self._loader.load(
            partial(self._places, offset_reader(offsets), starts), variant.slot_bytes
        )
        if variant.fixed_point:
            return blended(xp, fractions, [*zip(*map(self._pairs, rows, skips), strict=True)])
        runs = zip(map(words_of, rows), skips, strict=True)
        firsts = [(run, skip + tap * variant.bundle) for run, skip in runs for tap in range(2)]
        channels = range(variant.bundle)
        taps = [[element(xp, variant, run, first + c) for run, first in firsts] for c in channels]
        return blended(xp, fractions, taps)

    def by_pixel(
        self,
        offsets: Pointer,
        fractions: Sequence[Value],
        pixels: Sequence[range],
        starts: Sequence[Pointer] = (),
    ) -> list[Value]:
        """A register for each range of ``pixels``, which have 3 or 4 floats and a unit each."""
        places, results = partial(self._places, offsets.load, starts), []
        for own in pixels:
            spread = [x[[pixel for pixel in own for _ in range(4)]] for x in fractions]
            results += blended(self.xp, spread, [[*self._unit_taps(places, own)]])
        return results

    def _unit_taps(self, places: Places, pixels: range) -> Iterator[Value]:
        count, lanes, half = self.variant.bundle, self.variant.lanes, len(pixels) // 2
        if not half:  # A run fills two registers. A tap's spare lane lies within the run.
            for place, skip in zip(places(pixels[0]), self._skips, strict=True):
                yield place.view(FLOAT32).load(skip, 4)
                right = place.view(FLOAT32).load(skip + 2 * count - 4, 4)
                yield right[[min(c + 4 - count, 3) for c in range(4)]]
            return
        halves = (self._loader.filled(places, own) for own in (pixels[:half], pixels[half:]))
        for low, high, skip in zip(*halves, self._skips, strict=True):
            for first in skip, skip + count:
                order = [i // 4 * 8 + first + min(i % 4, count - 1) for i in range(lanes)]
                yield low.shuffle(high, order).view(FLOAT32)

    def _pairs(self, runs: Sequence[Value], first: int) -> list[Value]:
        """Each channel's left and right byte, as the halves of a word."""
        xp, count, size = self.xp, self.variant.bundle, len(runs) * WORD.itemsize
        # Each word gets two channels of the left pixel, and then those of the right one.
        wanted = [
            (c // 2 * 4 + c % 2 + 2 * k, first + c + k * count)
            for c in range(count)
            for k in (0, 1)
        ]
        zero, total = xp.constant(0, xp.uint8, xp.target.vector_bytes), xp.target.vector_bytes
        order = [total] * total
        for start, (place, byte) in product(range(0, total, size), wanted):
            order[start + place] = start + byte
        words = words_of([opaque(run.view(xp.uint8).shuffle(zero, order)) for run in runs])
        halves = [word.view(xp.uint16) for word in words]
        return [
            halves[c // 2] >> 8
            if c % 2
            else halves[c // 2] & 255
            if c + 1 < count
            else halves[c // 2]
            for c in range(count)
        ]

    def _staged(self, record: Record) -> tuple[Pointer, Pointer, Pointer]:
        """Copy each tap by itself, and return the copy's upper and lower row and its offsets."""
        xp, variant, image = self.xp, self.variant, self.image
        size, lanes = variant.pixel_bytes, variant.lanes
        staging, offsets = (
            xp.stack(xp.uint8, 4 * size * lanes),
            xp.stack(variant.offset_dtype, lanes),
        )
        offsets.store(0, xp.arange(lanes, variant.offset_dtype) * (4 * size))
        with xp.loop(0, lanes) as lane:
            first = self.origin + record.offsets.load(lane)
            for tap in range(4):
                pixel = first + (tap // 2 * image.row_stride + tap % 2 * image.pixel_stride)
                (staging + (lane * 4 + tap) * size).copy_from(pixel, size)
        return staging, staging + (2 * size - self._padding), offsets
