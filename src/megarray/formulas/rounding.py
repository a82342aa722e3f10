"""Rounding, saturation, and conversion to and from quantized levels."""

import math
from typing import Any

import numpy as np

from megarray.arrays import FLOAT32, Array, DType, Namespace, cast, is_float, numpy_dtype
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
    over 16 bits. NaN counts as 0, or for ONNX Runtime as the lowest level; ``finite`` promises
    that there is none.
    """
    if is_float(encoding.dtype):
        return cast(xp, value, encoding.dtype)
    level = before_saturation(xp, value, encoding, scale, zero_point, finite=finite)
    return _truncated(xp, level, encoding)


def before_saturation(
    xp: Namespace, value: Array, encoding: Encoding, scale: Any, zero_point: Any, *, finite: bool
) -> Array:
    """A float whose whole part, saturated, is the integer that ``encode`` gives."""
    if not finite:
        nan = -math.inf if encoding.runtime == "onnxruntime" else 0.0
        value = xp.where(xp.isnan(value), nan, value)
    if encoding.scaled:
        return round_nearest(xp, value / scale, encoding.rounding) + zero_point
    if encoding.low == 0:  # The cast truncates, and negatives clamp to 0.
        return before_truncation(xp, value, encoding.rounding, signed=False)
    return round_nearest(xp, value, encoding.rounding)


def _truncated(xp: Namespace, value: Array, encoding: Encoding) -> Array:
    """The whole part of floats other than NaN, saturated."""
    high = float(encoding.high)
    high = math.nextafter(high, 0) if high > encoding.high else high  # 2^63 - 1 is no float
    stored = cast(xp, clamp(xp, value, float(encoding.low), high), encoding.dtype)
    gap = encoding.high - int(high)
    return xp.where(value > high, stored | gap, stored) if gap else stored


def saturate(xp: Namespace, x: Array, dtype: DType) -> Array:
    """Integers, or the whole part of float64, as the nearest of an integer ``dtype``. NaN is 0."""
    source, target = numpy_dtype(x.dtype), Encoding.of(dtype)
    if is_float(source):
        return _truncated(xp, xp.where(xp.isnan(x), 0.0, x), target)
    if source.kind != "b" and np.iinfo(source).min < target.low:
        x = xp.maximum(x, target.low)
    if source.kind != "b" and np.iinfo(source).max > target.high:
        x = xp.minimum(x, target.high)
    return cast(xp, x, dtype)


def outside(xp: Namespace, x: Array, dtype: DType) -> Array:
    """Where 64-bit integers do not fit a ``dtype`` that is narrower, or is their own."""
    return xp.astype(cast(xp, x, dtype), x.dtype) != x


def beyond_levels(xp: Namespace, value: Array, encoding: Encoding, scale: Any) -> Array:
    """Where ``encode`` would saturate, for a zero point of 0."""
    levels = round_nearest(xp, value / scale, encoding.rounding)
    return (levels < float(encoding.low)) | (levels > float(encoding.high))


def decode(
    xp: Namespace, stored: Array, scale: Any, zero_point: Any, compute_dtype: DType = FLOAT32
) -> Array:
    """The real value of levels. ``scale`` and ``zero_point`` are in ``compute_dtype``."""
    return (cast(xp, stored, compute_dtype) - zero_point) * scale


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
