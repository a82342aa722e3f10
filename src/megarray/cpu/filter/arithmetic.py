"""The number types that a filter sums in. Each is named by the dtype of its sums.

- ``FIXED`` holds 8-bit pixels, less the middle of their range, with 8 bits of fraction. Its weights
  have 15, and each product is rounded. A register takes twice as many elements as in float32.
- ``PAIRS`` holds two neighbouring 8-bit pixels in each word, and sums exact products with pairs of
  16-bit weights. It suits a large kernel, in which so many roundings would add up.
- float32 and float64 are what they seem.
"""

from collections.abc import Sequence

import numpy as np

from megarray.arrays import FLOAT32, INT32, Array, DType, Namespace, cast
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import concatenate
from megarray.cpu.targets.dots import dot_pairs, rounded_high
from megarray.cpu.targets.packs import narrowed
from megarray.formulas.rounding import before_truncation, clamp, encode
from megarray.plans.encoding import Encoding

FIXED, PAIRS = np.dtype(np.int16), INT32
# A table of weights starts with these. In ``FIXED`` the gain is a shift, and the zero point is the
# whole part of the offset. The flags are not 0 where all weights of a pass are equal.
OFFSET, GAIN, SCALE, ZERO_POINT, IS_BOX_DOWN, IS_BOX_ACROSS, FIRST_WEIGHT = range(7)


def centre_of(source: DType, sums: DType) -> float:
    """The level that is staged as 0. With a half, ``FIXED`` has room to spare at both ends."""
    return (128 if source.kind == "u" else 0) - (0.5 if sums == FIXED else 0)


def staged(xp: Namespace, x: Array, sums: DType) -> Array:
    """Pixels in the form that sums read."""
    if x.dtype == sums:
        return x
    wide, is_unsigned = cast(xp, x, sums), x.dtype.kind == "u"
    if sums == FIXED:
        return wide << 8 ^ (0x80 - 0x8000 if is_unsigned else 0x80)
    return wide - 128 if sums == PAIRS and is_unsigned else wide


def unpacked(xp: Lanes, x: Value, *, as_levels: bool) -> list[Value]:
    """A register of 8-bit pixels as two of int16, which take turns at eight elements.

    They are in ``FIXED``, or else counted from the lowest level.
    """
    own = x.view(xp.uint8) if (x.dtype.kind == "u") == as_levels else x.view(xp.uint8) ^ 0x80
    rest = opaque(xp.constant(0 if as_levels else 0x80, xp.uint8, x.size))
    low, high = (own, rest) if as_levels else (rest, own)
    order = [i // 16 * 16 + i % 16 // 2 + i % 2 * x.size for i in range(x.size)]
    return [low.shuffle(high, [i + half for i in order]).view(FIXED) for half in (0, 8)]


def in_order(xp: Lanes, x: Value) -> Value:
    """Undo the order that ``unpacked`` gave the elements."""
    lanes = xp.lanes(FIXED)
    pair = [i // 16 * 8 + i % 8 + i // 8 % 2 * lanes for i in range(2 * lanes)]
    return x[[first + i for first in range(0, x.size, 2 * lanes) for i in pair]]


def weight_at(xp: Lanes, table: Pointer, index: Value | int, sums: DType) -> Value:
    """An entry in every lane. An int16 is stored twice, as a word is broadcast for free."""
    word = INT32 if sums == FIXED else sums
    return xp.splat(table.view(word).load(index), xp.lanes(word)).view(sums)


def is_set(table: Pointer, flag: int, sums: DType) -> Value:
    return table.view(INT32 if sums == FIXED else sums).load(flag) != 0


def added(xp: Lanes, total: Value | None, x: Value, weight: Value) -> Value:
    """``total + x * weight``."""
    if x.dtype == PAIRS:
        return dot_pairs(xp, xp.constant(0, INT32, x.size) if total is None else total, x, weight)
    if x.dtype == FIXED:
        product = rounded_high(xp, x, weight)
        return product if total is None else total + product
    return x * weight if total is None else xp.fma(x, weight, total)


class Ending:
    """From sums to the elements of the result. Sums begin at ``start``."""

    def __init__(
        self, xp: Lanes, table: Pointer, sums: DType, encoding: Encoding, bounded: bool
    ) -> None:
        """If ``bounded``, the result has plain levels, and no sum is NaN or beyond int32."""
        self._xp, self._sums, self._encoding, self._bounded = xp, sums, encoding, bounded
        real = FLOAT32 if sums == PAIRS else sums
        self._offset, self._gain, self._scale, self._zero_point = (
            weight_at(xp, table, i, real) for i in (OFFSET, GAIN, SCALE, ZERO_POINT)
        )
        self.start = xp.constant(0, sums, xp.lanes(sums)) if sums == PAIRS else self._offset

    def __call__(self, totals: Sequence[Value]) -> Value:
        xp, encoding = self._xp, self._encoding
        if self._sums == FIXED:
            return self._narrowed([(x >> self._gain) + self._zero_point for x in totals])
        if self._sums == PAIRS:
            totals = [xp.fma(xp.astype(x, FLOAT32), self._gain, self._offset) for x in totals]
        if not self._bounded:
            levels = self._scale, self._zero_point
            return concatenate([encode(xp, x, encoding, *levels) for x in totals])
        rounded = (before_truncation(xp, x, "away", signed=encoding.low < 0) for x in totals)
        return self._narrowed([xp.astype(x, INT32) for x in rounded])

    def _narrowed(self, levels: Sequence[Value]) -> Value:
        xp, encoding = self._xp, self._encoding
        if encoding.high < np.iinfo(encoding.dtype).max:  # Its levels have 4 bits.
            levels = [clamp(xp, x, encoding.low, encoding.high) for x in levels]
        return narrowed(xp, levels, encoding.dtype)
