"""What the library needs to know about an array, whichever library made it.

Plans and formulas name every element type by its NumPy dtype.
"""

from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

Array: TypeAlias = Any
Namespace: TypeAlias = Any
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT32, FLOAT64 = map(np.dtype, ("f4", "f8"))
UINT8, INT32, INT64, UINT64 = map(np.dtype, ("u1", "i4", "i8", "u8"))
# Kernels compute on these and on bfloat16. No kind tells them: float8_e5m2 is of kind "f" too.
REAL_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))
# Operators that only move elements take complex numbers and long doubles too.
MOVABLE_DTYPES = REAL_DTYPES | frozenset(map(np.dtype, "FDgG"))


@cache
def bfloat16() -> DType:
    """NumPy and CuPy have this type from ml_dtypes, which only its first use imports."""
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def kind_of(dtype: DType) -> str:
    """``dtype.kind``, but "f" for bfloat16, which NumPy takes for raw bytes."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def is_float(dtype: DType) -> bool:
    return kind_of(dtype) == "f"


def is_half(dtype: DType) -> bool:
    """Whether ``dtype`` is float16 or bfloat16, which are only stored, and computed in float32."""
    return dtype.itemsize == 2 and is_float(dtype)


def is_real(dtype: DType) -> bool:
    """Whether kernels compute on ``dtype`` as it is."""
    return dtype in REAL_DTYPES or (is_bfloat16(dtype) and dtype.isnative)


def promoted(a: DType, b: DType) -> DType:
    """NumPy's promoted type. Like float16, bfloat16 absorbs only bytes."""
    if not (is_bfloat16(a) or is_bfloat16(b)):
        return np.promote_types(a, b)
    other = b if is_bfloat16(a) else a
    is_absorbed = is_bfloat16(other) or other.itemsize == 1
    return bfloat16() if is_absorbed else np.promote_types(FLOAT32, other)


def largest_float(dtype: DType) -> float:
    return (2 - 2.0**-7) * 2.0**127 if is_bfloat16(dtype) else float(np.finfo(dtype).max)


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
    if dtype == "bfloat16":
        return bfloat16()
    try:
        return numpy_dtype(np.dtype(dtype))
    except (SyntaxError, ValueError) as error:  # NumPy parses a string with commas as Python
        raise TypeError(f"{dtype!r} names no dtype") from error


def supported_dtype(op: str, name: str, dtype: Any) -> DType:
    """The NumPy twin of an operand's dtype, if any operator takes it."""
    with suppress(TypeError):
        if (twin := numpy_dtype(dtype)) in MOVABLE_DTYPES or is_bfloat16(twin):
            return twin
    if isinstance(dtype, np.dtype) and dtype.kind in "OSUTMm":
        raise TypeError(f"{op}: {name} must be an array of numbers, got dtype {dtype}")
    raise TypeError(f"{op}: {name} has unsupported dtype {dtype}; use float32")


def check_unmasked(op: str, name: str, x: Any) -> None:
    # Asking for ``np.ma`` would import it, and other libraries' masked arrays are not of its class.
    if isinstance(x, np.ndarray) and hasattr(x, "mask"):
        raise TypeError(f"{op}: {name} is a masked array, whose mask would be lost; use .filled()")


def library_dtype(xp: Namespace, dtype: DType) -> Any:
    """``dtype`` as ``xp`` spells it. NumPy and CuPy take bfloat16, but have no name for it."""
    if (own := getattr(xp, name := dtype.name, None)) is not None:
        return own
    if isinstance(xp.float32, type | np.dtype):
        return dtype
    raise TypeError(f"{xp.__name__} has no {name}; ask for another out_dtype, such as float32")


def rounded_to_odd(x: Array) -> Array:
    """float64 cut to 14 bits, the last of which is set if any was lost.

    Rounding that to a 16-bit float by way of float32 is the same as rounding ``x`` once.
    """
    bits, dropped = x.view(UINT64), 2**39 - 1
    return ((bits | (bits & dropped) + dropped) >> 39 << 39).view(FLOAT64)


def cast(xp: Namespace, x: Array, dtype: DType) -> Array:
    """``x`` as ``dtype``; not a copy if it has that type already."""
    if is_bfloat16(dtype) and x.dtype == xp.float64:  # Some releases of ml_dtypes round twice.
        x = xp.astype(rounded_to_odd(x), xp.float32)
    return xp.astype(x, library_dtype(xp, dtype), copy=False)


def reshaped_view(x: Array, shape: Shape) -> Array:
    """The memory of a C-contiguous array in another shape."""
    if hasattr(x, "reshape"):
        return x.reshape(shape)
    return namespace(x).reshape(x, shape, copy=None if 0 in shape else False)


def beside(like: Array, values: Any, dtype: DType | None = None) -> Array:
    """``values``, from the host or already there, on the device of ``like``."""
    xp = namespace(like)
    wanted = None if dtype is None else library_dtype(xp, dtype)
    return xp.asarray(values, dtype=wanted, device=array_api_compat.device(like))


def empty_beside(like: Array, shape: Shape, dtype: DType) -> Array:
    """A new array on the device of ``like``."""
    xp = namespace(like)
    return xp.empty(shape, dtype=library_dtype(xp, dtype), device=array_api_compat.device(like))


def full_beside(like: Array, shape: Shape, value: complex) -> Array:
    """A new array of one value, with the dtype and device of ``like``."""
    return namespace(like).full(
        shape, value, dtype=like.dtype, device=array_api_compat.device(like)
    )
