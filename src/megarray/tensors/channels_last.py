"""A channels-last tensor is an NHWC batch under NCHW's axes, so its calls run as NHWC ones."""

import sys
from functools import cache, partial
from typing import Any

from megarray import interop
from megarray.arrays import Array
from megarray.dispatch import as_operand, values_of
from megarray.interop.pytorch import RecordingError, is_tensor
from megarray.prepacked import Prepacked, derived
from megarray.quantized import QuantizedArray, QuantizedType, typed
from megarray.tensors.entries import Entry

CHANNELS, LAST = -3, -1


def holds(x: Any) -> bool:
    """Whether ``x`` is a tensor, perhaps quantized, that is channels last and not also NCHW."""
    x = x.values if type(x) is QuantizedArray else x
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(x, torch.Tensor) or x.layout != torch.strided:
        return False
    return not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)


def applies(entry: Entry, arguments: dict[str, Any]) -> bool:
    """Whether the call is elementwise or reads NCHW, and leaves its result's layout open."""
    format = arguments.get("format", entry.format or "NCHW")
    return isinstance(format, str) and format.upper() == "NCHW" and not arguments.get("out_format")


@cache
def _order(ndim: int, source: int, target: int) -> tuple[int, ...]:
    axes = list(range(ndim))
    axes.insert(target % ndim, axes.pop(source))
    return tuple(axes)


def _moved_type(qtype: Any, order: tuple[int, ...]) -> Any:
    if not isinstance(qtype, QuantizedType) or qtype.axis is None:
        return qtype
    if not -len(order) <= qtype.axis < len(order):
        return qtype
    scheme = qtype.scheme._replace(axis=order.index(qtype.axis % len(order)))
    return QuantizedType.trusted(scheme, qtype.scales, qtype.zero_points)


def _permuted(values: Array, order: tuple[int, ...]) -> Array:
    return interop.adapter_of(values).permute(values, order)


def _moved(x: Any, source: int, target: int) -> Any:
    """A view of a batch or a weight with one axis moved. Anything smaller stays as it is."""
    if x is None or len(x.shape) < 4:
        return x
    order = _order(len(x.shape), source, target)
    if isinstance(x, Prepacked):
        return derived(x, "channels last", partial(_moved_weight, order, x.qtype))
    if isinstance(x, QuantizedArray):
        return typed(_permuted(x.values, order), _moved_type(x.qtype, order))
    return _permuted(x, order)


def _moved_weight(order: tuple[int, ...], qtype: Any, values: Array) -> Prepacked:
    return Prepacked(_permuted(values, order), _moved_type(qtype, order))


def _shaped(op: str, name: str, x: Any) -> Any:
    """``x`` as something that has axes to move. The call itself checks a tensor."""
    return x if is_tensor(values_of(x)) else as_operand(op, name, x)


def _in_nhwc(entry: Entry, arguments: dict[str, Any]) -> Any:
    moved = arguments | ({"format": "NHWC"} if entry.format else {})
    for name, x in arguments.items():
        if name == "out":
            moved[name] = _moved(x, CHANNELS, LAST) if hasattr(x, "shape") else x
        elif name in entry.images:
            moved[name] = _moved(_shaped(entry.function.__name__, name, x), CHANNELS, LAST)
        elif isinstance(x, QuantizedType):
            moved[name] = _moved_type(x, _order(4, CHANNELS, LAST))
    result, out = entry.function(**moved), arguments.get("out")
    return _moved(result, LAST, CHANNELS) if out is None else out


def call(entry: Entry, arguments: dict[str, Any]) -> Any:
    """Run a call whose first argument ``holds``."""
    if applies(entry, arguments):
        try:
            return _in_nhwc(entry, arguments)
        except RecordingError:
            raise
        except (TypeError, ValueError):
            pass  # The call below raises it again, about the shapes that the user knows.
    return entry.function(**arguments)
