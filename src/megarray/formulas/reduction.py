"""The steps of a reduction: lift each element, combine them, and convert the total."""

from typing import Any, NamedTuple

from megarray.arrays import FLOAT64, INT64, Array, DType, Namespace, cast
from megarray.formulas.rounding import (
    clamp,
    decode,
    encode,
    rounded_quotient,
    saturate,
    truncated_quotient,
)
from megarray.formulas.wide import Wide
from megarray.plans.encoding import Encoding
from megarray.plans.reduce import ReducePlan
from megarray.quantized import QuantizedType, scale_and_zero


class Conversion(NamedTuple):
    """What shapes the code that turns a total into a result."""

    mode: str
    accumulator: DType
    quantized: bool  # the input is
    integers: bool  # the input is integers, quantized or not
    same_scale: bool  # input and result are quantized with one scale
    encoding: Encoding

    @staticmethod
    def of(plan: ReducePlan) -> "Conversion":
        qtype, out = plan.qtype, plan.out_type
        same = qtype is not None and isinstance(out, QuantizedType) and out.scale == qtype.scale
        kinds = qtype is not None, plan.dtype.kind != "f", same
        return Conversion(plan.mode, plan.accumulator, *kinds, Encoding.of(out))

    @property
    def keeps_units(self) -> bool:
        """Whether the result counts in the total's own units, so that no scale applies."""
        if self.encoding.scaled:
            return self.same_scale and self.mode not in ("sum_sqr", "product")
        return self.encoding.dtype.kind != "f"


class Numbers(NamedTuple):
    """The numbers of a reduction: counts and zero points are integers, scales float64."""

    elements: Any
    scale: Any = 1.0
    zero_point: Any = 0
    out_scale: Any = 1.0
    out_zero_point: Any = 0

    @staticmethod
    def of(plan: ReducePlan) -> "Numbers":
        return Numbers(plan.count, *scale_and_zero(plan.qtype), *scale_and_zero(plan.out_type))


def lift(xp: Namespace, x: Array, mode: str, wide: DType, scale: Any, zero_point: Any) -> Array:
    """What one element adds to a total of type ``wide``.

    ``scale`` and ``zero_point`` are None unless it is quantized. Sums stay in units of the scale.
    """
    if mode in ("min", "max"):
        return x
    if mode == "product" and scale is not None:
        return decode(xp, x, scale, zero_point, wide)
    x = cast(xp, x, wide)
    if zero_point is not None:
        x = x - zero_point
    return x * x if mode == "sum_sqr" else x


def combine(xp: Namespace, mode: str, a: Array, b: Array) -> Array:
    """The total of two totals. NaN wins in every mode."""
    if mode in ("min", "max"):
        return xp.minimum(a, b) if mode == "min" else xp.maximum(a, b)
    return a * b if mode == "product" else a + b


def _like(xp: Namespace, number: Any, other: Array) -> Any:
    return number if isinstance(number, int | float) else xp.astype(number, other.dtype)


def _quotient(xp: Namespace, how: Conversion, total: Array, count: Any) -> Array:
    """An integer mean: levels are rounded, and plain integers truncated."""
    if how.encoding.scaled:
        return rounded_quotient(xp, total, count, how.encoding.rounding)
    return truncated_quotient(xp, total, _like(xp, count, total))


def convert(xp: Namespace, how: Conversion, total: Array, numbers: Numbers) -> Array:
    """The stored result for a total of type ``how.accumulator``."""
    encoding = how.encoding
    if how.quantized and how.mode in ("min", "max"):
        total = cast(xp, total, INT64) - numbers.zero_point
    if how.keeps_units and how.accumulator.kind != "f":
        if how.mode == "mean":
            total = _quotient(xp, how, total, numbers.elements)
        if not encoding.scaled:
            return saturate(xp, total, encoding.dtype)
        zero = numbers.out_zero_point
        levels = clamp(xp, total, encoding.low - zero, encoding.high - zero) + zero
        return cast(xp, levels, encoding.dtype)
    value = cast(xp, total, FLOAT64)
    if how.mode == "mean":
        value = value / _like(xp, numbers.elements, value)
    if how.keeps_units:
        return saturate(xp, value, encoding.dtype)
    if how.integers and how.mode == "product":  # only a zero times an overflow gives NaN
        value = xp.where(xp.isnan(value), 0.0, value)
    if how.quantized and how.mode != "product":
        value = value * (numbers.scale * numbers.scale if how.mode == "sum_sqr" else numbers.scale)
    return encode(xp, value, encoding, numbers.out_scale, _like(xp, numbers.out_zero_point, value))


def convert_wide(xp: Namespace, plan: ReducePlan, total: Wide) -> Array:
    """The stored result of a plan that ``may_wrap``."""
    how, numbers, count = Conversion.of(plan), Numbers.of(plan), plan.count
    if not how.keeps_units:
        return convert(xp, how._replace(accumulator=FLOAT64), total.real(xp), numbers)
    if how.mode == "mean":
        guess, rest = total.divided(xp, count)
        exact = cast(xp, guess + _quotient(xp, how, rest, count), plan.accumulator)
    else:
        exact = total.saturate(xp, INT64 if how.encoding.scaled else plan.out_dtype)
    return convert(xp, how._replace(mode="sum", accumulator=INT64), exact, numbers)
