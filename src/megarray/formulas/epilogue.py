"""From a finished sum of products to the stored element.

Quantized results have the same bits everywhere because these steps are done in this order,
each rounded on its own: kernels must not contract them into fused multiply-adds.
"""

from typing import Any, NamedTuple

from megarray.arrays import INT64, Array, Namespace, cast
from megarray.formulas.rounding import clamp, decode, encode, outside_int32
from megarray.plans.products import Epilogue, ProductPlan
from megarray.quantized import scale_and_zero


class Scales(NamedTuple):
    """The numbers of an epilogue, as Python floats or values of its ``real`` type."""

    product: Any = 1.0
    residual: Any = 1.0
    residual_zero: Any = 0.0
    out: Any = 1.0
    out_zero: Any = 0.0

    @staticmethod
    def of(plan: ProductPlan) -> "Scales":
        """A plan's numbers. With per-channel weights ``product`` is a tuple.

        So is ``out`` if the result is the default qint32, and then the two are equal.
        """
        residual, out = scale_and_zero(plan.residual_type), scale_and_zero(plan.out_type)
        return Scales(plan.scale, *residual, out[0], 0 if isinstance(out[1], tuple) else out[1])


def activate(xp: Namespace, value: Array, activation: str) -> Array:
    """Apply a nonlinearity. NaN stays NaN."""
    if activation == "relu":
        return xp.maximum(value, 0)
    if activation == "sigmoid":
        return 1 / (1 + xp.exp(-value))
    if activation == "h_swish":
        return value * clamp(xp, value + 3, 0, 6) / 6
    return value


def finish(
    xp: Namespace, epilogue: Epilogue, total: Array, bias: Array, residual: Array, scales: Scales
) -> Array:
    """Add bias and residual to ``total`` and activate. ``store`` takes it from there.

    An integer ``total`` must be wide enough for the integers that are added to it.
    """
    real = epilogue.real
    exact = total.dtype in (xp.int32, xp.int64)
    if epilogue.bias is not None and exact and epilogue.bias.kind != "f":
        total, bias = total + xp.astype(bias, total.dtype), None
    if real is None:
        if residual is not None:
            total = total + xp.astype(residual, total.dtype)
        return activate(xp, total, epilogue.activation)
    value = cast(xp, total, real)
    if epilogue.scaled:
        value = value * scales.product
    if bias is not None:
        value = value + cast(xp, bias, real)
    if epilogue.scaled_residual:
        value = value + decode(xp, residual, scales.residual, scales.residual_zero, real)
    elif residual is not None:
        value = value + cast(xp, residual, real)
    return activate(xp, value, epilogue.activation)


def overflows(xp: Namespace, epilogue: Epilogue, value: Array, scales: Scales) -> Array:
    """Where what ``finish`` gave does not fit in 32 bits, for ``overflow == "raise"``."""
    if epilogue.real is None:
        return outside_int32(xp, value)
    levels = value / scales.out
    return (levels <= epilogue.encoding.low - 0.5) | (levels >= epilogue.encoding.high + 0.5)


def store(
    xp: Namespace, epilogue: Epilogue, value: Array, scales: Scales, *, finite: bool = False
) -> Array:
    """Convert what ``finish`` gave."""
    encoding = epilogue.encoding
    if epilogue.real is not None:
        return encode(xp, value, encoding, scales.out, scales.out_zero, finite=finite)
    if epilogue.overflow == "saturate":
        value = clamp(xp, cast(xp, value, INT64), encoding.low, encoding.high)
    return cast(xp, value, encoding.dtype)
