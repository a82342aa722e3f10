"""NumPy memory as kernels want it."""

import math

import numpy as np

from megarray.arrays import Array, DType, Shape

CACHE_LINE = 64


def aligned_empty(shape: Shape, dtype: DType, alignment: int = CACHE_LINE) -> Array:
    """A new array that starts on a cache line. NumPy's own start on 16 bytes."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + alignment, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % alignment)
