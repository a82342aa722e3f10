"""``conv_transpose2d`` and ``conv2d_weight_grad``, the two adjoints of ``conv2d``."""

import math
from typing import Any

from megarray.arrays import Array, is_float
from megarray.dispatch import Operator, Role, call
from megarray.layouts import PLAIN
from megarray.ops.conv import CONV, check_residual, is_full_bias
from megarray.ops.windows import Padding, Pair
from megarray.plans.adjoints import ConvTransposePlan, WeightGradPlan, in_format, most_taps
from megarray.plans.base import Spec
from megarray.plans.products import MAX_FLOAT32_DEPTH
from megarray.plans.windows import WindowAxis
from megarray.tensors import torch_aware
from megarray.validation import checks
from megarray.validation.products import activation_of, check_factors, product_fields

TRANSPOSE_OP, GRAD_OP = "conv_transpose2d", "conv2d_weight_grad"


def _check_groups(op: str, name: str, channels: int, groups: int, format: str) -> None:
    if channels % groups:
        raise ValueError(
            f"{op}: groups must divide {name}'s {channels} channels (in format {format!r}), "
            f"got {groups}"
        )


def _filter_sizes(weight: Spec, format: str, channels: int, groups: int) -> tuple[int, int, int]:
    """(output channels, kernel height, kernel width) of a transposed convolution."""
    _check_groups(TRANSPOSE_OP, "inp", channels, groups, format)
    lead, sizes = weight.shape[:-3], dict(zip(format[1:], weight.shape[-3:], strict=False))
    if lead not in ((channels,), (groups, channels // groups)) or not sizes["H"] * sizes["W"]:
        names = {"C": "OC" if groups == 1 else f"OC/{groups}", "H": "KH", "W": "KW"}
        raise ValueError(
            f"{TRANSPOSE_OP}: weight must have shape ({channels}, "
            f"{', '.join(names[axis] for axis in format[1:])}) for {channels} input channels in "
            f"format={format!r}, input channels first; got {weight.shape}"
        )
    return groups * sizes["C"], int(sizes["H"]), int(sizes["W"])


def _has_group_scales(weight: Spec, format: str, groups: int) -> bool:
    """Whether the weight has a scale for each group. No sum may mix scales."""
    if weight.scheme is None or weight.scheme.axis is None:
        return False
    ndim = len(weight.shape)
    axis, outputs_axis = weight.scheme.axis % ndim, ndim - 4 + format.index("C")
    if axis != outputs_axis and (axis, weight.shape[0]) != (0, groups):
        raise ValueError(
            f"{TRANSPOSE_OP}: weight must have one scale, or one for each output channel "
            f"(axis {outputs_axis}); got axis={weight.scheme.axis}"
        )
    return axis != outputs_axis


def _result_axes(
    inputs: tuple[int, ...],
    kernel: tuple[int, ...],
    stride: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    output_size: Any,
) -> list[WindowAxis]:
    """The axes of the convolution that makes images of ``inputs`` from the result."""
    op, is_same = TRANSPOSE_OP, checks.paddings(TRANSPOSE_OP, padding) is None
    extras = checks.pair(op, "output_padding", output_padding, 0)
    if 0 in inputs:
        raise ValueError(f"{op}: inp must have at least one pixel, got {inputs[0]} x {inputs[1]}")
    if any(extras) and (is_same or output_size is not None):
        other = "output_size" if output_size is not None else "padding='same'"
        raise ValueError(f"{op}: output_padding must be 0 with {other}; pass just output_size")
    least, most, sizes = [], [], []
    axes = checks.padded_axes(op, inputs, kernel, stride, padding, dilation, "weight")
    for x, extra in zip(axes, extras, strict=True):
        if extra >= max(x.stride, x.dilation):
            raise ValueError(
                f"{op}: output_padding must be smaller than stride or dilation, "
                f"got {output_padding!r}"
            )
        least.append((x.size - 1) * x.stride + (1 if is_same else x.span - x.before - x.after))
        most.append(least[-1] + x.stride - 1)
        sizes.append(most[-1] if is_same else least[-1] + extra)
    if any(size < 1 for size in (sizes if output_size is None else most)):
        raise ValueError(
            f"{op}: padding is cut from the result, and {padding!r} leaves "
            f"{sizes[0]} x {sizes[1]} pixels; use less"
        )
    if output_size is not None:
        sizes = [*checks.pair(op, "output_size", output_size, 1)]
        if not all(low <= n <= high for low, n, high in zip(least, sizes, most, strict=True)):
            raise ValueError(
                f"{op}: output_size must be from ({max(least[0], 1)}, {max(least[1], 1)}) to "
                f"{tuple(most)}, which conv2d would bring to inp's {inputs}; got {output_size!r}"
            )
    axes = checks.padded_axes(op, tuple(sizes), kernel, stride, padding, dilation, "weight")
    return [
        x._replace(after=(n - 1) * x.stride + x.span - x.before - x.size)
        for x, n in zip(axes, inputs, strict=True)
    ]


def _plan_transpose(
    stride: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: Any,
    output_size: Any,
    nonlinear_mode: Any,
    out_dtype: Any,
    format: Any,
    inp: Spec,
    weight: Spec,
    bias: Spec | None,
    residual: Spec | None,
) -> ConvTransposePlan:
    op, format = TRANSPOSE_OP, checks.option(TRANSPOSE_OP, "format", format, PLAIN)
    activation = activation_of(op, nonlinear_mode)
    groups = checks.integer(op, "groups", groups, 1)
    check_factors(op, ("inp", "weight"), inp, weight)
    n, channels, *size = checks.image_sizes(op, "inp", inp, format)
    outputs, *kernel = _filter_sizes(weight, format, channels, groups)
    rows, cols = _result_axes(
        tuple(size), tuple(kernel), stride, padding, output_padding, dilation, output_size
    )
    shape, channel_axis = in_format(format, n, outputs, rows.size, cols.size), format.index("C")
    check_residual(op, residual, shape)
    depth = channels // groups * most_taps(rows) * most_taps(cols)
    group_scales = _has_group_scales(weight, format, groups)
    fields = product_fields(
        *(op, inp, weight, depth, out_dtype, channel_axis, outputs),
        *(bias, is_full_bias(op, bias, shape, channel_axis), residual, activation),
        wide_floats=depth > MAX_FLOAT32_DEPTH,
    )
    return ConvTransposePlan(
        out_shape=shape,
        **fields,
        format=format,
        batch=n,
        in_channels=channels,
        out_channels=outputs,
        groups=groups,
        rows=rows,
        cols=cols,
        flip=False,
        group_scales=group_scales,
    )


def _plan_grad(
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    out_dtype: Any,
    format: Any,
    inp: Spec,
    grad: Spec,
) -> WeightGradPlan:
    op, format = GRAD_OP, checks.option(GRAD_OP, "format", format, PLAIN)
    groups = checks.integer(op, "groups", groups, 1)
    checks.unquantized(op, "inp", inp)
    checks.unquantized(op, "grad", grad)
    if not is_float(grad.dtype):
        raise TypeError(f"{op}: grad must be {checks.FLOAT_NAMES}, got {grad.dtype}")
    n, channels, *size = checks.image_sizes(op, "inp", inp, format)
    outputs = checks.image_sizes(op, "grad", grad, format)[1]
    _check_groups(op, "inp", channels, groups, format)
    rows, cols = checks.window_axes(op, tuple(size), kernel_size, stride, padding, dilation)
    if grad.shape != (shape := in_format(format, n, outputs, rows.outputs, cols.outputs)):
        wanted = ", ".join("OC" if x == "C" else str(k) for x, k in zip(format, shape, strict=True))
        raise ValueError(
            f"{op}: grad must have the shape of conv2d's result, ({wanted}) for this kernel_size, "
            f"stride, padding and dilation in format={format!r}; got {grad.shape}"
        )
    _check_groups(op, "grad", outputs, groups, format)
    depth = math.prod((n, rows.outputs, cols.outputs))
    return WeightGradPlan(
        out_shape=in_format(format, outputs, channels // groups, rows.kernel, cols.kernel),
        **product_fields(op, inp, grad, depth, out_dtype, 0, outputs),
        format=format,
        batch=n,
        in_channels=channels,
        out_channels=outputs,
        groups=groups,
        rows=rows,
        cols=cols,
        flip=False,
        group_scales=False,
    )


CONV_TRANSPOSE = Operator(TRANSPOSE_OP, CONV.roles, _plan_transpose)
WEIGHT_GRAD = Operator(GRAD_OP, ("inp", Role("grad")), _plan_grad)


@torch_aware(CONV_TRANSPOSE, images=("inp", "weight", "bias", "residual"))
def conv_transpose2d(
    inp: Array,
    weight: Array,
    bias: Array = None,
    stride: Pair = 1,
    padding: Padding = 0,
    output_padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    output_size: Pair | None = None,
    nonlinear_mode: Any = "identity",
    residual: Array = None,
    format: str = "NCHW",
    out_dtype: Any = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """A transposed convolution layer: the adjoint of ``conv2d`` with the same weight and options.

    ``weight`` is (IC, OC/groups, KH, KW) for NCHW and (IC, KH, KW, OC/groups) for NHWC. It may be
    prepacked. Each side of the result is ``(size - 1) * stride + dilation * (kernel - 1) + 1``,
    less its padding, plus ``output_padding``; for "same" it is ``size * stride``. Instead,
    ``output_size`` may name any (H, W) that ``conv2d`` would bring to the size of ``inp``. Bias,
    residual, nonlinearity and types are as in ``conv2d``.

    >>> conv_transpose2d(np.array([[[[1.0, 2.0]]]]), np.ones((1, 1, 1, 3)), stride=2)[0, 0]
    array([[1., 1., 3., 2., 2.]])
    """
    window = stride, padding, output_padding, dilation, groups, output_size
    options = *window, nonlinear_mode, out_dtype, format
    return call(CONV_TRANSPOSE, options, (inp, weight, bias, residual), out, device)


@torch_aware(WEIGHT_GRAD, images=("inp", "grad"))
def conv2d_weight_grad(
    inp: Array,
    grad: Array,
    kernel_size: Pair,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    format: str = "NCHW",
    out_dtype: Any = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The gradient of ``sum(conv2d(inp, weight) * grad)`` with respect to ``weight``.

    The options are that convolution's, and ``grad`` is floats of its result's shape. The result is
    (OC, IC/groups, KH, KW) for NCHW and (OC, KH, KW, IC/groups) for NHWC. Its round-off does not
    grow with the batch, and its bits do not depend on the thread count.

    >>> conv2d_weight_grad(np.array([[[[1.0, 2.0, 4.0]]]]), np.ones((1, 1, 1, 2)), (1, 2))[0, 0]
    array([[3., 6.]])
    """
    options = kernel_size, stride, padding, dilation, groups, out_dtype, format
    return call(WEIGHT_GRAD, options, (inp, grad), out, device)
