"""What the library needs to know about an array, whichever library made it.

Plans and formulas name every element type by its NumPy dtype.
"""

from contextlib import suppress
from types import ModuleType
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

Array: TypeAlias = Any
Namespace: TypeAlias = Any
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT32, FLOAT64, INT32, INT64, UINT64 = map(np.dtype, ("f4", "f8", "i4", "i8", "u8"))
# Kernels compute on these. Kinds and sizes do not tell them apart: float8_e5m2 is of kind "f".
REAL_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))
# Operators that only move elements take complex numbers and long doubles too.
MOVABLE_DTYPES = REAL_DTYPES | frozenset(map(np.dtype, "FDgG"))


def namespace(x: Array) -> ModuleType:
    """The array API namespace of ``x``. NumPy's own conforms, and wrapping it is slow to import."""
    if isinstance(x, np.ndarray | np.generic):
        return np
    return array_api_compat.array_namespace(x)


def numpy_dtype(dtype: Any) -> DType:
    """The native-endian NumPy twin of any library's dtype. Raises TypeError if there is none."""
    if isinstance(dtype, np.dtype):
        return dtype if dtype.isnative else dtype.newbyteorder("=")
    if not isinstance(dtype, (str, type)):
        dtype = str(dtype).rpartition(".")[2]  # "torch.float32", "array_api_strict.int8"
    try:
        return numpy_dtype(np.dtype(dtype))
    except (SyntaxError, ValueError) as error:  # NumPy parses a string with commas as Python
        raise TypeError(f"{dtype!r} names no dtype") from error


def supported_dtype(op: str, name: str, dtype: Any) -> DType:
    """The NumPy twin of an operand's dtype, if any operator takes it."""
    with suppress(TypeError):
        if (twin := numpy_dtype(dtype)) in MOVABLE_DTYPES:
            return twin
    if isinstance(dtype, np.dtype) and dtype.kind in "OSUTMm":
        raise TypeError(f"{op}: {name} must be an array of numbers, got dtype {dtype}")
    raise TypeError(f"{op}: {name} has unsupported dtype {dtype}; use float32")


def check_unmasked(op: str, name: str, x: Any) -> None:
    # Asking for ``np.ma`` would import it, and other libraries' masked arrays are not of its class.
    if isinstance(x, np.ndarray) and hasattr(x, "mask"):
        raise TypeError(f"{op}: {name} is a masked array, whose mask would be lost; use .filled()")


def cast(xp: Namespace, x: Array, dtype: DType) -> Array:
    """``x`` as ``dtype``; not a copy if it has that type already."""
    return xp.astype(x, getattr(xp, dtype.name), copy=False)


def reshaped_view(x: Array, shape: Shape) -> Array:
    """The memory of a C-contiguous array in another shape."""
    if hasattr(x, "reshape"):
        return x.reshape(shape)
    return namespace(x).reshape(x, shape, copy=None if 0 in shape else False)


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
