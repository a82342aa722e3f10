"""NumPy memory as kernels want it."""

import ctypes
import math
import platform
import sys

import numpy as np

from megarray.arrays import Array, DType, Shape
from megarray.sizes import ceil_div

CACHE_LINE = 128 if sys.platform == "darwin" and platform.machine() == "arm64" else 64


def aligned_empty(shape: Shape, dtype: DType, alignment: int = CACHE_LINE) -> Array:
    """A new array that starts on a cache line. NumPy's own start on 16 bytes."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + alignment, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # ``raw.ctypes`` is slower.
    return np.ndarray(shape, dtype, raw, -address % alignment)


def odd_lines(count: int, itemsize: int = 1) -> int:
    """A stride of at least ``count`` that spreads what it separates over all of a cache's sets."""
    return (ceil_div(count * itemsize, CACHE_LINE) | 1) * CACHE_LINE // itemsize
