"""``conv2d``."""

import math
from functools import partial
from typing import Any

from megarray.arrays import Array, Shape
from megarray.dispatch import Operator, Role, as_operand, call, checked_output
from megarray.layouts import LAYOUTS, PLAIN, plain_filters, relaid
from megarray.ops.windows import Padding, Pair
from megarray.plans.base import Spec
from megarray.plans.composite import BorderedPlan
from megarray.plans.products import MAX_FLOAT32_DEPTH, ConvPlan
from megarray.tensors import torch_aware
from megarray.validation import checks
from megarray.validation.products import COMPUTE_MODES, activation_of, check_factors, product_fields

OP = "conv2d"
FORMATS = [format for format in LAYOUTS if format != "NHWCD4"]
Nonlinearity = str | tuple[str, float] | tuple[str, float, float]
BORDERS = ("constant", "replicate", "reflect", "reflect_101", "wrap")
CONV_MODES = ("cross_correlation", "convolution")


def _layout_hint(inp: Spec, weight: Spec, format: str, groups: int) -> str:
    """The end of a message about operands whose channels would match in the other format."""
    if len(weight.shape) < 4:
        return ""
    other = checks.other_format(format)
    taken = {x: weight.shape[x.index("C") - 4] * groups for x in PLAIN}
    layout = ", ".join({"N": "OC", "C": "IC", "H": "KH", "W": "KW"}[axis] for axis in other)
    if inp.shape[other.index("C")] in taken.values():
        return f"{checks.format_hint(inp.shape, format)}, with weights as ({layout})"
    if inp.shape[format.index("C")] == taken[other]:
        return f"; if it is ({layout}), transpose it, as format= names the weight's layout too"
    return ""


def _filter_sizes(inp: Spec, weight: Spec, format: str, groups: int) -> tuple[int, int, int]:
    """(output channels, kernel height, kernel width)."""
    channels, hint = inp.shape[format.index("C")], _layout_hint(inp, weight, format, groups)
    if channels % groups:
        raise ValueError(f"{OP}: groups must divide inp's {channels} channels, got {groups}{hint}")
    lead, sizes = weight.shape[:-3], dict(zip(format[1:], weight.shape[-3:], strict=False))
    outputs = math.prod(lead)
    fits = (len(lead) == 1 and outputs % groups == 0) or (len(lead) == 2 and lead[0] == groups)
    if not fits or sizes["C"] != channels // groups or not sizes["H"] * sizes["W"]:
        names = {"C": str(channels // groups), "H": "KH", "W": "KW"}
        tail = ", ".join(names[axis] for axis in format[1:])
        wanted = (
            f"(OC, {tail})" if groups == 1 else f"({groups}, OC/{groups}, {tail}) or (OC, {tail})"
        )
        raise ValueError(
            f"{OP}: weight must have shape {wanted} for {format} input with {channels} channels "
            f"and groups={groups}; got {weight.shape}{hint}"
        )
    return outputs, int(sizes["H"]), int(sizes["W"])


def _has_group_scales(op: str, weight: Spec) -> bool:
    """Whether a weight that has an axis for its groups has a scale for each of them."""
    if weight.scheme is None or weight.scheme.axis is None:
        return False
    outputs_axis, axis = len(weight.shape) - 4, weight.scheme.axis % len(weight.shape)
    if axis > outputs_axis:
        raise ValueError(
            f"{op}: weight must have one scale, or one for each output channel "
            f"(axis {outputs_axis}); got axis={weight.scheme.axis}"
        )
    return axis < outputs_axis


def check_residual(op: str, residual: Spec | None, shape: Shape) -> None:
    if residual is not None and residual.shape != shape:
        raise ValueError(
            f"{op}: residual must have the output's shape, {shape}; got {residual.shape}"
        )


def is_full_bias(op: str, bias: Spec | None, shape: Shape, channel_axis: int) -> bool:
    """Whether the bias has an element for each output, not one for each channel."""
    channels = shape[channel_axis]
    per_channel = tuple(channels if axis == channel_axis else 1 for axis in range(len(shape)))
    if bias is None or bias.shape in ((channels,), per_channel):
        return False
    if bias.shape != shape:
        raise ValueError(
            f"{op}: bias must have shape ({channels},), {per_channel} or the output's, {shape}; "
            f"got {bias.shape}"
        )
    if bias.scheme and bias.scheme.axis not in (None, channel_axis, channel_axis - len(shape)):
        raise ValueError(f"{op}: bias may have scales along axis {channel_axis} only")
    return True


def plan_layer(
    kind: type[ConvPlan],
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    conv_mode: Any,
    compute_mode: Any,
    border_mode: Any,
    nonlinear_mode: Any,
    out_dtype: Any,
    format: str,
    inp: Spec,
    weight: Spec,
    bias: Spec | None,
    residual: Spec | None,
    scale_axis: int | None = None,
) -> ConvPlan | BorderedPlan:
    """Scales of the result lie along ``scale_axis``, by default that of its channels."""
    op = kind.operator
    border = checks.option(op, "border_mode", border_mode, BORDERS)
    flip = checks.option(op, "conv_mode", conv_mode, CONV_MODES) == "convolution"
    checks.option(op, "compute_mode", compute_mode, COMPUTE_MODES)
    activation = activation_of(op, nonlinear_mode)
    groups = checks.integer(op, "groups", groups, 1)
    check_factors(op, ("inp", "weight"), inp, weight)
    n, channels, *size = checks.image_sizes(op, "inp", inp, format)
    outputs, *kernel = _filter_sizes(inp, weight, format, groups)
    rows, cols = checks.padded_axes(
        op, tuple(size), tuple(kernel), stride, padding, dilation, "weight"
    )
    fits_otherwise = inp.shape[checks.other_format(format).index("C")] == channels
    hint = checks.format_hint(inp.shape, format) if fits_otherwise else ""
    checks.check_room(op, "weight", rows, cols, hint)
    sizes = {"N": n, "C": outputs, "H": rows.outputs, "W": cols.outputs}
    shape, channel_axis = tuple(sizes[axis] for axis in format), format.index("C")
    check_residual(op, residual, shape)
    depth = channels // groups * rows.kernel * cols.kernel
    group_scales = _has_group_scales(op, weight)
    fields = product_fields(
        *(op, inp, weight, depth, out_dtype, scale_axis or channel_axis, outputs),
        *(bias, is_full_bias(op, bias, shape, channel_axis), residual, activation),
        wide_floats=depth > MAX_FLOAT32_DEPTH,
    )
    layer = kind(
        out_shape=shape,
        **fields,
        format=format,
        batch=n,
        in_channels=channels,
        out_channels=outputs,
        groups=groups,
        rows=rows,
        cols=cols,
        flip=flip,
        group_scales=group_scales,
    )
    if border == "constant" or not (rows.is_padded or cols.is_padded):
        return layer
    if 0 in size:
        raise ValueError(f"{op}: border_mode {border!r} needs an inp with pixels; use 'constant'")
    return BorderedPlan(shape, layer.out_type, layer, border)


CONV = Operator(
    OP,
    (
        "inp",
        Role("weight", weight=True),
        Role("bias", small=True, optional=True),
        Role("residual", optional=True),
    ),
    partial(plan_layer, ConvPlan),
)


def _packed(
    operands: list[Array], options: tuple[Any, ...], format: str, out: Array, device: Any
) -> Array:
    """The packed formats, as an NHWC convolution between permutations."""
    out = checked_output(OP, out, zip([role.name for role in CONV.roles], operands, strict=True))
    inp, weight, bias, residual = (
        as_operand(OP, role.name, x) for role, x in zip(CONV.roles, operands, strict=True)
    )
    inp = relaid(OP, "inp", inp, format, "NHWC", device)
    if bias is not None and len(bias.shape) != 1:
        bias = relaid(OP, "bias", bias, format, "NHWC")
    if residual is not None:
        residual = relaid(OP, "residual", residual, format, "NHWC", device)
    weight = plain_filters(OP, weight, format, groups=options[3])
    plain = call(CONV, (*options, "NHWC"), (inp, weight, bias, residual), None, device)
    checks.per_tensor(OP, f"without out_dtype, a result in format {format}", plain)
    return relaid(OP, "the result", plain, "NHWC", format, device, out)


@torch_aware(CONV, images=("inp", "weight", "bias", "residual"))
def conv2d(
    inp: Array,
    weight: Array,
    bias: Array = None,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
    *,
    border_mode: str = "constant",
    nonlinear_mode: Nonlinearity = "identity",
    residual: Array = None,
    format: str = "NCHW",
    out_dtype: Any = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """A 2-D convolution layer: ``f(conv(inp, weight) + bias + residual)``.

    ``weight`` is (OC, IC/groups, KH, KW) for NCHW and (OC, KH, KW, IC/groups) for NHWC; its first
    axis may be split as (groups, OC/groups). It may be prepacked, and quantized per output
    channel. ``bias`` has one value for each output channel, or the output's shape. ``residual`` has
    the output's shape. ``nonlinear_mode`` is "identity", "relu", "relu6", "sigmoid", "h_sigmoid",
    "h_swish", "silu", "gelu", "tanh", ("leaky_relu", slope) or ("clip", low, high).

    ``padding`` is an integer, (height, width), ((top, bottom), (left, right)), "valid", or "same"
    as in TensorFlow. It holds zeros, unless ``border_mode`` is "replicate", "reflect",
    "reflect_101" or "wrap". ``conv_mode="convolution"`` flips the filters. ``format`` may also be
    "NCHW4", "NCHW32", "NCHW44" or "NCHW88". Types follow ``matmul``. A quantized result is rounded
    once, at the end, and its ``bias`` is best left as floats.

    >>> conv2d(np.ones((1, 1, 2, 3)), np.ones((1, 1, 3, 3)), padding=1)[0, 0]
    array([[4., 6., 4.],
           [4., 6., 4.]])
    """
    options = (
        stride,
        padding,
        dilation,
        groups,
        conv_mode,
        compute_mode,
        border_mode,
        nonlinear_mode,
        out_dtype,
    )
    if (
        format not in PLAIN
        and (format := checks.option(OP, "format", format, FORMATS)) not in PLAIN
    ):
        return _packed([inp, weight, bias, residual], options, format, out, device)
    return call(CONV, (*options, format), (inp, weight, bias, residual), out, device)
