"""Dense copies of views, for kernels that read nothing else."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from megarray.arrays import Array, DType, Shape
from megarray.cpu import permute
from megarray.plans.convert import PermutePlan

FEW_ELEMENTS = 1 << 14  # NumPy copies these sooner than a kernel would start
MAX_SHAPES = 64


@lru_cache(maxsize=MAX_SHAPES)
def _copier(shape: Shape, dtype: DType) -> Callable[[Array], Array]:
    plan = PermutePlan(out_shape=shape, out_type=dtype, split=shape, axes=tuple(range(len(shape))))
    return permute.mover(plan, threads=1)


def contiguous(x: Array) -> Array:
    """``np.ascontiguousarray``, which is slow on transposes and short rows."""
    if x.flags.c_contiguous:
        return x
    return np.ascontiguousarray(x) if x.size <= FEW_ELEMENTS else _copier(x.shape, x.dtype)(x)
