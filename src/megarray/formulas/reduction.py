"""The steps of a reduction: lift each element, combine them, and convert the total."""

import math
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, DType, Namespace, cast, is_float
from megarray.formulas.rounding import (
    clamp,
    decode,
    encode,
    rounded_quotient,
    saturate,
    truncated_quotient,
)
from megarray.formulas.runtimes import rescaled
from megarray.formulas.wide import Wide
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams
from megarray.plans.reduce import ReducePlan
from megarray.plans.runtimes import ARITHMETIC
from megarray.quantized import QScheme

SUMS, EXTREMES = ("sum", "sum_sqr", "mean"), ("min", "max")


class Conversion(NamedTuple):
    """What shapes the code that turns a total into a result."""

    mode: str
    accumulator: DType
    quantized: bool  # The input is quantized.
    integers: bool  # The input is integers, quantized or not.
    same_scale: bool  # The input and the result are quantized with one scale.
    encoding: Encoding

    @staticmethod
    def of(plan: ReducePlan) -> "Conversion":
        kinds = plan.scheme is not None, not is_float(plan.dtype), plan.same_scale
        return Conversion(plan.mode, plan.accumulator, *kinds, Encoding.of(plan.out_type))

    @property
    def keeps_units(self) -> bool:
        """Whether the result counts in the total's own units, so that no scale applies."""
        if self.encoding.scaled:
            return self.same_scale and self.mode not in ("sum_sqr", "product")
        return not is_float(self.encoding.dtype)


class ReduceScales(NamedTuple):
    """The scales, as float64, and the integer zero points of the input and the result.

    For a runtime's mean, ``scale`` and ``shift`` are its ``plans.runtimes.Factor``.
    """

    scale: Any
    zero_point: Any
    out_scale: Any
    out_zero_point: Any
    shift: Any = 0

    @staticmethod
    def of(plan: ReducePlan, qparams: QParams) -> "ReduceScales":
        """A plan that is one step of a call may have use for only some of the call's numbers."""
        if plan.runtime:
            scale, shift = plan.factor(qparams)
            return ReduceScales(scale, qparams.zero_point, 1.0, qparams.out_zero_point, shift)
        inp = (
            (1.0 if plan.unscaled else qparams.scale, qparams.zero_point)
            if plan.scheme
            else (1.0, 0)
        )
        scaled = isinstance(plan.out_type, QScheme)
        return ReduceScales(
            *inp, *((qparams.out_scale, qparams.out_zero_point) if scaled else (1.0, 0))
        )


def identity(mode: str, dtype: DType) -> float:
    """The total of no elements, in a float or integer ``dtype``."""
    if mode not in EXTREMES:
        return int(mode == "product")
    if is_float(dtype):
        return math.inf if mode == "min" else -math.inf
    return np.iinfo(dtype).max if mode == "min" else np.iinfo(dtype).min


def lift(xp: Namespace, x: Array, mode: str, wide: DType, scale: Any, zero_point: Any) -> Array:
    """What one element adds to a total of type ``wide``.

    ``scale`` and ``zero_point`` are None unless it is quantized. Sums stay in units of the scale.
    """
    if mode in EXTREMES:
        return x
    if mode == "product" and scale is not None:
        return decode(xp, x, scale, zero_point, wide)
    x = cast(xp, x, wide)
    if zero_point is not None:
        x = x - zero_point
    return x * x if mode == "sum_sqr" else x


def combine(xp: Namespace, mode: str, a: Array, b: Array) -> Array:
    """The total of two totals. NaN wins in every mode."""
    if mode in EXTREMES:
        return xp.minimum(a, b) if mode == "min" else xp.maximum(a, b)
    return a * b if mode == "product" else a + b


def _like(xp: Namespace, number: Any, other: Array) -> Any:
    return number if isinstance(number, int | float) else xp.astype(number, other.dtype)


def _quotient(xp: Namespace, conversion: Conversion, total: Array, count: Any) -> Array:
    """An integer mean: levels are rounded, and plain integers truncated."""
    if conversion.encoding.scaled:
        return rounded_quotient(xp, total, _like(xp, count, total), conversion.encoding.rounding)
    return truncated_quotient(xp, total, _like(xp, count, total))


def _runtime_mean(xp: Namespace, encoding: Encoding, total: Array, scales: ReduceScales) -> Array:
    arithmetic = ARITHMETIC[str(encoding.runtime)]
    like, numbers = cast(xp, total, arithmetic), (scales.scale, scales.shift, scales.out_zero_point)
    scale, shift, zero = (_like(xp, x, like) for x in numbers)
    level = rescaled(xp, total, arithmetic, scale, shift) + zero
    return cast(xp, clamp(xp, level, encoding.low, encoding.high), encoding.dtype)


def convert(
    xp: Namespace, conversion: Conversion, total: Array, count: Any, scales: ReduceScales
) -> Array:
    """The stored result for a total of ``count`` elements, in the conversion's accumulator."""
    encoding = conversion.encoding
    if encoding.runtime and conversion.mode == "mean":
        return _runtime_mean(xp, encoding, total, scales)
    if conversion.quantized and conversion.mode in EXTREMES:
        total = cast(xp, total, INT64) - scales.zero_point
    if conversion.keeps_units and not is_float(conversion.accumulator):
        if conversion.mode == "mean":
            total = _quotient(xp, conversion, total, count)
        if not encoding.scaled:
            return saturate(xp, total, encoding.dtype)
        zero = _like(xp, scales.out_zero_point, total)
        levels = clamp(xp, total, encoding.low - zero, encoding.high - zero) + zero
        return cast(xp, levels, encoding.dtype)
    value = cast(xp, total, FLOAT64)
    if conversion.mode == "mean":
        value = value / _like(xp, count, value)
    if conversion.keeps_units:
        return saturate(xp, value, encoding.dtype)
    if conversion.integers and conversion.mode == "product":  # Only 0 times an overflow is NaN.
        value = xp.where(xp.isnan(value), 0.0, value)
    if conversion.quantized and conversion.mode != "product":
        scale = scales.scale
        value = value * (scale * scale if conversion.mode == "sum_sqr" else scale)
    return encode(xp, value, encoding, scales.out_scale, _like(xp, scales.out_zero_point, value))


def convert_wide(xp: Namespace, plan: ReducePlan, total: Wide, scales: ReduceScales) -> Array:
    """The stored result of a plan that ``may_wrap``."""
    conversion, count = Conversion.of(plan), plan.count
    if not conversion.keeps_units:
        return convert(
            xp, conversion._replace(accumulator=FLOAT64), total.as_float(xp), count, scales
        )
    if conversion.mode == "mean":
        guess, rest = total.divided(xp, count)
        exact = cast(xp, guess + _quotient(xp, conversion, rest, count), plan.accumulator)
    else:
        exact = total.saturate(xp, INT64 if conversion.encoding.scaled else plan.out_dtype)
    return convert(xp, conversion._replace(mode="sum", accumulator=INT64), exact, count, scales)
