"""Estimating 8-bit levels with one multiply-add, and finding those too near a tie to trust.

``x * gain + offset`` is a float32 between 512 and 1024, whose bits hold the level in fixed point.
A quotient that has a level is below 256, so each rounding on the way to it, in the estimate or in
the exact steps, moves it by at most a quarter of the last place. There are at most five, and the
sum's own adds a half. So the error is at most 1.75 places, which is less than ``TIE_MARGIN``.
"""

from typing import Any

import numpy as np

from megarray.cpu.jit import Value

BASE, FRACTION_BITS, TIE_MARGIN = 768, 14, 2
_BASE_LEVEL = int(np.float32(BASE).view(np.int32)) >> FRACTION_BITS


def offset(zero_point: Any, trusted: Any = True, margin: int = TIE_MARGIN) -> Any:
    """What to add to the quotient. Unless ``trusted``, a quotient of 0 falls on a tie."""
    return zero_point + (BASE + margin / 2**FRACTION_BITS + 0.5 * trusted)


def levels(bits: Value) -> Value:
    """The levels of an estimate's bits. Beyond its range they are still on the right side."""
    return (bits >> FRACTION_BITS) - _BASE_LEVEL


def bits_of(level: Value) -> Value:
    """The bits of an estimate that is as far from a tie as one of this ``level`` can be."""
    return (level + _BASE_LEVEL << FRACTION_BITS) + 2 ** (FRACTION_BITS - 1)


def clearance(bits: Value, margin: Value | int = TIE_MARGIN) -> Value:
    """A number that is 0 within ``margin`` of a tie, a power of two, and positive elsewhere."""
    return bits & 2**FRACTION_BITS - 2 * margin
