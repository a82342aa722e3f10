"""ONNX Runtime's average pooling."""

import math

import numpy as np

from megarray.arrays import Array
from megarray.cuda.arguments import by_value, divisor, narrow, struct, vector_length, window_axis
from megarray.cuda.launch import Launch, OnePass, where_it_fits
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.windows import FloatPoolPlan


def _level(qparams: QParams) -> Array:
    return by_value(struct(scale=np.float32(qparams.scale), zero=np.float32(qparams.zero_point)))


@where_it_fits
def prepare(plan: FloatPoolPlan) -> Kernel:
    rows, cols, inner = plan.rows, plan.cols, plan.channels if plan.format == "NHWC" else 1
    narrow(rows.size * cols.size * inner)
    length = vector_length(plan.out_dtype, inner, most=8)
    threads = math.prod(plan.out_shape) // length
    shape = struct(
        rows=window_axis(rows),
        cols=window_axis(cols),
        counts_padding=plan.mode == "average",
        bottom=plan.counted_ends[0],
        right=plan.counted_ends[1],
        vectors=divisor(inner // length),
        out_width=divisor(cols.outputs),
        out_height=divisor(rows.outputs),
        threads=threads,
    )
    launch = Launch("float_pool.cu", instance("float_pool", plan.out_dtype, length), threads, shape)
    return Kernel("cuda.float_pool", OnePass(launch, numbers=_level).write)
