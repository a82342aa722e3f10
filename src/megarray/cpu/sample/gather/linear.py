"""Linear interpolation with its taps in registers.

A border moves a pixel's 2 x 2 taps into the image and changes its fractions, so every pixel is
read and blended alike. Bytes are blended in fixed point.
"""

import operator
from collections.abc import Sequence
from functools import reduce

from megarray.arrays import FLOAT32, INT32
from megarray.cpu.common.fixed_point import high_product
from megarray.cpu.common.phases import WORD, write_pieces
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.sample.coordinates import Bounds, Walk
from megarray.cpu.sample.gather.locate import Locator
from megarray.cpu.sample.gather.records import Access, Record, Records
from megarray.cpu.sample.gather.variant import FRACTION_BITS, WHOLE, GatherVariant
from megarray.cpu.targets.dots import dot_pairs
from megarray.formulas import borders
from megarray.formulas.rounding import clamp
from megarray.sizes import ceil_div


def run_padding(variant: GatherVariant) -> int:
    """The bytes that a load takes after a run of the upper row, and before one of the lower."""
    return variant.slot_bytes - variant.run_bytes


def run_margin(variant: GatherVariant) -> int:
    """How many pixels beside a run its padding can reach."""
    return ceil_div(run_padding(variant), variant.pixel_bytes)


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
        access = xp.variable(Access.PADDED)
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
            is_safe = self.has_runs
            if margin:  # In a dense image the padding lies in the other row of taps.
                overruns = (firsts[0] < margin) | (firsts[0] > self.sizes[0] - (2 + margin))
                is_safe &= self.is_dense | ~xp.any(overruns)
            record.access.store(0, own := xp.where(is_safe, Access.PADDED, Access.SCATTERED))
            access.value = xp.maximum(access.value, own)
        return access.value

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
