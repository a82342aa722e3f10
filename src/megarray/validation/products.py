"""The type rules that ``matmul`` and ``conv2d`` share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, DType
from megarray.plans.activations import IDENTITY, Activation
from megarray.plans.base import Spec
from megarray.plans.encoding import Encoding, magnitude_of, real_dtype
from megarray.plans.products import Epilogue, Factor
from megarray.quantized import ElementType, QuantizedType, make_qtype, storage_dtype, zero_point
from megarray.validation import checks

COMPUTE_MODES = ("default", "float32")
SCALE_TOLERANCE = 1e-5

# Spreads a per-channel operand's scales or zero points to one for each output channel.
Spread = Callable[[Any], tuple[Any, ...]]


def check_factors(op: str, names: tuple[str, str], left: Spec, right: Spec) -> None:
    for name, spec in zip(names, (left, right), strict=True):
        checks.numeric(op, name, spec)
        if spec.qtype is not None and spec.qtype.name == "qint32":
            raise TypeError(f"{op}: {name} must be quantized to 8 or 4 bits, got {spec.qtype}")
    if (left.qtype is None) != (right.qtype is None):
        raise TypeError(
            f"{op}: {names[0]} is {left.element} and {names[1]} is {right.element}; "
            f"quantize() both or neither"
        )
    checks.per_tensor(op, names[0], left)


def _sum_type(op: str, left: QuantizedType, scale: Any, channel_axis: int) -> QuantizedType:
    """The qint32 whose levels are the exact sums."""
    with np.errstate(all="ignore"):
        product = np.float32(left.scale) * np.asarray(scale, FLOAT32)
    if not (np.isfinite(product) & (product > 0)).all():
        raise ValueError(f"{op}: the product of the operands' scales must be a positive float32")
    return make_qtype("qint32", product, 0, channel_axis if product.ndim else None, "away")


def _close(a: Any, b: Any) -> bool:
    fits = np.size(a) in (1, np.size(b)) or np.size(b) == 1
    return fits and bool(np.allclose(a, b, rtol=SCALE_TOLERANCE, atol=0))


def _check_addends(
    op: str, sums: ElementType, bias: Spec | None, residual: Spec | None, activation: Activation
) -> None:
    quantized = isinstance(sums, QuantizedType)
    for name, spec in ("bias", bias), ("residual", residual):
        if spec is None:
            continue
        if not quantized:
            checks.unquantized(op, name, spec)
        if not quantized and storage_dtype(sums).kind != "f" and spec.dtype.kind == "f":
            raise TypeError(f"{op}: {name} must be integers, as the operands are; got {spec.dtype}")
        if quantized and spec.qtype is None and spec.dtype.kind != "f":
            raise TypeError(
                f"{op}: {name} must be quantized or float, as the operands are quantized; "
                f"got {spec.dtype}"
            )
    if residual is not None:
        checks.per_tensor(op, "residual", residual)
    if isinstance(sums, QuantizedType) and bias is not None and bias.qtype is not None:
        if bias.qtype.name != "qint32":
            raise TypeError(f"{op}: bias must be qint32 or float, got {bias.qtype}")
        if not _close(bias.qtype.scale, sums.scale):
            raise ValueError(
                f"{op}: bias must have the product of the operands' scales, {sums}; "
                f"got {bias.qtype}"
            )
    if not quantized and storage_dtype(sums).kind != "f" and not activation.takes_integers:
        raise ValueError(
            f"{op}: nonlinear_mode must be 'identity' or 'relu' for plain integers, "
            f"got {activation.name!r}; use floats or quantized operands"
        )


def _out_type(op: str, sums: ElementType, out_dtype: Any) -> ElementType:
    if out_dtype is None:
        return sums
    out = checks.element_type(op, "out_dtype", out_dtype)
    quantized, to_quantized = isinstance(sums, QuantizedType), isinstance(out, QuantizedType)
    if not (quantized and to_quantized and sums == out):
        checks.result_type(op, out)
    kind, to_kind = storage_dtype(sums).kind, storage_dtype(out).kind
    if to_kind != "f" and (kind == "f" or quantized != to_quantized):
        allowed = "a quantized or float" if quantized else "a float"
        allowed = allowed if quantized or kind == "f" else "an integer or float"
        raise TypeError(f"{op}: out_dtype must be {allowed} type for these operands, got {out}")
    return out


def _real_type(
    sums: ElementType,
    out: ElementType,
    bias: Spec | None,
    residual: Spec | None,
    activation: Activation,
) -> DType | None:
    """The float type of an exact product's epilogue, or None if integers serve."""
    if not isinstance(sums, QuantizedType):
        return FLOAT64 if storage_dtype(out).kind == "f" else None
    stays_exact = (
        isinstance(out, QuantizedType)
        and (out.name, out.scale) == (sums.name, sums.scale)
        and (bias is None or bias.qtype is not None)
        and residual is None
        and activation.takes_integers
    )
    return None if stays_exact else real_dtype(storage_dtype(out))


def product_fields(
    op: str,
    left: Spec,
    right: Spec,
    depth: int,
    out_dtype: Any,
    spread: Spread,
    channel_axis: int,
    bias: Spec | None = None,
    full_bias: bool = False,
    residual: Spec | None = None,
    activation: Activation = IDENTITY,
    wide_floats: bool = False,
) -> dict[str, Any]:
    """The fields of a ``ProductPlan`` besides its shape."""
    right_zero: Any = 0
    if left.qtype is not None and right.qtype is not None:
        scale, right_zero = right.qtype.scale, right.qtype.zero_point
        if right.qtype.axis is not None:
            scale, right_zero = spread(scale), spread(right_zero)
        sums: ElementType = _sum_type(op, left.qtype, scale, channel_axis)
    elif "f" in (left.dtype.kind, right.dtype.kind):
        sums = np.promote_types(left.dtype, right.dtype)
    else:
        sums = INT32 if left.dtype.itemsize == right.dtype.itemsize == 1 else INT64
    _check_addends(op, sums, bias, residual, activation)
    out = _out_type(op, sums, out_dtype)
    factors = (
        Factor.of(left.element, zero_point(left.element)),
        Factor.of(right.element, right_zero),
    )

    if storage_dtype(sums).kind == "f":
        accumulator = (
            FLOAT64 if wide_floats else real_dtype(storage_dtype(sums), storage_dtype(out))
        )
        real: DType | None = accumulator
    else:
        accumulator, real = INT64, _real_type(sums, out, bias, residual, activation)
    epilogue = Epilogue(
        encoding=Encoding.of(out),
        real=real,
        scaled=isinstance(sums, QuantizedType) and real is not None,
        bias=bias.dtype if bias else None,
        full_bias=full_bias,
        residual=residual.dtype if residual else None,
        scaled_residual=residual is not None and residual.qtype is not None,
        activation=activation,
    )
    joining = zip((bias, residual), epilogue.integer_addends, strict=True)
    addends = tuple(
        magnitude_of(spec.dtype) if spec and joins and accumulator == INT64 else 0
        for spec, joins in joining
    )
    if out_dtype is None and accumulator == INT64:
        largest = depth * factors[0].magnitude * factors[1].magnitude + sum(addends)
        epilogue = epilogue._replace(must_fit=real is not None or largest > epilogue.encoding.high)
    return {
        "out_type": out,
        "left": factors[0],
        "right": factors[1],
        "depth": depth,
        "accumulator": accumulator,
        "epilogue": epilogue,
        "scale": sums.scale if isinstance(sums, QuantizedType) else 1.0,
        "residual_type": residual.qtype if residual else None,
        "addends": addends,
    }
