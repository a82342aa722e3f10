"""``to_device`` and ``prepack``: putting operands where, and as, later calls want them."""

from typing import Any

from megarray.arrays import Array, namespace
from megarray.config import checked_device, current
from megarray.devices import activated, place_of, resolve
from megarray.ops.operands import as_operand, moved, values_of
from megarray.prepacked import Prepacked


def to_device(x: Array, device: str) -> Array:
    """``x`` on "cpu", "cuda", "cuda:N" or "auto" (the GPU if one works); no copy if it is there.

    Quantized arrays and prepacked weights keep their kind. A GPU that cannot be used raises
    ``DeviceError``.

    >>> to_device([1, 2], "cpu")
    array([1, 2])
    """
    op = "to_device"
    return moved(as_operand(op, "x", x), resolve(op, checked_device(op, device)))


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
        weight = moved(weight, resolve("prepack", checked_device("prepack", device)))
    if isinstance(weight, Prepacked):
        return weight
    values = values_of(weight)
    with activated(place_of(values)):
        copy = namespace(values).asarray(values, copy=True)
    return Prepacked(copy, getattr(weight, "qtype", None))
