"""Tensors that PyTorch is tracing, on which a call is only planned."""

import math
from typing import Any

import numpy as np

from megarray.arrays import Array, DType, Shape
from megarray.devices import Place
from megarray.interop.pytorch import TorchAdapter


class Abstract:
    """An array without values. Its sizes may be PyTorch's symbols, which have no hash."""

    def __init__(self, shape: Shape, dtype: DType, device: Any) -> None:
        self.shape, self.dtype, self.device = shape, dtype, device
        self.ndim, self.size = len(shape), math.prod(shape)

    def __getitem__(self, key: Any) -> "Abstract":
        """``key`` may add and drop axes, but must not cut one."""
        sizes = dict(enumerate((1, *self.shape), 1))
        kept = np.broadcast_to(0, tuple(sizes)[1:])[key].shape
        return self.reshape(tuple(sizes[number] for number in kept))

    def reshape(self, *shape: Any) -> "Abstract":
        return Abstract(shape[0] if isinstance(shape[0], tuple) else shape, self.dtype, self.device)


class AbstractAdapter(TorchAdapter):
    def accept(self, op: str, name: str, x: Any) -> Array:
        return x

    def borrow(self, op: str, name: str, x: Array, place: Place) -> Array:
        """Ones stand for a parameter's values, which the real call checks."""
        return np.ones([int(size) for size in x.shape], x.dtype)
