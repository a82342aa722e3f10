"""``to_device`` and ``prepack``: putting operands where, and as, later calls want them."""

from typing import Any

import numpy as np

from megarray.arrays import Array
from megarray.config import checked_device, current
from megarray.cpu.common.buffers import aligned_empty
from megarray.dispatch import Role
from megarray.dispatch.operands import Operand
from megarray.dispatch.placement import transfer_operand
from megarray.interop.kinds import TORCH
from megarray.interop.pytorch import is_tensor
from megarray.pickles import pickle_as
from megarray.prepacked import Prepacked
from megarray.quantized import typed


def to_device(x: Array, device: str) -> Array:
    """Move ``x`` to "cpu", "cuda", "cuda:N" or "auto", which is the GPU if one works.

    An array that is already there is not copied. Tensors, Dask arrays, quantized arrays and
    prepacked weights keep their kind. A GPU that cannot be used raises ``DeviceError``.

    >>> to_device([1, 2], "cpu")
    array([1, 2])
    """
    op, role = "to_device", Role("x")
    device = checked_device(op, device)
    if x is None:
        return None
    # PyTorch moves its own tensors, with their gradients, in any dtype and under any tracer.
    operand = Operand(role, TORCH, x) if is_tensor(x) else Operand.of(op, role, x)
    return transfer_operand(op, operand, device)


def _aligned(x: Array) -> Array:
    """Some kernels read a weight as it is stored, and are slowed by loads across cache lines."""
    if type(x) is not np.ndarray or not x.flags.c_contiguous:
        return x
    moved = aligned_empty(x.shape, x.dtype)
    moved[...] = x
    return moved


def prepack(weight: Array, *, device: str | None = None) -> Any:
    """Copy a layer's weight or ``matmul``'s ``inp2``, and keep its packed forms between calls.

    The result is accepted wherever the array is. Later changes to the array do not reach it.

    >>> filters = prepack(np.ones((4, 1, 3, 3), np.float32))
    >>> conv2d(np.ones((1, 1, 5, 5), np.float32), filters).shape
    (1, 4, 3, 3)
    """
    op, role = "prepack", Role("weight")
    if weight is None:
        raise TypeError(f"{op}: weight must be an array, got None")
    operand, device = Operand.of(op, role, weight), current().device if device is None else device
    if device is not None:
        operand = Operand.of(op, role, transfer_operand(op, operand, checked_device(op, device)))
    _, adapter, values, qtype, prepacked = operand
    return prepacked or Prepacked(_aligned(adapter.copy(op, role.name, values)), qtype)


pickle_as(Prepacked, prepack, lambda weight: (typed(weight.stored, weight.qtype),))
