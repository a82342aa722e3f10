"""What the library needs to know about an array, whichever library made it.

Plans and formulas name every element type by its NumPy dtype.
"""

from types import ModuleType
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

Array: TypeAlias = Any
Namespace: TypeAlias = Any
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT32, FLOAT64, INT32, INT64, UINT64 = map(np.dtype, ("f4", "f8", "i4", "i8", "u8"))


def namespace(x: Array) -> ModuleType:
    """The array API namespace of ``x``. NumPy's own conforms, and wrapping it is slow to import."""
    if isinstance(x, np.ndarray | np.generic):
        return np
    return array_api_compat.array_namespace(x)


def numpy_dtype(dtype: Any) -> DType:
    """The native-endian NumPy twin of any library's dtype. Raises TypeError if there is none."""
    if isinstance(dtype, np.dtype | str | type):
        return np.dtype(dtype).newbyteorder("=")
    return np.dtype(str(dtype).rpartition(".")[2])  # "torch.float32", "array_api_strict.int8"


def cast(xp: Namespace, x: Array, dtype: DType) -> Array:
    """``x`` as ``dtype``; not a copy if it has that type already."""
    return xp.astype(x, getattr(xp, dtype.name), copy=False)


def beside(like: Array, values: Any, dtype: DType | None = None) -> Array:
    """``values``, from the host or already there, on the device of ``like``."""
    xp = namespace(like)
    wanted = None if dtype is None else getattr(xp, dtype.name)
    return xp.asarray(values, dtype=wanted, device=array_api_compat.device(like))


def empty_beside(like: Array, shape: Shape, dtype: DType) -> Array:
    """A new array on the device of ``like``."""
    xp = namespace(like)
    return xp.empty(shape, dtype=getattr(xp, dtype.name), device=array_api_compat.device(like))


def full_beside(like: Array, shape: Shape, value: complex) -> Array:
    """A new array of one value, with the dtype and device of ``like``."""
    return namespace(like).full(
        shape, value, dtype=like.dtype, device=array_api_compat.device(like)
    )
