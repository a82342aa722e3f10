"""``to_device`` and ``prepack``: putting operands where, and as, later calls want them."""

from functools import partial
from typing import Any

from array_api_compat import is_dask_array

from megarray import guests, tensors
from megarray.arrays import Array, namespace
from megarray.config import checked_device, current
from megarray.devices import HOST, activated, move, place_of, resolve
from megarray.dispatch import as_operand, mapped, values_of
from megarray.dispatch.routing import brought
from megarray.pickles import pickle_as
from megarray.prepacked import Prepacked
from megarray.quantized import typed


def _placed(op: str, name: str, x: Any, device: Any) -> Any:
    """A checked operand on ``device``, in its own kind where that exists there."""
    values, device = values_of(x), checked_device(op, device)
    if tensors.is_tensor(values):
        place = tensors.destination(op, device)
        if tensors.home(op, values) == place:
            return x
        return mapped(x, partial(tensors.moved, place=place), ("tensor", place))
    place = resolve(op, device)
    if is_dask_array(values):
        if place_of(values._meta) == place:
            return x
        meta = move(values._meta, place)
        return mapped(x, lambda chunks: chunks.map_blocks(move, place, meta=meta), place)
    if values is not None and place == guests.home(op, values):
        return x
    return brought(op, name, x, place)


def to_device(x: Array, device: str) -> Array:
    """``x`` on "cpu", "cuda", "cuda:N" or "auto" (the GPU if one works); no copy if it is there.

    Tensors, Dask arrays, quantized arrays and prepacked weights keep their kind. A GPU that cannot
    be used raises ``DeviceError``.

    >>> to_device([1, 2], "cpu")
    array([1, 2])
    """
    op = "to_device"
    # PyTorch moves its own tensors, with their gradients and in any dtype.
    return _placed(op, "x", x if tensors.is_tensor(x) else as_operand(op, "x", x), device)


def _private_copy(values: Array) -> Array:
    if is_dask_array(values):
        return values.copy()
    if guests.is_guest(values):
        if guests.home("prepack", values) != HOST:
            return values.clone()  # a tensor, so that work on it follows PyTorch's stream
        values = guests.lent("prepack", "weight", values, HOST)
    with activated(place_of(values)):
        return namespace(values).asarray(values, copy=True)


def prepack(weight: Array, *, device: str | None = None) -> Any:
    """Copy a ``conv2d`` weight or ``matmul``'s ``inp2``, and keep its packed forms between calls.

    The result is accepted wherever the array is. Later changes to the array do not reach it.

    >>> filters = prepack(np.ones((4, 1, 3, 3), np.float32))
    >>> conv2d(np.ones((1, 1, 5, 5), np.float32), filters).shape
    (1, 4, 3, 3)
    """
    if weight is None:
        raise TypeError("prepack: weight must be an array, got None")
    weight, device = as_operand("prepack", "weight", weight), device or current().device
    if device is not None:
        weight = _placed("prepack", "weight", weight, device)
    if isinstance(weight, Prepacked):
        return weight
    qtype = None if values_of(weight) is weight else weight.qtype
    return Prepacked(_private_copy(values_of(weight)), qtype)


pickle_as(Prepacked, prepack, lambda weight: (typed(weight.values, weight.qtype),))
