"""Integers that may pass 64 bits, held in arrays of machine numbers."""

from typing import Any, NamedTuple

from megarray.arrays import FLOAT64, INT64, UINT64, Array, DType, Namespace, cast
from megarray.formulas.rounding import outside, saturate

# Products of two digits leave room in a float64 for sums of 512.
DIGIT_BITS = 22
DIGIT_MASK = (1 << DIGIT_BITS) - 1
DIGITS = 7  # So many hold any sum of products of 64-bit integers.
DIGITS_IN_INT64 = 3


class Wide(NamedTuple):
    """An integer as its low 64 bits, and an estimate that tells how often those have wrapped.

    The estimate must be within 2^62, or have a small relative error. Sums and products of integers
    meet that when they are done twice, in int64 and in float64.
    """

    low: Array
    estimate: Array

    @staticmethod
    def of(xp: Namespace, x: Array) -> "Wide":
        return Wide(cast(xp, x, INT64), cast(xp, x, FLOAT64))

    @staticmethod
    def of_digits(xp: Namespace, stacked: Array) -> "Wide":
        """The number whose digits, lowest first, lie along the first axis."""
        digits, estimate = carried([stacked[i, ...] for i in range(DIGITS)]), 0.0
        for digit in reversed(digits):
            estimate = estimate * 2.0**DIGIT_BITS + cast(xp, digit, FLOAT64)
        return Wide(low_bits(digits), estimate)

    def plus(self, xp: Namespace, x: Array) -> "Wide":
        low, estimate = Wide.of(xp, x)
        return Wide(self.low + low, self.estimate + estimate)

    def relu(self, xp: Namespace) -> "Wide":
        negative = self.as_float(xp) < 0
        return Wide(xp.where(negative, 0, self.low), xp.where(negative, 0.0, self.estimate))

    def _wraps(self, xp: Namespace, low: Array) -> Array:
        """The multiples of 2^64 that ``low`` lacks."""
        wraps = xp.round((self.estimate - cast(xp, low, FLOAT64)) * 2.0**-64)
        return xp.where(xp.isnan(wraps), 0.0, wraps)  # An infinite product met a zero.

    def as_float(self, xp: Namespace) -> Array:
        """The value as float64."""
        return self._wraps(xp, self.low) * 2.0**64 + cast(xp, self.low, FLOAT64)

    def divided(self, xp: Namespace, count: Any) -> tuple[Array, Array]:
        """An even guess at the quotient, in its low 64 bits, and the small rest that it leaves.

        The guess errs toward zero, so the rest over ``count`` rounds as the whole quotient does.
        """
        real_count = count if isinstance(count, int) else cast(xp, count, FLOAT64)
        guess = cast(xp, self.as_float(xp) / real_count * (0.5 - 2.0**-49), INT64) * 2
        return guess, self.low - guess * count

    def outside(self, xp: Namespace, dtype: DType) -> Array:
        """Where the value does not fit an integer ``dtype``."""
        low = cast(xp, self.low, UINT64 if dtype == UINT64 else INT64)
        return (self._wraps(xp, low) != 0) | outside(xp, low, dtype)

    def saturate(self, xp: Namespace, dtype: DType) -> Array:
        """The nearest value of an integer ``dtype``."""
        limit = saturate(xp, self.as_float(xp) * 2.0**64, dtype)
        return xp.where(self.outside(xp, dtype), limit, cast(xp, self.low, dtype))


def split(x: Array, magnitude: int) -> list[Array]:
    """The digits of integers up to ``magnitude``, lowest first. The last carries the sign."""
    digits = []
    for _ in range(DIGIT_BITS, (magnitude - 1).bit_length(), DIGIT_BITS):
        digits.append(x & DIGIT_MASK)
        x = x >> DIGIT_BITS
    return [*digits, x]


def carried(digits: list[Array]) -> list[Array]:
    """The same number in ``DIGITS`` digits, all but the last from 0 to ``DIGIT_MASK``."""
    result, carry = [], 0
    for place in range(DIGITS):
        digit = digits[place] + carry if place < len(digits) else carry
        result.append(digit & DIGIT_MASK if place < DIGITS - 1 else digit)
        carry = digit >> DIGIT_BITS
    return result


def low_bits(digits: list[Array]) -> Array:
    """The low 64 bits of a number."""
    lowest, *higher = digits[:DIGITS_IN_INT64]
    return sum((digit << DIGIT_BITS * place for place, digit in enumerate(higher, 1)), lowest)
