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


def offset(zero_point: Any, trusted: Any = True) -> Any:
    """What to add to the quotient. Unless ``trusted``, a quotient of 0 falls on a tie."""
    return zero_point + (BASE + TIE_MARGIN / 2**FRACTION_BITS + 0.5 * trusted)


def levels(bits: Value) -> Value:
    """The levels of an estimate's bits. Beyond its range they are still on the right side."""
    return (bits >> FRACTION_BITS) - (int(np.float32(BASE).view(np.int32)) >> FRACTION_BITS)


def clearance(bits: Value) -> Value:
    """A number that is 0 within ``TIE_MARGIN`` of a tie, and positive elsewhere."""
    return bits & 2**FRACTION_BITS - 2 * TIE_MARGIN
