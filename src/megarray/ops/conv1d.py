"""``conv1d``."""

from typing import Any

from megarray.arrays import Array
from megarray.dispatch import Operator, call
from megarray.ops.conv import CONV, Nonlinearity, check_residual, is_full_bias, plan_layer
from megarray.plans.base import Spec
from megarray.plans.composite import OneRowPlan, SignalsPlan
from megarray.tensors import torch_aware
from megarray.validation import checks

OP = "conv1d"
FORMATS = {"NCL": "NCHW", "NLC": "NHWC"}
Single = int | tuple[int]


def _single(value: Any) -> Any:
    """An option without the tuple of one that PyTorch's modules keep it in."""
    return value[0] if isinstance(value, tuple) and len(value) == 1 else value


def _padding(padding: Any) -> Any:
    """``padding`` as that of an image of one row."""
    if isinstance(padding, str) and padding.lower() in ("same", "valid"):
        return padding
    own = _single(padding)
    sides = own if isinstance(own, tuple) else (own, own)
    if len(sides) != 2 or not all(checks.is_whole(side) and side >= 0 for side in sides):
        raise ValueError(
            f"{OP}: padding must be an integer or a (before, after) pair, each at least 0, "
            f"or else 'same' or 'valid'; got {padding!r}"
        )
    return 0, sides


def _check_filters(inp: Spec, weight: Spec, format: str, groups: int) -> None:
    if len(inp.shape) != 3:
        raise ValueError(f"{OP}: inp must have shape ({', '.join(format)}), got {inp.shape}")
    axis, other = format.index("C"), "NLC" if format == "NCL" else "NCL"
    channels, hint = inp.shape[axis], ""
    if inp.shape[3 - axis] in [size * groups for size in weight.shape[1:]]:
        hint = f"; if inp is {other}, pass format={other!r}"
    if channels % groups:
        raise ValueError(f"{OP}: groups must divide inp's {channels} channels, got {groups}{hint}")
    fits = len(weight.shape) == 3 and weight.shape[axis] == channels // groups
    if not fits or weight.shape[0] % groups or not weight.shape[3 - axis]:
        tail = f"{channels // groups}, K" if format == "NCL" else f"K, {channels // groups}"
        raise ValueError(
            f"{OP}: weight must have shape (OC, {tail}), with OC a multiple of groups={groups}, "
            f"for {format} input with {channels} channels; got {weight.shape}{hint}"
        )


def _as_images(spec: Spec | None, row_axis: int, scale_axis: int) -> Any:
    """``spec`` with an axis for one row. Any scales are moved to ``scale_axis``."""
    if spec is None or len(spec.shape) != 3:
        return spec
    scheme = spec.scheme
    if scheme and scheme.axis is not None:
        scheme = scheme._replace(axis=scale_axis)
    return Spec((*spec.shape[:row_axis], 1, *spec.shape[row_axis:]), spec.dtype, scheme)


def _plan(
    stride: Any, padding: Any, dilation: Any, groups: Any, format: Any, *rest: Any
) -> SignalsPlan:
    *options, inp, weight, bias, residual = rest
    format = checks.option(OP, "format", format, FORMATS)
    stride = 1, checks.integer(OP, "stride", _single(stride), 1)
    dilation = 1, checks.integer(OP, "dilation", _single(dilation), 1)
    padding, groups = _padding(padding), checks.integer(OP, "groups", groups, 1)
    _check_filters(inp, weight, format, groups)
    checks.per_tensor(OP, "inp", inp)
    row_axis, channel_axis, plain = format.index("L"), format.index("C"), FORMATS[format]
    size, kernel = (1, inp.shape[row_axis]), (1, int(weight.shape[row_axis]))
    _, window = checks.padded_axes(OP, size, kernel, stride, padding, dilation)
    if window.outputs < 1:
        raise ValueError(
            f"{OP}: weight spans {window.span} samples, but inp with its padding has "
            f"{window.padded_size}; use a smaller kernel or dilation, or more padding"
        )
    sizes = {"N": inp.shape[0], "C": weight.shape[0], "L": window.outputs}
    shape = tuple(sizes[axis] for axis in format)
    is_full_bias(OP, bias, shape, channel_axis)  # It raises for any other shape.
    if residual is not None:
        checks.per_tensor(OP, "residual", residual)
    check_residual(OP, residual, shape)
    weight = _as_images(weight, row_axis, ((weight.scheme and weight.scheme.axis) or 0) % 3)
    inp, bias, residual = (_as_images(x, row_axis, plain.index("C")) for x in (inp, bias, residual))
    geometry, operands = (stride, padding, dilation, groups), (inp, weight, bias, residual)
    arguments: list[Any] = [*geometry, *options, plain, *operands, channel_axis]
    layer = plan_layer(OneRowPlan, *arguments)
    return SignalsPlan(shape, layer.out_type, layer, row_axis)


CONV1D = Operator(OP, CONV.roles, _plan)


@torch_aware(CONV1D)
def conv1d(
    inp: Array,
    weight: Array,
    bias: Array = None,
    stride: Single = 1,
    padding: Single | str | tuple[int, int] = 0,
    dilation: Single = 1,
    groups: int = 1,
    conv_mode: str = "cross_correlation",
    compute_mode: str = "default",
    *,
    border_mode: str = "constant",
    nonlinear_mode: Nonlinearity = "identity",
    residual: Array = None,
    format: str = "NCL",
    out_dtype: Any = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """``conv2d`` for signals of shape (N, C, L), with a ``weight`` of (OC, C/groups, K).

    With ``format="NLC"`` the shapes are (N, L, C) and (OC, K, C/groups). ``padding`` is an integer,
    "same", "valid", or (before, after): ``(K - 1, 0)`` makes a layer causal.

    >>> conv1d(np.ones((1, 1, 4)), np.ones((1, 1, 3)), padding=(2, 0))
    array([[[1., 2., 3., 3.]]])
    """
    geometry = stride, padding, dilation, groups, format
    options = *geometry, conv_mode, compute_mode, border_mode, nonlinear_mode, out_dtype
    return call(CONV1D, options, (inp, weight, bias, residual), out, device)
