"""The calls between layers that can take their arrays as they are: pools, means, joins, gates."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Node

import megarray
from megarray.torch import nodes, steps
from megarray.torch.nodes import Axes, arguments, aten, is_static, pair, shape, traced

NHWC = nodes.channels_last(4)
ON_IMAGES = {"format": "NHWC", "device": "cpu"}
MEANS = (aten.mean.dim, aten.adaptive_avg_pool2d.default)


class ArrayCall(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]  # A node among them stands for the array of value.permute(inp_axes).
    options: dict[str, Any]
    inp_axes: Axes = NHWC
    axes: Axes = NHWC  # The call returns the node's value.permute(axes).


def array_call(node: Node, held: Mapping[Node, Axes]) -> ArrayCall | None:
    """A call for ``node``, given the axes of those of its inputs that are arrays already."""
    if not shape(node) or not isinstance(node.target, torch._ops.OpOverload):
        return None
    target = node.target
    if any(traced(x).dtype != traced(node).dtype for x in held):
        return None
    if target in (aten.max_pool2d.default, aten.avg_pool2d.default):
        return _pool(arguments(node)) if traced(node).ndim == 4 else None
    if not held or not target._schema.arguments:
        return None
    given = arguments(node)
    if target == aten.cat.default:
        return _concatenation(given["self"], given["dim"], held)
    if target in (aten.add.Tensor, aten.mul.Tensor):
        return _elementwise(node, given, held)
    if list(held.items()) != [(given["self"], NHWC)]:
        return None
    if target == aten.flatten.using_ints:
        return _flattening(given["self"], node)
    return _mean(given) if target in MEANS else None


def _concatenation(parts: list[Node], dim: int, held: Mapping[Node, Axes]) -> ArrayCall | None:
    axes = held.get(parts[0])
    if axes is None or any(held.get(x) != axes for x in parts):
        return None
    return ArrayCall(steps.concatenate, (parts, axes.index(dim % len(axes))), {}, axes, axes)


def _elementwise(node: Node, given: dict[str, Any], held: Mapping[Node, Axes]) -> ArrayCall | None:
    a, b = given["self"], given["other"]
    if given.get("alpha", 1) != 1 or a not in held or held[a] != held.get(b):
        return None
    a, b = (a, b) if shape(a) == shape(node) else (b, a)
    # Means keep no view of their input, so after them a squeeze-excite gate may overwrite it.
    is_last = all(x is node or (x < node and x.target in MEANS) for x in a.users)
    name = "add" if node.target == aten.add.Tensor else "multiply"
    args = name, a, b, is_last and shape(a) == shape(node)
    return ArrayCall(steps.elementwise, args, {}, held[a], held[a])


def _mean(given: dict[str, Any]) -> ArrayCall | None:
    if "output_size" in given:
        given = {**given, "dim": [2, 3] if pair(given["output_size"]) == (1, 1) else None}
    if sorted(axis % 4 for axis in given["dim"] or ()) != [2, 3]:
        return None
    keeps = given.get("keepdim", True)
    args = given["self"], (1, 2), keeps
    return ArrayCall(megarray.mean, args, {"device": "cpu"}, NHWC, NHWC if keeps else (0, 1))


def _pool(given: dict[str, Any]) -> ArrayCall | None:
    window = [pair(given[name] or given["kernel_size"]) for name in ("kernel_size", "stride")]
    if not is_static(window, given["padding"]) or given.get("divisor_override") is not None:
        return None
    args = given["self"], *window, pair(given["padding"])
    options = {"ceil_mode": given["ceil_mode"], **ON_IMAGES}
    if "dilation" in given:
        is_dense = pair(given["dilation"]) == (1, 1)
        return ArrayCall(megarray.max_pool2d, args, options) if is_dense else None
    mode = "average" if given["count_include_pad"] else "average_count_exclude_padding"
    return ArrayCall(megarray.avg_pool2d, (*args, mode), options)


def _flattening(inp: Node, node: Node) -> ArrayCall | None:
    """The result is a view that may be overwritten, so nothing else may use ``inp``."""
    is_one_pixel = all(type(n) is int and n == 1 for n in traced(inp).shape[2:])
    if is_one_pixel and len(inp.users) == 1 and shape(node) == (shape(inp) or ())[:2]:
        return (
            ArrayCall(steps.flatten, (inp,), {}, NHWC, (0, 1)) if node.args[1:2] == (1,) else None
        )
    return None
