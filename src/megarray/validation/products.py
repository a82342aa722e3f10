"""The type rules that ``matmul`` and ``conv2d`` share."""

import math
from numbers import Real
from typing import Any

import numpy as np

from megarray.arrays import FLOAT64, INT32, INT64, DType, is_float, kind_of, promoted
from megarray.plans.activations import ACTIVATIONS, IDENTITY, PARAMETERS, Activation
from megarray.plans.base import Requested, Spec
from megarray.plans.encoding import Encoding, compute_dtype_of, magnitude_of
from megarray.plans.products import Epilogue, GemmOperand
from megarray.quantized import ElementType, QScheme, storage_dtype
from megarray.validation import checks, runtimes

COMPUTE_MODES = ("default", "float32")


def activation_of(op: str, mode: Any) -> Activation:
    """The record for a ``nonlinear_mode``: a name, or a name and its parameters."""
    name, *numbers = mode if isinstance(mode, tuple) and mode else (mode,)
    name = name.lower() if isinstance(name, str) else None
    if name in ACTIVATIONS and not numbers:
        return ACTIVATIONS[name]
    are_numbers = all(isinstance(x, Real) for x in numbers)
    if name not in PARAMETERS or len(numbers) != len(PARAMETERS[name]) or not are_numbers:
        forms = [f"({key!r}, {', '.join(names)})" for key, names in PARAMETERS.items()]
        raise ValueError(
            f"{op}: nonlinear_mode must be one of {', '.join([*map(repr, ACTIVATIONS), *forms])}; "
            f"got {mode!r}"
        )
    if name == "clip" and not numbers[0] <= numbers[1]:
        raise ValueError(f"{op}: nonlinear_mode must have low <= high, got {mode!r}")
    if name == "leaky_relu" and not abs(numbers[0]) < math.inf:
        raise ValueError(f"{op}: nonlinear_mode must have a finite slope, got {mode!r}")
    return Activation(name, parameters=tuple(map(float, numbers)))


@np.errstate(over="ignore", under="ignore")
def rounded(activation: Activation, dtype: DType | None) -> Activation:
    """``activation`` with parameters that ``dtype`` holds, so that all paths see the same."""
    return activation._replace(parameters=tuple(np.array(activation.parameters, dtype).tolist()))


def check_factors(op: str, names: tuple[str, str], left: Spec, right: Spec) -> None:
    for name, spec in zip(names, (left, right), strict=True):
        checks.numeric(op, name, spec)
        if spec.scheme is not None and spec.scheme.name == "qint32":
            raise TypeError(f"{op}: {name} must be quantized to 8 or 4 bits, got {spec.scheme}")
    if (left.scheme is None) != (right.scheme is None):
        raise TypeError(
            f"{op}: {names[0]} is {left.element} and {names[1]} is {right.element}; "
            f"quantize() both or neither"
        )
    checks.per_tensor(op, names[0], left)


def _sum_type(left: Spec, right: Spec, channel_axis: int, channels: int) -> ElementType:
    """The type that holds the sums as they are."""
    if right.scheme is not None:
        by_channel = right.scheme.axis is not None
        return (
            QScheme("qint32", "away", channel_axis, int(channels))
            if by_channel
            else QScheme("qint32")
        )
    if is_float(left.dtype) or is_float(right.dtype):
        return promoted(left.dtype, right.dtype)
    return INT32 if left.dtype.itemsize == right.dtype.itemsize == 1 else INT64


def _check_addends(
    op: str, sums: ElementType, bias: Spec | None, residual: Spec | None, activation: Activation
) -> None:
    quantized = isinstance(sums, QScheme)
    for name, spec in ("bias", bias), ("residual", residual):
        if spec is None:
            continue
        if not quantized:
            checks.unquantized(op, name, spec)
        if not quantized and not is_float(storage_dtype(sums)) and is_float(spec.dtype):
            raise TypeError(f"{op}: {name} must be integers, as the operands are; got {spec.dtype}")
        if quantized and spec.scheme is None and not is_float(spec.dtype):
            raise TypeError(
                f"{op}: {name} must be quantized or float, as the operands are quantized; "
                f"got {spec.dtype}"
            )
    if residual is not None:
        checks.per_tensor(op, "residual", residual)
    if bias is not None and bias.scheme is not None and bias.scheme.name != "qint32":
        raise TypeError(f"{op}: bias must be qint32 or float, got {bias.scheme}")
    if not quantized and not is_float(storage_dtype(sums)) and not activation.takes_integers:
        raise ValueError(
            f"{op}: nonlinear_mode must be 'identity' or 'relu' for plain integers; "
            f"for any other, use floats or quantized operands"
        )


def _out_type(op: str, sums: ElementType, out_dtype: Any) -> ElementType:
    if out_dtype is None:
        return sums
    out = checks.element_type(op, "out_dtype", out_dtype)
    quantized, to_quantized = isinstance(sums, QScheme), isinstance(out, QScheme)
    if not (quantized and to_quantized and sums == out):
        checks.result_type(op, out_dtype)
    kind, to_kind = kind_of(storage_dtype(sums)), kind_of(storage_dtype(out))
    if to_kind != "f" and (kind == "f" or quantized != to_quantized):
        allowed = "a quantized or float" if quantized else "a float"
        allowed = allowed if quantized or kind == "f" else "an integer or float"
        raise TypeError(f"{op}: out_dtype must be {allowed} type for these operands, got {out}")
    return out


def _compute_dtype(
    sums: ElementType,
    out: ElementType,
    same_scale: bool,
    bias: Spec | None,
    residual: Spec | None,
    activation: Activation,
) -> DType | None:
    """The float type of an exact product's epilogue, or None if integers serve."""
    if not isinstance(sums, QScheme):
        return FLOAT64 if is_float(storage_dtype(out)) else None
    stays_exact = (
        same_scale
        and storage_dtype(out) == INT32
        and (bias is None or bias.scheme is not None)
        and residual is None
        and activation.takes_integers
    )
    return None if stays_exact else compute_dtype_of(storage_dtype(out))


def product_fields(
    op: str,
    left: Spec,
    right: Spec,
    depth: int,
    out_dtype: Any,
    channel_axis: int,
    channels: int,
    bias: Spec | None = None,
    full_bias: bool = False,
    residual: Spec | None = None,
    activation: Activation = IDENTITY,
    wide_floats: bool = False,
) -> dict[str, Any]:
    """The fields of a ``ProductPlan`` besides its shape."""
    sums = _sum_type(left, right, channel_axis, channels)
    _check_addends(op, sums, bias, residual, activation)
    out = _out_type(op, sums, out_dtype)
    factors = GemmOperand.of(left.element), GemmOperand.of(right.element)
    # Only the sums' own type may have a scale for each channel, which the plan will check.
    same_scale = out_dtype is None or (
        isinstance(out_dtype, Requested)
        and (out_dtype.same_scale or out_dtype.scheme.axis is not None)
    )

    if is_float(storage_dtype(sums)):
        accumulator = (
            FLOAT64 if wide_floats else compute_dtype_of(storage_dtype(sums), storage_dtype(out))
        )
        compute_dtype: DType | None = accumulator
    else:
        accumulator, compute_dtype = (
            INT64,
            _compute_dtype(sums, out, same_scale, bias, residual, activation),
        )
    activation = rounded(activation, compute_dtype)
    if isinstance(out, QScheme) and out.runtime:
        addend_specs = bias, full_bias, residual
        compute_dtype = runtimes.product_arithmetic(op, out, left, right, *addend_specs, activation)
    epilogue = Epilogue(
        encoding=Encoding.of(out),
        compute_dtype=compute_dtype,
        scaled=isinstance(sums, QScheme) and compute_dtype is not None,
        bias=bias.dtype if bias else None,
        full_bias=full_bias,
        residual=residual.dtype if residual else None,
        scaled_residual=residual is not None and residual.scheme is not None,
        activation=activation,
    )
    joining = zip((bias, residual), epilogue.integer_addends, strict=True)
    addends = tuple(
        magnitude_of(spec.dtype) if spec and joins and accumulator == INT64 else 0
        for spec, joins in joining
    )
    if out_dtype is None and accumulator == INT64:
        largest = depth * factors[0].magnitude * factors[1].magnitude + sum(addends)
        epilogue = epilogue._replace(
            must_fit=compute_dtype is not None or largest > epilogue.encoding.high
        )
    return {
        "out_type": out,
        "left": factors[0],
        "right": factors[1],
        "depth": depth,
        "accumulator": accumulator,
        "epilogue": epilogue,
        "channel_scales": isinstance(sums, QScheme) and sums.axis is not None,
        "addends": addends,
    }
