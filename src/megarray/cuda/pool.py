"""Max and average pooling."""

import math

import numpy as np

from megarray.arrays import FLOAT64, INT32, INT64, Array
from megarray.cuda.arguments import divisor, narrow, rounding, struct, sweep, vector_length
from megarray.cuda.launch import Launch, one_pass, where_it_fits
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.encoding import Encoding, real_dtype
from megarray.plans.windows import PoolPlan
from megarray.quantized import zero_point


def _identity(plan: PoolPlan) -> Array:
    """What each window's total starts from, in the type of that total."""
    dtype, area = plan.out_dtype, narrow(plan.rows.kernel * plan.cols.kernel, 2**30)
    if plan.mode == "max" and dtype.kind == "f":
        return np.array(-np.inf, real_dtype(dtype))
    if plan.mode == "max":
        return np.array(np.iinfo(dtype).min, dtype)
    if dtype.kind == "f":
        return np.zeros((), FLOAT64)
    return np.zeros((), INT32 if area * 256**dtype.itemsize < 2**31 else INT64)


@where_it_fits
def prepare(plan: PoolPlan) -> Kernel:
    rows, cols, identity = plan.rows, plan.cols, _identity(plan)
    inner = plan.channels if plan.format == "NHWC" else 1
    narrow(rows.size * cols.size * inner)
    length = vector_length(plan.out_dtype, inner, most=8)
    threads = math.prod(plan.out_shape) // length
    shape = struct(
        rows=sweep(rows),
        cols=sweep(cols),
        vectors=divisor(inner // length),
        out_width=divisor(cols.outputs),
        out_height=divisor(rows.outputs),
        zero_point=zero_point(plan.out_type),
        threads=threads,
    )
    modes = f"Pooling::{plan.mode}", rounding(Encoding.of(plan.out_type))
    name = instance("pool", plan.out_dtype, identity.dtype, length, *modes)
    return Kernel("cuda.pool", one_pass(plan, Launch("pool.cu", name, threads, shape, identity)))
