"""``quantize`` and ``dequantize``."""

import math

import numpy as np

from megarray.arrays import INT32, Array
from megarray.cuda.arguments import by_value, divisor, encoder, struct, vector_length
from megarray.cuda.launch import Launch, where_it_fits
from megarray.cuda.memory import Flag, PerChannel, Table, dense
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.convert import ConvertPlan
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams


def _launch(plan: ConvertPlan) -> Launch:
    size = math.prod(plan.out_shape)
    channels, inner = 1, size
    if plan.scheme.axis is not None:
        channels, *rest = plan.out_shape[plan.scheme.axis :]
        inner = math.prod(rest)
    along_channels = inner == 1
    length = vector_length(plan.compute_dtype, channels if along_channels else inner)
    threads = size // length
    shape = struct(
        inner=divisor(1 if along_channels else inner // length),
        channels=divisor(channels // length if along_channels else channels),
        along_channels=along_channels,
        threads=threads,
    )
    if not plan.quantizes:
        return Launch("convert.cu", instance("dequantize", plan.dtype, length), threads, shape)
    encode = encoder(Encoding.of(plan.scheme), plan.compute_dtype)
    name = instance("quantize", plan.dtype, length, plan.out_dtype == INT32, encode.name)
    return Launch("convert.cu", name, threads, shape, encode.value)


class Converter:
    def __init__(self, plan: ConvertPlan) -> None:
        self._plan, self._launch = plan, _launch(plan)

    def _levels(self, qparams: QParams) -> tuple[Array, Table | None, bool]:
        plan = self._plan
        scale, zero = (np.asarray(numbers, plan.compute_dtype) for numbers in plan.levels(qparams))
        shared, table = PerChannel.of(scale=scale, zero=zero)
        return by_value(shared), table, plan.may_overflow(qparams)

    def write(self, out: Array, qparams: QParams, x: Array) -> None:
        shared, table, may_overflow = qparams.derived(self._levels)
        overflowed = Flag(may_overflow)
        flags = [overflowed.array] if self._plan.quantizes else []
        self._launch(dense(x), out, table and table(), *flags, shared)
        if overflowed.is_set():
            raise self._plan.overflow_error()


@where_it_fits
def prepare(plan: ConvertPlan) -> Kernel:
    return Kernel("cuda.convert", Converter(plan).write)
