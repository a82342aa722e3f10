"""From a finished sum of products to the stored element.

Quantized results have the same bits everywhere because these steps are done in this order,
each rounded on its own: kernels must not contract them into fused multiply-adds.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from megarray.arrays import Array, Namespace, cast
from megarray.formulas.activations import activate
from megarray.formulas.rounding import beyond_levels, clamp, decode, encode, outside, saturate
from megarray.formulas.runtimes import rescaled
from megarray.formulas.wide import Wide
from megarray.plans.activations import IDENTITY, RELU
from megarray.plans.products import Epilogue
from megarray.plans.qparams import QParams


class Scales(NamedTuple):
    """The numbers of an epilogue, as Python floats or values of its ``compute_dtype`` type."""

    product: Any = 1.0
    residual: Any = 1.0
    residual_zero: Any = 0.0
    out: Any = 1.0
    out_zero: Any = 0.0
    shift: Any = 0  # Only a runtime's result has these three: see ``QParams``.
    low: Any = 0
    high: Any = 0

    @staticmethod
    def of(qparams: QParams) -> "Scales":
        """A call's numbers. With per-channel weights ``product`` is a vector.

        So is ``out`` if the result is the default qint32, and then the two are equal.
        """
        residual = qparams.residual_scale, qparams.residual_zero_point
        out = qparams.out_scale, qparams.out_zero_point
        return Scales(qparams.scale, *residual, *out, qparams.shift, qparams.low, qparams.high)


def _plus(xp: Namespace, total: Array, addend: Array) -> Array:
    if isinstance(total, Wide):
        return total.plus(xp, addend)
    return total + xp.astype(addend, total.dtype)


def finish(
    xp: Namespace, epilogue: Epilogue, total: Array, bias: Array, residual: Array, scales: Scales
) -> Array:
    """Add bias and residual to ``total`` and activate. ``store`` takes it from there.

    An integer ``total`` must be wide enough for the integers that are added to it, or be ``Wide``.
    """
    compute_dtype, is_wide = epilogue.compute_dtype, isinstance(total, Wide)
    if is_wide or total.dtype in (xp.int32, xp.int64):
        integer_bias, integer_residual = epilogue.integer_addends
        if integer_bias and bias is not None:
            total, bias = _plus(xp, total, bias), None
        if integer_residual and residual is not None:
            total, residual = _plus(xp, total, residual), None
    if compute_dtype is None and is_wide:
        return total.relu(xp) if epilogue.activation == RELU else total
    if compute_dtype is None:
        return activate(xp, total, epilogue.activation)
    if epilogue.encoding.runtime:  # The value then counts steps, and its limits activate it.
        steps = rescaled(xp, total, compute_dtype, scales.product, scales.shift)
        return clamp(xp, steps, scales.low, scales.high)
    value = cast(xp, total.as_float(xp) if is_wide else total, compute_dtype)
    if epilogue.scaled:
        value = value * scales.product
    if bias is not None:
        value = value + cast(xp, bias, compute_dtype)
    if residual is not None and epilogue.scaled_residual:
        value = value + decode(xp, residual, scales.residual, scales.residual_zero, compute_dtype)
    elif residual is not None:
        value = value + cast(xp, residual, compute_dtype)
    return activate(xp, value, epilogue.activation)


def overflows(xp: Namespace, epilogue: Epilogue, value: Array, scales: Scales) -> Array:
    """Where ``store`` would saturate what ``finish`` gave, for an epilogue that ``must_fit``."""
    if isinstance(value, Wide):
        return value.outside(xp, epilogue.encoding.dtype)
    if epilogue.compute_dtype is None:
        return outside(xp, value, epilogue.encoding.dtype)
    return beyond_levels(xp, value, epilogue.encoding, scales.out)


def overflows_by_step(
    xp: Namespace, epilogue: Epilogue, total: Array, bias: Array, residual: Array, scales: Scales
) -> Iterator[tuple[int, Array]]:
    """``overflows`` after each step that there is, with the step's place in ``CAUSES``."""
    linear = epilogue._replace(activation=IDENTITY)
    steps = [(linear, None, None), (linear, bias, None), (linear, bias, residual)]
    present = [True, bias is not None, residual is not None, epilogue != linear]
    for cause, (own, own_bias, own_residual) in enumerate([*steps, (epilogue, bias, residual)]):
        if present[cause]:
            value = finish(xp, own, total, own_bias, own_residual, scales)
            yield cause, overflows(xp, own, value, scales)


def store(
    xp: Namespace, epilogue: Epilogue, value: Array, scales: Scales, *, finite: bool = False
) -> Array:
    """Convert what ``finish`` gave."""
    encoding = epilogue.encoding
    if encoding.runtime:
        return cast(xp, value + scales.out_zero, encoding.dtype)
    if epilogue.compute_dtype is not None:
        return encode(xp, value, encoding, scales.out, scales.out_zero, finite=finite)
    if isinstance(value, Wide):
        return value.saturate(xp, encoding.dtype)
    if epilogue.must_fit:
        return cast(xp, value, encoding.dtype)
    return saturate(xp, value, encoding.dtype)
