"""Linear interpolation with its taps in registers.

A border moves a pixel's 2 x 2 taps into the image and changes its fractions, so every pixel is
read and blended alike. Bytes are blended in fixed point.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product

from megarray.arrays import FLOAT32, INT32
from megarray.cpu.common.phases import UNIT, WORD, write_pieces
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import transposed_squares
from megarray.cpu.sample.coordinates import Bounds, Walk
from megarray.cpu.sample.gather.blend import element, high_product
from megarray.cpu.sample.gather.loads import LaneLoader, Places, offset_reader, words_of
from megarray.cpu.sample.gather.locate import Locator
from megarray.cpu.sample.gather.records import Access, Record, Records, load_vectors
from megarray.cpu.sample.gather.variant import FRACTION_BITS, WHOLE, GatherVariant
from megarray.cpu.sample.pixels import Image
from megarray.cpu.targets.dots import dot_pairs
from megarray.formulas import borders
from megarray.formulas.rounding import clamp
from megarray.sizes import ceil_div


def _padding(variant: GatherVariant) -> int:
    """The bytes that a load takes after a run of the upper row, and before one of the lower."""
    return variant.slot_bytes - variant.run_bytes


def run_margin(variant: GatherVariant) -> int:
    """How many pixels beside a run its padding can reach."""
    return ceil_div(_padding(variant), variant.pixel_bytes)


def _whole(fraction: Value) -> int:
    return WHOLE if fraction.dtype == INT32 else 1


def clamped(
    xp: Lanes, bases: Sequence[Value], fractions: Sequence[Value], sizes: Sequence[Value]
) -> tuple[list[Value], list[Value], Value]:
    """First taps within an image, their fractions, and the image's share of the result."""
    firsts, moved, shares, whole = [], [], [], _whole(fractions[0])
    for base, fraction, size in zip(bases, fractions, sizes, strict=True):
        firsts.append(clamp(xp, base, 0, xp.maximum(size - 2, 0)))
        position = fraction + xp.astype(clamp(xp, base - firsts[-1], -2, 2), fraction.dtype) * whole
        last = xp.astype(xp.minimum(size - 1, 1), fraction.dtype) * whole
        position_or_0 = xp.maximum(position, 0)
        moved.append(xp.where(position_or_0 < last, position_or_0, last))
        shares.append(xp.maximum(whole - xp.abs(position - moved[-1]), 0))
    return firsts, moved, xp.astype(shares[0] * shares[1], FLOAT32) * whole**-2


class LinearLocator(Locator):
    """Fills each record's offsets and fractions, and the image's share of its result."""

    def locate(self, records: Records, walk: Walk, bounds: Bounds = ()) -> Value:
        xp = self.xp
        if not bounds:
            return self._at_edge(records, walk)
        margin = run_margin(self.variant)
        inside = [
            (low >= spare) & (high < size - 1 - spare)
            for (low, high), size, spare in zip(bounds, self.lengths, (margin, 0), strict=True)
        ]
        access = xp.variable(Access.BLANK)
        with xp.branch(inside[0] & inside[1] & self.has_runs) as (interior, edge):
            with interior:
                access.value = Access.INTERIOR
                with records.each() as record:
                    self._write(record, *walk(record.x, record.y)[:2])
            with edge, xp.when(~self.is_background(bounds)):
                access.value = self._at_edge(records, walk)
        return access.value

    def _write(self, record: Record, firsts: Sequence[Value], fractions: Sequence[Value]) -> None:
        record.offsets.store(0, self.offset(firsts))
        write_pieces(record.fractions, fractions)

    def _at_edge(self, records: Records, walk: Walk) -> Value:
        xp, variant, margin = self.xp, self.variant, run_margin(self.variant)
        overruns = xp.variable(xp.constant(0, INT32, self.lanes) != 0)
        with records.each() as record:
            bases, fractions, _ = walk(record.x, record.y)
            if variant.border in borders.PERIODIC:
                firsts, fractions = map(
                    list, zip(*map(self._mirrored, bases, fractions, (0, 1)), strict=True)
                )
            else:
                firsts, fractions, share = clamped(xp, bases, fractions, self.sizes)
            self._write(record, firsts, fractions)
            if variant.has_background:
                record.background.store(0, share)
            if margin:
                overruns.value |= (firsts[0] < margin) | (firsts[0] > self.sizes[0] - (2 + margin))
        # In a dense image the padding lies in the other row of taps.
        is_safe = self.is_dense | ~xp.any(overruns.value)
        return xp.where(self.has_runs & is_safe, Access.PADDED, Access.SCATTERED)

    def _mirrored(self, base: Value, fraction: Value, axis: int) -> tuple[Value, Value]:
        """The first of two neighbours in the image that hold an axis's taps, and their fraction."""
        xp, (a, b) = self.xp, self.indices(base, axis)
        first = xp.minimum(xp.minimum(a, b), xp.maximum(self.sizes[axis] - 2, 0))
        rest = _whole(fraction) - fraction
        return first, xp.where(a > first, rest, 0) + xp.where(b > first, fraction, 0)


def _between(xp: Lanes, a: Value, b: Value, t: Value) -> Value:
    """This form is exact at both ends, and needs no second weight."""
    return xp.fma(t, b, xp.fma(-t, a, a))


def blended(xp: Lanes, fractions: Sequence[Value], taps: Sequence[Sequence[Value]]) -> list[Value]:
    """Each channel's blend of four floats, or in fixed point of two rows' pairs of 16 bits.

    A sum in fixed point has ``FRACTION_BITS``, and a half to round them.
    """
    x, y = fractions
    if x.dtype != INT32:
        return [
            _between(xp, _between(xp, a, b, x), _between(xp, c, d, x), y) for a, b, c, d in taps
        ]
    # Each word holds the weights of a left and a right tap. The four always sum to WHOLE.
    across, down = (x * 0xFFFF + WHOLE).view(xp.uint16), (y * 0x20002).view(xp.uint16)
    lower = high_product(xp, across + across, down)
    half = xp.constant(WHOLE // 2, INT32, x.size)
    return [dot_pairs(xp, dot_pairs(xp, half, a, across - lower), b, lower) for a, b in taps]


def storable(values: Sequence[Value]) -> Sequence[Value]:
    """Values as the store takes them. Sums in fixed point become the bytes of one word."""
    if values[0].dtype != INT32:
        return values
    levels = (x.view(WORD) >> FRACTION_BITS << 8 * c for c, x in enumerate(values))
    return [reduce(operator.or_, levels)]


class LinearReader:
    """Reads and blends one pass's channels of ``image``, whose first pixel is at ``origin``."""

    def __init__(self, xp: Lanes, variant: GatherVariant, image: Image, origin: Pointer) -> None:
        self.xp, self.variant, self.image, self.origin = xp, variant, image, origin
        self._loader, self._padding = LaneLoader(xp), _padding(variant)
        self._skips = 0, self._padding // variant.dtype.itemsize
        self._rows = origin, origin + (image.row_stride - self._padding)

    def read(self, access: Value, record: Record) -> list[Value]:
        xp = self.xp
        variables = [*map(xp.variable, (*self._rows, record.offsets))]
        with xp.when(access == Access.SCATTERED, likely=False):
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
