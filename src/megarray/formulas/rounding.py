"""Rounding, saturation, and conversion to and from quantized levels."""

import math
from typing import Any

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, Array, DType, Namespace, cast
from megarray.plans.encoding import Encoding


def clamp(xp: Namespace, x: Array, low: Any, high: Any) -> Array:
    """``xp.clip`` without the device syncs of array-api-compat's. NaN stays NaN."""
    return xp.minimum(xp.maximum(x, low), high)


def before_truncation(xp: Namespace, x: Array, rounding: str, *, signed: bool = True) -> Array:
    """A float whose whole part is ``x`` rounded. Unless ``signed``, only where ``x >= 0``."""
    if rounding == "even":
        return xp.round(x)
    # Adding a full half would carry the largest value below 0.5 up to 1.
    half = 0.5 - (2.0**-25 if x.dtype == xp.float32 else 2.0**-54)
    return x + (xp.copysign(half, x) if signed else half)


def round_nearest(xp: Namespace, x: Array, rounding: str) -> Array:
    """The nearest whole float, with ties ``"away"`` from zero or to ``"even"``."""
    near = before_truncation(xp, x, rounding)
    return near if rounding == "even" else xp.trunc(near)


def encode(
    xp: Namespace,
    value: Array,
    encoding: Encoding,
    scale: Any = 1.0,
    zero_point: Any = 0.0,
    *,
    finite: bool = False,
) -> Array:
    """Store floats: ``saturate(round(value / scale) + zero_point)`` for an integer encoding.

    ``scale`` and ``zero_point`` have the type of ``value``, which must be float64 for encodings
    over 16 bits. NaN counts as 0; ``finite`` promises that there is none.
    """
    if encoding.dtype.kind == "f":
        return cast(xp, value, encoding.dtype)
    if not finite:
        value = xp.where(xp.isnan(value), 0.0, value)
    if encoding.scaled:
        value = round_nearest(xp, value / scale, encoding.rounding) + zero_point
    elif encoding.low == 0:  # the cast truncates, and negatives clamp to 0
        value = before_truncation(xp, value, encoding.rounding, signed=False)
    else:
        value = round_nearest(xp, value, encoding.rounding)
    high = float(encoding.high)
    high = math.nextafter(high, 0) if high > encoding.high else high  # 2^63 - 1 is no float
    return cast(xp, clamp(xp, value, float(encoding.low), high), encoding.dtype)


def decode(
    xp: Namespace, stored: Array, scale: Any, zero_point: Any, real: DType = FLOAT32
) -> Array:
    """The real value of quantized levels. ``scale`` and ``zero_point`` are of type ``real``."""
    return (cast(xp, stored, real) - zero_point) * scale


def rounded_quotient(xp: Namespace, total: Array, count: Any, rounding: str) -> Array:
    """``total / count`` rounded to the nearest integer, exactly, for integers with count > 0."""
    quotient = total // count
    twice_rest = 2 * (total - quotient * count)
    tie_goes_up = (quotient & 1) == 1 if rounding == "even" else total >= 0
    up = (twice_rest > count) | ((twice_rest == count) & tie_goes_up)
    return xp.where(up, quotient + 1, quotient)


def truncated_quotient(xp: Namespace, total: Array, count: Any) -> Array:
    """``total / count`` toward zero, exactly, for integers with count > 0."""
    quotient = total // count
    return xp.where((total < 0) & (quotient * count != total), quotient + 1, quotient)


def wrapped(xp: Namespace, value: Array, dtype: DType) -> Array:
    """The whole part of floats, modulo 2^bits of an integer ``dtype``. NaN and infinity give 0."""
    value = xp.trunc(cast(xp, value, FLOAT64))
    value = xp.where(xp.abs(value) < math.inf, value, 0.0)
    value = value - xp.floor(value * 2.0**-64 + 0.5) * 2.0**64
    return cast(xp, cast(xp, value, INT64), dtype)


def outside_int32(xp: Namespace, x: Array) -> Array:
    """Where int64 values do not fit in 32 bits."""
    return cast(xp, cast(xp, x, INT32), INT64) != x
