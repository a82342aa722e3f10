"""The steps of a reduction: lift each element, combine them, and convert the total."""

from typing import Any, NamedTuple

from megarray.arrays import FLOAT64, INT64, UINT64, Array, DType, Namespace, cast
from megarray.formulas.rounding import (
    clamp,
    decode,
    encode,
    rounded_quotient,
    truncated_quotient,
    wrapped,
)
from megarray.plans.encoding import Encoding
from megarray.plans.reduce import ReducePlan
from megarray.quantized import QuantizedType, scale_and_zero


class Conversion(NamedTuple):
    """What shapes the code that turns a total into a result."""

    mode: str
    accumulator: DType
    quantized: bool  # the input is
    same_scale: bool  # input and result are quantized with one scale
    encoding: Encoding

    @staticmethod
    def of(plan: ReducePlan) -> "Conversion":
        qtype, out = plan.qtype, plan.out_type
        same = qtype is not None and isinstance(out, QuantizedType) and out.scale == qtype.scale
        return Conversion(plan.mode, plan.accumulator, qtype is not None, same, Encoding.of(out))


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


def convert(xp: Namespace, how: Conversion, total: Array, numbers: Numbers) -> Array:
    """The stored result for a total of type ``how.accumulator``."""
    encoding, exact = how.encoding, how.accumulator.kind != "f"
    if how.quantized and how.mode in ("min", "max"):
        total = cast(xp, total, INT64) - numbers.zero_point
    if how.same_scale and how.mode not in ("sum_sqr", "product"):
        if how.mode == "mean":
            total = rounded_quotient(xp, total, numbers.elements, encoding.rounding)
        levels = clamp(xp, total + numbers.out_zero_point, encoding.low, encoding.high)
        return cast(xp, levels, encoding.dtype)
    plain_integer = encoding.dtype.kind != "f" and not encoding.scaled
    if plain_integer and exact:
        if how.mode == "mean":
            total = truncated_quotient(xp, total, _like(xp, numbers.elements, total))
        return cast(xp, total, encoding.dtype)
    value = cast(xp, total, FLOAT64)
    if how.mode == "mean":
        value = value / _like(xp, numbers.elements, value)
    if plain_integer:
        return wrapped(xp, value, encoding.dtype)
    if how.quantized and how.mode != "product":
        value = value * (numbers.scale * numbers.scale if how.mode == "sum_sqr" else numbers.scale)
    return encode(xp, value, encoding, numbers.out_scale, _like(xp, numbers.out_zero_point, value))


def convert_digits(xp: Namespace, plan: ReducePlan, high: Array, low: Array) -> Array:
    """The stored result of a plan that ``needs_wide_mean``.

    ``high`` is the sum of ``x >> 32`` in the input's type, ``low`` that of the rest as uint64.
    """
    high, low, n = high + cast(xp, low >> 32, plan.dtype), low & 0xFFFFFFFF, plan.count
    if plan.accumulator.kind == "f":
        total = xp.asarray(cast(xp, high, FLOAT64) * 2.0**32 + cast(xp, low, FLOAT64))
        return convert(xp, Conversion.of(plan), total, Numbers.of(plan))
    rest = (cast(xp, high % n, UINT64) << 32) + low  # long division
    floor = ((high // n) << 32) + cast(xp, rest // n, plan.dtype)
    return cast(xp, xp.where((floor < 0) & (rest % n != 0), floor + 1, floor), plan.out_dtype)
