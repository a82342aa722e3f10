"""Max and average pooling."""

import math

import numpy as np

from megarray.arrays import FLOAT64, INT32, INT64, Array, is_float
from megarray.cuda.arguments import (
    as_bits,
    divisor,
    narrow,
    rounding,
    struct,
    vector_length,
    window_axis,
)
from megarray.cuda.launch import Launch, OnePass, where_it_fits
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.encoding import Encoding, compute_dtype_of
from megarray.plans.qparams import QParams
from megarray.plans.windows import PoolPlan


def _identity(plan: PoolPlan) -> Array:
    """What each window's total starts from, in the type of that total."""
    dtype, area = plan.out_dtype, narrow(plan.rows.kernel * plan.cols.kernel, 2**30)
    if plan.mode == "max" and is_float(dtype):
        return np.array(-np.inf, compute_dtype_of(dtype))
    if plan.mode == "max":
        return np.array(np.iinfo(dtype).min, dtype)
    if is_float(dtype):
        return np.zeros((), FLOAT64)
    return np.zeros((), INT32 if area * 256**dtype.itemsize < 2**31 else INT64)


def _zero_point(qparams: QParams) -> Array:
    return as_bits(qparams.zero_point, INT32)


@where_it_fits
def prepare(plan: PoolPlan) -> Kernel:
    rows, cols, identity = plan.rows, plan.cols, _identity(plan)
    inner = plan.channels if plan.format == "NHWC" else 1
    narrow(rows.size * cols.size * inner)
    length = vector_length(plan.out_dtype, inner, most=8)
    threads = math.prod(plan.out_shape) // length
    shape = struct(
        rows=window_axis(rows),
        cols=window_axis(cols),
        bottom=narrow(plan.counted_ends[0]),
        right=narrow(plan.counted_ends[1]),
        vectors=divisor(inner // length),
        out_width=divisor(cols.outputs),
        out_height=divisor(rows.outputs),
        threads=threads,
    )
    modes = f"Pooling::{plan.mode}", rounding(Encoding.of(plan.out_type))
    name = instance("pool", plan.out_dtype, identity.dtype, length, *modes)
    launch = Launch("pool.cu", name, threads, shape, identity)
    return Kernel("cuda.pool", OnePass(launch, numbers=_zero_point).write)
