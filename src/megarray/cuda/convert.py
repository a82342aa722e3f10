"""``quantize`` and ``dequantize``."""

import math

import numpy as np

from megarray.arrays import Array
from megarray.cuda.arguments import divisor, encoder, struct, vector_length
from megarray.cuda.launch import Launch, one_pass, where_it_fits
from megarray.cuda.memory import Flag, PerChannel, dense, empty
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.convert import ConvertPlan
from megarray.plans.encoding import Encoding


@where_it_fits
def prepare(plan: ConvertPlan) -> Kernel:
    qtype, size = plan.qtype, math.prod(plan.out_shape)
    channels, inner = 1, size
    if qtype.axis is not None:
        channels, *rest = plan.out_shape[qtype.axis :]
        inner = math.prod(rest)
    along_channels = inner == 1
    length = vector_length(plan.real, channels if along_channels else inner)
    threads = size // length
    levels = PerChannel(
        scale=np.asarray(qtype.scale, plan.real), zero=np.asarray(qtype.zero_point, plan.real)
    )
    shape = struct(
        inner=divisor(1 if along_channels else inner // length),
        channels=divisor(channels // length if along_channels else channels),
        along_channels=along_channels,
        threads=threads,
    )
    if not plan.quantizes:
        name = instance("dequantize", plan.dtype, length)
        launch = Launch("convert.cu", name, threads, levels.shared, shape)
        return Kernel("cuda.convert", one_pass(plan, launch, levels.table))
    encode, must_fit = encoder(Encoding.of(qtype), plan.real), plan.must_fit
    name = instance("quantize", plan.dtype, length, must_fit, encode.name)
    launch = Launch("convert.cu", name, threads, levels.shared, shape, encode.value)

    def run(x: Array) -> Array:
        out, overflowed = empty(plan.out_shape, plan.out_dtype), Flag(must_fit)
        launch(dense(x), out, levels.table and levels.table(), overflowed.array)
        if overflowed.is_set():
            raise plan.overflow_error()
        return out

    return Kernel("cuda.convert", run)
