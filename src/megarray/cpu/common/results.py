"""New arrays, placed so that they are quick to write."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from megarray.arrays import Array, DType, Shape
from megarray.cpu.common.buffers import aligned_allocator

ALIGNED_FROM = 256 << 10  # Below so many bytes, aligning costs more than it saves.
FRESH_FROM = 32 << 20  # glibc maps so much anew for each array, and every page of it faults.
HUGE_PAGE = 2 << 20


def allocator(shape: Shape, dtype: DType) -> Callable[[], Array]:
    """A function that makes an empty result."""
    size = math.prod(shape)
    if size * dtype.itemsize < ALIGNED_FROM:
        return partial(np.empty, shape, dtype)
    if size * dtype.itemsize < FRESH_FROM:
        return aligned_allocator(shape, dtype)
    # Whole huge pages: an end that shares one with other memory would fault every 4 KiB.
    whole = size + -size % (HUGE_PAGE // dtype.itemsize)
    pages = aligned_allocator((whole,), dtype, HUGE_PAGE)
    return lambda: pages()[:size].reshape(shape)
