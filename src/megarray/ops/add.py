"""``add``."""

import math
from typing import Any

from megarray.arrays import Array, is_float
from megarray.dispatch import Operator, call
from megarray.ops.conv import Nonlinearity
from megarray.plans.add import AddPlan
from megarray.plans.base import Spec
from megarray.plans.encoding import Encoding, compute_dtype_of
from megarray.plans.products import Epilogue
from megarray.quantized import QScheme, QuantizedArray, storage_dtype
from megarray.tensors import torch_aware
from megarray.validation import checks, runtimes
from megarray.validation.products import activation_of, rounded

OP = "add"


def _plan(nonlinear_mode: Any, out_dtype: Any, a: Spec, b: Spec) -> AddPlan:
    activation = activation_of(OP, nonlinear_mode)
    for name, spec in ("a", a), ("b", b):
        if spec.scheme is None:
            raise TypeError(
                f"{OP}: {name} must be a QuantizedArray, got an array of {spec.dtype}; "
                f"quantize() it, or add plain arrays with +"
            )
        checks.per_tensor(OP, name, spec)
    if a.shape != b.shape:
        raise ValueError(
            f"{OP}: a and b must have one shape, got {a.shape} and {b.shape}; "
            f"broadcast their values first"
        )
    out = None if out_dtype is None else checks.result_type(OP, out_dtype)
    if out is None or not (isinstance(out, QScheme) or is_float(out)):
        raise TypeError(f"{OP}: out_dtype must be a quantized or float type, got {out}")
    if isinstance(out, QScheme) and out.runtime:
        runtimes.check_kinds(OP, out, a=a, b=b)
        runtimes.check_activation(OP, out, activation)
    compute_dtype = compute_dtype_of(storage_dtype(out))
    epilogue = Epilogue(
        Encoding.of(out),
        compute_dtype,
        scaled=True,
        residual=b.dtype,
        scaled_residual=True,
        activation=rounded(activation, compute_dtype),
    )
    return AddPlan(a.shape, out, a.dtype, epilogue)


ADD = Operator(OP, ("a", "b"), _plan)


def _are_single(a: Any, b: Any) -> bool:
    """ONNX Runtime takes the first of two single elements for a scalar, which it adds first."""
    is_single = type(a) is QuantizedArray and math.prod(a.values.shape) == 1
    return is_single and type(b) is QuantizedArray and a.shape == b.shape


@torch_aware(ADD, images=("a", "b"))
def add(
    a: QuantizedArray,
    b: QuantizedArray,
    *,
    nonlinear_mode: Nonlinearity = "identity",
    out_dtype: Any,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The sum of two quantized arrays of one shape, each with its own scale and zero point.

    The result is ``f(dequantize(a) + dequantize(b))``, rounded once to ``out_dtype``, which is a
    quantized or float type. ``nonlinear_mode`` is as in ``conv2d``. A type whose ``rounding``
    names a runtime gets that runtime's bits.

    >>> a, b = quantize(np.array([1.0, -4.0]), qint8(0.5)), quantize(np.ones(2), quint8(0.1, 9))
    >>> add(a, b, nonlinear_mode="relu", out_dtype=quint8(0.25, 0)).values
    array([8, 0], dtype=uint8)
    """
    if getattr(out_dtype, "rounding", None) == "onnxruntime" and _are_single(a, b):
        a, b = b, a
    return call(ADD, (nonlinear_mode, out_dtype), (a, b), out, device)
