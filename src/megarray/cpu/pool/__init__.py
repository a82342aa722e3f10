"""Max and average pooling: as a reduction, a window at a time, or in strips of flat rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from megarray.cpu import reduce
from megarray.cpu.common import sliding
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.pool.arithmetic import PoolTypes, pool_numbers
from megarray.cpu.pool.pixels import by_pixels
from megarray.cpu.pool.tiling import by_strips
from megarray.cpu.runtime import Launch
from megarray.cpu.runtime.results import returning
from megarray.plans.base import Kernel
from megarray.plans.encoding import Encoding
from megarray.plans.reduce import ReducePlan
from megarray.plans.windows import PoolPlan
from megarray.quantized import qint8, quint8, zero_point

MAX_FLOAT32_TAPS = 32  # Longer sums along one axis drift.


def _as_reduction(plan: PoolPlan) -> ReducePlan | None:
    """The same work, if the one window is the whole image."""
    rows, cols, dtype = plan.rows, plan.cols, plan.out_dtype
    if (rows.kernel, cols.kernel, rows.padding, cols.padding) != (rows.size, cols.size, 0, 0):
        return None
    sizes = {"N": plan.batch, "C": plan.channels, "H": rows.size, "W": cols.size}
    shape, axes = tuple(map(sizes.__getitem__, plan.format)), tuple(map(plan.format.index, "HW"))
    whole = ReducePlan(plan.out_shape, dtype, shape, dtype, None, axes, "max", dtype)
    if plan.mode == "max":
        return whole
    if dtype.kind == "f":
        return replace(whole, mode="mean", accumulator=FLOAT64)
    if dtype.itemsize > 1:
        return None
    rounding = Encoding.of(plan.out_type).rounding  # Only a quantized mean is rounded.
    levels = qint8(1, rounding=rounding) if dtype.kind == "i" else quint8(1, 0, rounding=rounding)
    return replace(whole, mode="mean", accumulator=INT64, qtype=levels, out_type=levels)


def _number_types(plan: PoolPlan) -> tuple[DType, DType] | None:
    """The types of a window's total and of its mean, or None if none would be exact."""
    dtype, area = plan.out_dtype, plan.rows.kernel * plan.cols.kernel
    if dtype.kind == "f":
        drifts = plan.mode != "max" and max(plan.rows.kernel, plan.cols.kernel) > MAX_FLOAT32_TAPS
        return (FLOAT64, FLOAT64) if dtype == FLOAT64 or drifts else (FLOAT32, FLOAT32)
    if plan.mode == "max":
        return dtype, FLOAT32
    # A quotient is nearer to a tie than a float can tell only if the sum outgrows its precision.
    bound = area << 8 * dtype.itemsize
    if bound < 2**23:
        return np.dtype(np.int16) if bound <= 2**15 else INT32, FLOAT32
    return (INT32 if bound <= 2**31 else FLOAT64, FLOAT64) if bound < 2**52 else None


def _types(plan: PoolPlan, total: DType, real: DType) -> PoolTypes:
    padded = plan.rows.padding + plan.cols.padding > 0
    mode, encoding = "max" if plan.mode == "max" else "sum", Encoding.of(plan.out_type)
    counts_pixels = padded and plan.mode not in ("max", "average")
    return PoolTypes(mode, encoding._replace(scaled=False), total, real, counts_pixels)


class Pool(NamedTuple):
    launch: Launch
    numbers: Array

    def write(self, out: Array, images: Array) -> None:
        self.launch.run(out, contiguous(images), self.numbers)


def prepare(plan: PoolPlan, threads: int) -> Kernel | None:
    if reduction := _as_reduction(plan):
        return reduce.prepare(reduction, threads)
    pixel, dtypes = plan.channels if plan.format == "NHWC" else 1, _number_types(plan)
    if not dtypes or not sliding.is_countable(plan.rows, plan.cols, pixel):
        return None
    types, area = _types(plan, *dtypes), plan.rows.kernel * plan.cols.kernel
    launch = by_pixels(plan, pixel, types, threads) or by_strips(plan, pixel, types, threads)
    if launch is None:
        return None
    numbers = pool_numbers(area, zero_point(plan.out_type) if plan.mode == "average" else 0)
    return Kernel("cpu.pool", returning(plan, Pool(launch, numbers).write))
