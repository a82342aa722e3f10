"""NumPy memory as kernels want it."""

import ctypes
import math
import platform
import sys
from collections.abc import Callable

from numpy import empty, ndarray

from megarray.arrays import UINT8, Array, DType, Shape
from megarray.sizes import ceil_div

CACHE_LINE = 128 if sys.platform == "darwin" and platform.machine() == "arm64" else 64
# NumPy's ABI puts an array's address here in its object. ``array.ctypes`` is ten times as slow.
DATA_OFFSET = object.__basicsize__

_word_at = ctypes.c_size_t.from_address


def aligned_allocator(
    shape: Shape, dtype: DType, alignment: int = CACHE_LINE
) -> Callable[[], Array]:
    """A function that makes arrays that start on a cache line. NumPy's own start on 16 bytes."""
    nbytes = math.prod(shape) * dtype.itemsize + alignment

    def allocate() -> Array:
        raw = empty(nbytes, UINT8)
        return ndarray(shape, dtype, raw, -_word_at(id(raw) + DATA_OFFSET).value % alignment)

    return allocate


def aligned_empty(shape: Shape, dtype: DType, alignment: int = CACHE_LINE) -> Array:
    return aligned_allocator(shape, dtype, alignment)()


def odd_lines(count: int, itemsize: int = 1) -> int:
    """A stride of at least ``count`` that spreads what it separates over all of a cache's sets."""
    return (ceil_div(count * itemsize, CACHE_LINE) | 1) * CACHE_LINE // itemsize
