"""The steps by which ONNX Runtime and LiteRT round to levels.

``plans.runtimes`` prepares their constants. Each is a Python number, or has the type of the value
that it meets. A *step count* is a level less its zero point.
"""

from collections.abc import Callable
from typing import Any

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, Array, DType, Namespace, cast
from megarray.formulas.rounding import clamp, round_nearest
from megarray.plans.add import AddFactors
from megarray.plans.encoding import Encoding
from megarray.plans.runtimes import ADD_HEADROOM, MULTIPLIER_BITS

HALF_BITS = 16


def _rounding_shift(xp: Namespace, x: Array, shift: Any) -> Array:
    """``x / 2**shift``, with ties away from zero."""
    unit = 1 << shift
    return xp.where(x < 0, x + ((unit - 1) >> 1), x + (unit >> 1)) >> shift


def _twice_rounded(xp: Namespace, x: Array, multiplier: Any, shift: Any) -> Array:
    """``x * multiplier / 2**31`` with ties up, then shifted. int64 must hold the product."""
    product = x * multiplier + (1 << MULTIPLIER_BITS - 1)
    return _rounding_shift(xp, product >> MULTIPLIER_BITS, shift)


def _twice_rounded_wide(xp: Namespace, x: Array, multiplier: Any, shift: Any) -> Array:
    """``_twice_rounded`` in two halves, for a multiplier that a left shift has joined."""
    low = (x & (1 << HALF_BITS) - 1) * multiplier + (1 << MULTIPLIER_BITS - 1)
    product = (x >> HALF_BITS) * multiplier + (low >> HALF_BITS)
    return _rounding_shift(xp, product >> MULTIPLIER_BITS - HALF_BITS, shift)


def rescaled(xp: Namespace, total: Array, arithmetic: DType, scale: Any, shift: Any) -> Array:
    """The step count for an exact sum, as ``arithmetic`` and not yet saturated.

    float32 is ONNX Runtime's. int64 is LiteRT's, but for its fully connected layers in float64.
    """
    if arithmetic == FLOAT32:
        return xp.round(cast(xp, total, FLOAT32) * scale)
    # LiteRT's sum wraps, and its quantizer's biases make it do so in real models.
    total = cast(xp, cast(xp, total, INT32), arithmetic)
    if arithmetic == INT64:
        return _twice_rounded_wide(xp, total, scale, shift)
    return round_nearest(xp, total * scale, "away")


def fused(xp: Namespace, level: Array, factor: Any, addend: Any) -> Array:
    """``level * factor + addend`` in float32, rounded once, where there is no such instruction."""
    product = cast(xp, level, FLOAT64) * _wide(xp, factor)
    addend = _wide(xp, addend)
    total = product + addend
    taken = total - product
    error = (product - (total - taken)) + (addend - taken)
    # Rounding a second time can only go wrong where the first has landed halfway to ``other``.
    near = cast(xp, total, FLOAT32)
    gap = total - cast(xp, near, FLOAT64)
    other = cast(xp, total + gap, FLOAT32)
    return xp.where((cast(xp, other, FLOAT64) - total == gap) & (gap * error > 0), other, near)


def _wide(xp: Namespace, number: Any) -> Any:
    return number if isinstance(number, float) else cast(xp, number, FLOAT64)


def float_sum(
    xp: Namespace, a: Array, b: Array, factors: AddFactors, fma: Callable[..., Array] | None = None
) -> Array:
    """ONNX Runtime's sum as a level, not yet rounded. ``fma`` must be a true fused multiply-add."""
    total = factors.offset
    for level, factor in (b, factors.b_scale), (a, factors.a_scale):
        level = cast(xp, level, FLOAT32)
        total = fma(level, factor, total) if fma else fused(xp, level, factor, total)
    return total


def fixed_sum(xp: Namespace, a: Array, b: Array, factors: AddFactors) -> Array:
    """LiteRT's sum as a level in int64, not yet saturated."""
    a = (cast(xp, a, INT64) - factors.a_zero) * (1 << ADD_HEADROOM)
    b = (cast(xp, b, INT64) - factors.b_zero) * (1 << ADD_HEADROOM)
    a = _twice_rounded(xp, a, factors.a_scale, factors.a_shift)
    b = _twice_rounded(xp, b, factors.b_scale, factors.b_shift)
    return _twice_rounded(xp, a + b, factors.out_scale, factors.out_shift) + factors.offset


def added(xp: Namespace, a: Array, b: Array, encoding: Encoding, factors: AddFactors) -> Array:
    """The stored sum of two levels, as the encoding's runtime gives it."""
    if encoding.runtime == "litert":
        level = fixed_sum(xp, a, b, factors)
    else:
        level = xp.round(float_sum(xp, a, b, factors))
    return cast(xp, clamp(xp, level, factors.low, factors.high), encoding.dtype)


def window_mean(
    xp: Namespace, total: Array, count: Any, encoding: Encoding, scale: Any, zero_point: Any
) -> Array:
    """ONNX Runtime's stored mean, from the float32 sum of a window's real values, row by row."""
    level = xp.round(total / count / scale + zero_point)
    level = xp.where(level > float(encoding.low), level, float(encoding.low))
    return cast(xp, xp.minimum(level, float(encoding.high)), encoding.dtype)
