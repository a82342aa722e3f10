"""Values as kernels take them. CuPy passes an argument's bytes on without checking its type."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import Array, DType
from megarray.cuda.sources import instance
from megarray.plans.encoding import Encoding
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div

VECTOR_BYTES = 16
SECTOR_BYTES = 32


class TooLarge(Exception):
    """A number does not fit the 32 bits that a kernel has for it."""


class Policy(NamedTuple):
    """A struct that is both a template argument, by its ``name``, and a kernel argument."""

    name: str
    value: Array


def narrow(number: int, limit: int = 2**31) -> int:
    """``number``, if its magnitude is below ``limit``."""
    if abs(number) >= limit:
        raise TooLarge
    return number


def argument(value: Any) -> Array:
    """A NumPy value as it is, and a Python integer as C's ``int``."""
    return np.asarray(np.int32(narrow(value)) if isinstance(value, int) else value)


def by_value(x: Array, nbytes: int = 0) -> Array:
    """A NumPy value as a scalar, which CuPy passes on ten times as fast as an array.

    An array or struct becomes one opaque element, padded with zeros to ``nbytes``.
    """
    return np.void(x.tobytes().ljust(nbytes, b"\0")) if x.ndim or x.dtype.kind == "V" else x[()]


def struct(**fields: Any) -> Array:
    """A C struct of ``fields``, in their order."""
    values = {name: argument(value) for name, value in fields.items()}
    layout = np.dtype([(name, v.dtype, v.shape) for name, v in values.items()], align=True)
    record = np.zeros((), layout)
    for name, value in values.items():
        record[name] = value
    return record


def divisor(size: int) -> Array:
    """A ``Divisor``: the reciprocal, rounded up, with enough bits for 31-bit numbers."""
    shift = 31 + (size - 1).bit_length()
    return struct(size=size, magic=np.uint32(ceil_div(1 << shift, size)), shift=shift)


def window_axis(axis: WindowAxis) -> Array:
    """A ``WindowAxis``, none of whose positions can overflow."""
    narrow(axis.size + 2 * max(abs(axis.before), axis.after) + axis.stride, 2**30)
    return struct(**axis._asdict())


def encoder(
    encoding: Encoding, compute_dtype: DType, scale: float = 1.0, zero_point: int = 0
) -> Policy:
    """An ``Encoder`` of values of type ``compute_dtype``."""
    numbers = {"scale": scale, "zero": zero_point, "low": encoding.low, "high": encoding.high}
    steps = rounding(encoding), encoding.scaled, f"Runtime::{encoding.runtime or 'none'}"
    return Policy(
        instance("Encoder", encoding.dtype, compute_dtype, *steps),
        struct(**{name: compute_dtype.type(number) for name, number in numbers.items()}),
    )


def guard(dtype: DType, safe_magnitude: int) -> Array:
    """A ``Guard`` for elements of ``dtype``."""
    offset = safe_magnitude if dtype.kind == "i" else 0
    return struct(offset=np.uint64(offset), span=np.uint64(offset + safe_magnitude))


def rounding(encoding: Encoding) -> str:
    return f"Rounding::{encoding.rounding}"


def bits(dtype: DType) -> str:
    """The type that moves elements of ``dtype`` unchanged."""
    return f"uint{8 * dtype.itemsize}"


@lru_cache(1024)
def as_bits(value: int, dtype: DType) -> Array:
    """An element of ``dtype`` as an argument of the type that ``bits`` names."""
    size = dtype.itemsize
    return by_value(np.array(value, dtype).view(f"u{size}" if size <= 8 else "V16"))


def vector_length(dtype: DType, *multiples: int, most: int = VECTOR_BYTES) -> int:
    """The most elements that one access can move, if each of ``multiples`` is to be aligned."""
    return math.gcd(VECTOR_BYTES // dtype.itemsize, most, *multiples)


def wastes_sectors(row_bytes: int, store_bytes: int) -> bool:
    """Whether rows that follow each other touch over 1.25 times their bytes in sectors.

    Each of a warp's instructions stores ``store_bytes`` of one row.
    """
    spare = SECTOR_BYTES - math.gcd(SECTOR_BYTES, row_bytes)
    return 4 * spare * ceil_div(row_bytes, store_bytes) > row_bytes
