"""Find the runs of nodes that one call of ``conv2d``, ``matmul`` or their relatives can replace."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

import megarray
from megarray.torch import nodes
from megarray.torch.nodes import Axes, arguments, aten, constant, is_static, shape, traced

CONVOLUTIONS: dict[Any, Callable[..., Any]] = {
    aten.conv1d.default: megarray.conv1d,
    aten.conv1d.padding: megarray.conv1d,
    aten.conv2d.default: megarray.conv2d,
    aten.conv2d.padding: megarray.conv2d,
    aten.conv_transpose2d.input: megarray.conv_transpose2d,
}
ACTIVATIONS = {
    aten.relu.default: "relu",
    aten.relu6.default: "relu6",
    aten.sigmoid.default: "sigmoid",
    aten.hardsigmoid.default: "h_sigmoid",
    aten.hardswish.default: "h_swish",
    aten.silu.default: "silu",
    aten.tanh.default: "tanh",
}
BORDERS = {
    "constant": "constant",
    "reflect": "reflect_101",
    "replicate": "replicate",
    "circular": "wrap",
}


@dataclass
class Layer:
    """``activation(function(inp, weight) * scale + bias + residual)``, on channels-last arrays."""

    function: Callable[..., Any]
    inp: Node
    inp_axes: Axes  # The array that the call takes is inp.permute(inp_axes).
    weight: Tensor  # It is in PyTorch's layout.
    bias: Tensor  # This and the scale are float64, with one value for each output channel.
    scale: Tensor
    axes: Axes  # The array that the call returns is the last node's value.permute(axes).
    options: dict[str, Any]
    residual: tuple[Node, Axes] | None = None
    pad: Node | None = None
    absorbed: list[Node] = field(default_factory=list)

    def scaled_weight(self) -> Tensor:
        """The weight that the call takes: scaled, with its input channels last or a matrix."""
        weight = self.weight
        scale = self.scale.to(torch.promote_types(weight.dtype, torch.float32))
        if self.function is megarray.conv_transpose2d:
            groups = self.options["groups"]
            scale = scale.view(groups, -1).repeat_interleave(len(weight) // groups, 0)
        scale = scale.view(*scale.shape, *[1] * (weight.ndim - scale.ndim))
        weight = (weight * scale).to(weight.dtype)
        return weight.T if self.options.get("transpose_b") is False else weight.movedim(1, -1)


def find_layers(graph: Graph) -> dict[Node, Layer]:
    """The graph's layers, each under the last node that it computes."""
    layers: dict[Node, Layer] = {}
    taken: set[Node] = set()
    for node in graph.nodes:
        if node in taken or constant(node) is not None or not shape(node):
            continue
        if layer := _convolution(node) or _linear(node) or _lone_norm(node):
            taken.add(node)
            while len(node.users) == 1:  # Any other user would need the value as it is.
                user = next(iter(node.users))
                if user in taken or not _absorb(layer, node, user):
                    break
                layer.absorbed.append(node)
                taken.add(node := user)
            layers[node] = layer
    return layers


def _start(
    function: Any, node: Node, inp: Node, weight: Any, bias: Any, axes: Axes, **options: Any
) -> Layer | None:
    if weight is None or not shape(inp) or (bias is not None and constant(bias) is None):
        return None
    if not traced(inp).dtype == weight.dtype == traced(node).dtype:
        return None
    ones = torch.ones(nodes.hint(traced(node).shape[axes[-1]]) or 0, dtype=torch.float64)
    bias = 0 * ones if bias is None else constant(bias) * ones
    return Layer(function, inp, axes, weight, bias, ones, axes, options)


def _convolution(node: Node) -> Layer | None:
    if (function := CONVOLUTIONS.get(node.target)) is None:
        return None
    options = arguments(node)
    inp, weight, bias = (options.pop(name) for name in ("self", "weight", "bias"))
    if traced(inp).ndim != traced(weight).ndim or not is_static(*options.values()):
        return None
    is_signal = function is megarray.conv1d
    for name, value in options.items():
        if isinstance(value, list | tuple):
            options[name] = value[0] if is_signal else nodes.pair(value)
    options["format"], axes = "NLC" if is_signal else "NHWC", nodes.channels_last(traced(inp).ndim)
    layer = _start(function, node, inp, constant(weight), bias, axes, **options)
    if layer and function is not megarray.conv_transpose2d:
        _absorb_padding(layer)
    return layer


def _absorb_padding(layer: Layer) -> None:
    """Take over a pad before a convolution that has none. Its sizes may vary with the image's."""
    pad = layer.inp
    if pad.target not in (aten.pad.default, aten.constant_pad_nd.default):
        return
    given, count = arguments(pad), 2 * (len(layer.axes) - 2)
    sides = [*given["pad"], *[0] * (count - len(given["pad"]))]
    if layer.options["padding"] not in (0, (0, 0), "valid") or given["value"] or len(sides) > count:
        return
    examples = [nodes.hint(traced(side)) for side in sides]
    if shape(given["self"]) and all(n is not None and n >= 0 for n in examples):
        layer.inp, layer.pad = given["self"], pad
        layer.options["border_mode"] = BORDERS[given.get("mode", "constant")]
        across, down = tuple(sides[:2]), tuple(sides[2:])
        layer.options["padding"] = (down, across) if down else across


def _linear(node: Node) -> Layer | None:
    inp: Any
    if node.target == aten.linear.default:
        inp, matrix, bias = arguments(node).values()
    elif node.target in (aten.matmul.default, aten.mm.default):
        (inp, matrix), bias = arguments(node).values(), None
    elif node.target == aten.addmm.default:
        bias, inp, matrix, *factors = arguments(node).values()
        if factors != [1, 1]:
            return None
    else:
        return None
    weight = constant(matrix)
    if weight is None or weight.ndim != 2 or (bias is not None and traced(bias).ndim > 1):
        return None
    weight = weight if node.target == aten.linear.default else weight.T
    axes = tuple(range(traced(node).ndim))
    # The kernels for many tokens read a weight by outputs, and those for a few rows by inputs.
    return _start(megarray.matmul, node, inp, weight, bias, axes, transpose_b=len(axes) > 2)


def _lone_norm(node: Node) -> Layer | None:
    """A batch norm that follows no layer is a depthwise filter of one tap."""
    if node.target != aten.batch_norm.default or traced(node).ndim != 4:
        return None
    inp, channels = arguments(node)["self"], nodes.hint(traced(node).shape[1]) or 0
    ones = torch.ones(channels, 1, 1, 1, dtype=traced(node).dtype)
    options: dict[str, Any] = {"groups": channels, "format": "NHWC"}
    layer = _start(megarray.conv2d, node, inp, ones, None, nodes.channels_last(4), **options)
    return layer if layer and _absorb(layer, inp, node) else None


def _absorb(layer: Layer, last: Node, node: Node) -> bool:
    """Have a layer that ends at ``last`` compute ``node`` too, if it can."""
    if not isinstance(node.target, torch._ops.OpOverload) or not shape(node):
        return False
    if axes := nodes.permutation(node):
        layer.axes = tuple(map(axes.index, layer.axes))
        return True
    if "nonlinear_mode" in layer.options or not nodes.are_alike(last, node):
        return False
    given = arguments(node)
    if activation := _activation(node.target, given):
        layer.options["nonlinear_mode"] = activation
        return True
    if layer.residual is not None:
        return False
    if affine := _affine(node.target, given, last, layer.axes[-1]):
        scale, bias = layer.scale * affine[0], layer.bias * affine[0] + affine[1]
        largest = max(-layer.weight.min().item(), layer.weight.max().item()) * scale.abs().max()
        if not (largest < torch.finfo(layer.weight.dtype).max and bias.isfinite().all()):
            return False
        layer.scale, layer.bias = scale, bias
        return True
    if node.target == aten.add.Tensor and given["alpha"] == 1:
        other = given["other" if given["self"] is last else "self"]
        if other is not last and nodes.are_alike(other, last):
            layer.residual = other, layer.axes
            return True
    return False


def _activation(target: Any, given: dict[str, Any]) -> Any:
    """A call's ``nonlinear_mode``, or None."""
    numbers = [value for name, value in given.items() if name != "self"]
    if not is_static(numbers):
        return None
    if target == aten.gelu.default:
        return "gelu" if numbers == ["none"] else None
    if target == aten.leaky_relu.default:
        return ("leaky_relu", *numbers) if math.isfinite(numbers[0]) else None
    if target in (aten.hardtanh.default, aten.clamp.default):
        limits = zip(numbers, (-math.inf, math.inf), strict=True)
        low, high = (default if x is None else x for x, default in limits)
        return ("clip", low, high) if low <= high else None
    return ACTIVATIONS.get(target)


def _affine(target: Any, given: dict[str, Any], last: Node, axis: int) -> tuple[Any, Any] | None:
    """(scale, shift) of a call that applies constants to each channel of ``last``."""
    if target == aten.batch_norm.default:
        parts = [given[name] for name in ("running_mean", "running_var", "weight", "bias")]
        if given["training"] or axis != 1 or any(x and constant(x) is None for x in parts):
            return None
        mean, variance, gamma, beta = (x and constant(x).double() for x in parts)
        scale = (variance + given["eps"]).rsqrt() * (1 if gamma is None else gamma)
        return scale, (0 if beta is None else beta) - mean * scale
    if target not in (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor, aten.div.Tensor):
        return None
    is_first, alpha = given["self"] is last, given.get("alpha", 1)
    value = _per_channel(given["other" if is_first else "self"], axis - traced(last).ndim)
    if value is None or not is_static(alpha):
        return None
    if target == aten.mul.Tensor:
        return value, 0
    if target == aten.div.Tensor:
        return (1 / value, 0) if is_first else None
    alpha = -alpha if target == aten.sub.Tensor else alpha
    return (1, alpha * value) if is_first else (alpha, value)


def _per_channel(x: Any, axis: int) -> Tensor | None:
    """A number, or a constant that varies only along ``axis``, which counts from the end."""
    value = constant(x) if isinstance(x, Node) else x
    if value is None:
        return None
    value = torch.as_tensor(value, dtype=torch.float64)
    channels = value.shape[axis] if value.ndim >= -axis else 1
    return value.reshape(-1) if value.numel() == channels else None
