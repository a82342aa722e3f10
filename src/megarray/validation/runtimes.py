"""Which calls may give a type whose ``rounding`` names a runtime: those that the runtime has."""

from megarray.arrays import FLOAT64, DType
from megarray.plans.activations import Activation
from megarray.plans.base import Spec
from megarray.plans.runtimes import ARITHMETIC
from megarray.quantized import ElementType, QScheme

TITLES = {"onnxruntime": "ONNX Runtime", "litert": "LiteRT"}
# For each kind of input, a runtime multiplies these kinds of weight.
WEIGHTS = {
    "onnxruntime": {"qint8": ("qint8",), "quint8": ("qint8", "quint8")},
    "litert": {"qint8": ("qint8", "qint4"), "quint8": ("quint8",)},
}


def lacking(op: str, out: QScheme, step: str, remedy: str = "") -> ValueError:
    """The error for a ``step`` that the runtime of ``out`` does not have."""
    return ValueError(
        f"{op}: a result with rounding={out.rounding!r} must be one that {TITLES[out.rounding]} "
        f"computes, and it has no {step}; {remedy and f'{remedy}, or '}"
        f"use a type with rounding={out.ties!r}"
    )


def refuse(op: str, out: ElementType, what: str = "this result") -> None:
    """Raise if ``out`` is a runtime's, in an operator that reproduces none."""
    if isinstance(out, QScheme) and out.runtime:
        raise ValueError(
            f"{op}: {what} cannot have rounding={out.rounding!r}, which only quantize, conv2d, "
            f"matmul, avg_pool2d, mean and add reproduce; pass a float out_dtype, or one with "
            f"rounding={out.ties!r}"
        )


def check_kinds(op: str, out: QScheme, **operands: Spec) -> None:
    """Require that ``operands`` and the result are all qint8 or all quint8."""
    if out.name not in WEIGHTS[out.rounding]:
        raise lacking(op, out, f"such step to {out.name}", "ask for qint8 or quint8")
    for name, spec in operands.items():
        if spec.scheme is None or spec.scheme.name != out.name:
            step = f"such step from {spec.element} to {out.name}"
            raise lacking(op, out, step, f"give {name} and the result one kind of 8-bit type")


def check_activation(op: str, out: QScheme, activation: Activation) -> None:
    if activation.name not in ("identity", "relu", "clip"):
        remedy = "nonlinear_mode may be 'identity', 'relu', 'relu6' or ('clip', low, high)"
        raise lacking(op, out, f"fused {activation.name}", remedy)


def _litert_arithmetic(op: str, out: QScheme, weight: Spec, is_bare: bool) -> DType:
    assert weight.scheme is not None
    is_signed, by_channel = out.name == "qint8", weight.scheme.axis is not None
    if by_channel and not is_signed:
        raise lacking(op, out, "quint8 weight with a scale for each channel", "use qint8")
    if is_signed and weight.scheme.zero_point != 0 and (by_channel or op != "matmul"):
        raise lacking(op, out, "such weight with a zero point", "quantize it symmetrically")
    if op != "matmul":
        return ARITHMETIC["litert"]
    if len(weight.shape) <= 2:
        return FLOAT64
    if by_channel or not (is_bare and is_signed):
        remedy = "give inp2 two axes, or use qint8 with one scale, no bias and no nonlinear_mode"
        raise lacking(op, out, "such product with a batch of weights", remedy)
    return ARITHMETIC["litert"]


def product_arithmetic(
    op: str,
    out: QScheme,
    left: Spec,
    right: Spec,
    bias: Spec | None,
    full_bias: bool,
    residual: Spec | None,
    activation: Activation,
) -> DType:
    """Check a product of quantized operands, and give the type in which its sums are rescaled."""
    assert right.scheme is not None
    if op not in ("conv1d", "conv2d", "matmul"):
        refuse(op, out)
    check_kinds(op, out, **{"inp1" if op == "matmul" else "inp": left})
    if right.scheme.name not in (weights := WEIGHTS[out.rounding][out.name]):
        step = f"product of {out.name} and {right.scheme.name}"
        raise lacking(op, out, step, f"quantize the weight to {' or '.join(weights)}")
    if bias is not None and (bias.scheme is None or full_bias):
        step = "bias of the result's shape" if full_bias else "float bias"
        raise lacking(op, out, step, "give one qint32 value for each channel")
    if residual is not None:
        raise lacking(op, out, "fused residual", "call add() on the result")
    check_activation(op, out, activation)
    if out.runtime == "litert":
        return _litert_arithmetic(op, out, right, bias is None and activation.name == "identity")
    return ARITHMETIC[out.rounding]
