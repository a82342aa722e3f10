"""Reading the nodes of an exported graph. A constant is a node with ``meta["constant"]``."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
Axes = tuple[int, ...]
map_arg: Callable[[Any, Callable[[Node], Any]], Any] = torch.fx.map_arg


def arguments(node: Node) -> dict[str, Any]:
    """Every argument of an ATen call by name. The first is "self", whatever the schema calls it."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    names = ["self", *(x.name for x in schema[1:])]
    defaults = {name: x.default_value for name, x in zip(names, schema, strict=True)}
    return defaults | dict(zip(names, node.args, strict=False)) | node.kwargs


def constant(x: Any) -> Any:
    """The value of a node that depends on no input, or else None."""
    return x.meta.get("constant") if isinstance(x, Node) else None


def traced(x: Any) -> Any:
    """What a node held during the trace. Any other argument stands for itself."""
    return x.meta.get("val") if isinstance(x, Node) else x


def hint(size: Any) -> int | None:
    """A size as the example had it, or None for one that depends on the data."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def shape(x: Any) -> tuple[int, ...] | None:
    """The example's shape, if ``x`` is a dense tensor of floats that no kernel would refuse."""
    value = traced(x)
    if not is_dense(value) or value.dtype not in FLOATS:
        return None
    sizes: Any = tuple(map(hint, value.shape))
    return sizes if all(sizes) and value.is_cpu else None


def are_alike(a: Any, b: Any) -> bool:
    """Whether two operands of one elementwise call have the same shape and type.

    The example decides, since the trace's guards admit only sizes that broadcast as it did.
    """
    return shape(a) is not None and shape(a) == shape(b) and traced(a).dtype == traced(b).dtype


def is_static(*values: Any) -> bool:
    """Whether these arguments are plain numbers, or lists of them."""
    return not any(
        not is_static(*x) if isinstance(x, list | tuple) else isinstance(x, Node) for x in values
    )


def pair(values: Any) -> tuple[Any, ...]:
    """ATen lets one number stand for both axes of an image."""
    values = tuple(values) if isinstance(values, list | tuple) else (values,)
    return values * 2 if len(values) == 1 else values


def channels_last(ndim: int) -> Axes:
    return (0, *range(2, ndim), 1)


def inverse(axes: Axes) -> Axes:
    return tuple(map(axes.index, range(len(axes))))


def permutation(node: Node) -> Axes | None:
    """The axes of a node that only permutes them."""
    if node.target not in (aten.permute.default, aten.transpose.int) or not shape(node):
        return None
    given, ndim = arguments(node), traced(node).ndim
    if "dims" in given:
        return tuple(axis % ndim for axis in given["dims"])
    first, second = given["dim0"] % ndim, given["dim1"] % ndim
    return tuple({first: second, second: first}.get(axis, axis) for axis in range(ndim))
