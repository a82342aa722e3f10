"""Dense copies of views, for kernels that read nothing else."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from megarray import config
from megarray.arrays import Array, DType, Shape
from megarray.cpu.common.results import allocator
from megarray.cpu.permute import Permutation
from megarray.plans.convert import PermutePlan

FEW_ELEMENTS = 1 << 14  # NumPy copies these sooner than a kernel would start.
MAX_COPIED_BYTES = 32 << 20  # No larger copy is made only for speed.
MAX_SHAPES = 64


@lru_cache(maxsize=MAX_SHAPES)
def _copier(shape: Shape, dtype: DType, threads: int) -> tuple[Callable[[], Array], Permutation]:
    plan = PermutePlan(out_shape=shape, out_type=dtype, split=shape, axes=tuple(range(len(shape))))
    return allocator(shape, dtype), Permutation(plan, threads)


def contiguous(x: Array) -> Array:
    """``np.ascontiguousarray``, which is slow on transposes and short rows."""
    if x.flags.c_contiguous:
        return x
    if x.size <= FEW_ELEMENTS:
        return np.ascontiguousarray(x)
    empty, copy = _copier(x.shape, x.dtype, config.current().threads)
    copy.write(out := empty(), None, x)
    return out


def planar(images: Array) -> Array:
    """A dense copy of an NCHW view of NHWC memory, unless it is tiny or too large."""
    is_cheap = images.size > FEW_ELEMENTS and images.nbytes <= MAX_COPIED_BYTES
    copied = is_cheap and images.strides[3] > abs(images.strides[1]) == images.itemsize
    return contiguous(images) if copied else images
