"""What a frozen graph calls besides megarray's operators and PyTorch's. Arrays are NumPy's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from megarray.arrays import Array, bfloat16
from megarray.config import OPENMP

LARGE = 150_000  # From so many elements, PyTorch makes up for its slower start.


def to_array(tensor: Tensor) -> Array:
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy(force=True).view(bfloat16())
    try:
        return tensor.numpy()
    except RuntimeError:  # It requires grad or is negated. Forcing costs three more calls.
        return tensor.numpy(force=True)


def to_tensor(array: Array) -> Tensor:
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def transpose(array: Array, axes: tuple[int, ...]) -> Array:
    return array.transpose(axes)


def flatten(array: Array) -> Array:
    return array.reshape(len(array), array.shape[-1])


def _suits_pytorch(array: Array) -> bool:
    """NumPy is slow on 16-bit floats and has one thread, but starts sooner."""
    if array.itemsize < 4:
        return True
    return array.size >= LARGE and (OPENMP.get() is not None or torch.get_num_threads() == 1)


def elementwise(name: str, a: Array, b: Array, in_place: bool) -> Array:
    """``name`` is "add" or "multiply", which both libraries spell alike."""
    if _suits_pytorch(a):
        left = to_tensor(a)
        result = getattr(torch, name)(left, to_tensor(b), out=left if in_place else None)
        return a if in_place else to_array(result)
    with np.errstate(all="ignore"):
        return getattr(np, name)(a, b, a if in_place else None)


def concatenate(arrays: list[Array], axis: int) -> Array:
    if _suits_pytorch(arrays[0]):
        return to_array(torch.cat([to_tensor(x) for x in arrays], axis))
    return np.concatenate(arrays, axis)


def laid_out(tensor: Tensor, axes: tuple[int, ...], back: tuple[int, ...]) -> Tensor:
    """``tensor``, with ``axes`` as the order of its strides. ``back`` is their inverse."""
    permuted = tensor.permute(axes)
    return tensor if permuted.is_contiguous() else permuted.contiguous().permute(back)


def detached_from(value: Any, weights: list[Tensor]) -> Any:
    """A result that its new owner can change without changing a weight."""
    core: Any = torch._C
    if not isinstance(value, Tensor):
        return value
    is_shared = value.layout != torch.strided or any(core._is_alias_of(value, x) for x in weights)
    return value.clone() if is_shared else value
