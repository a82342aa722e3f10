"""Max and average pooling: as a reduction, a window at a time, or in strips of flat rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, Array, DType, is_float
from megarray.cpu import reduce
from megarray.cpu.common import sliding
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.pool.arithmetic import PoolTypes, pool_numbers
from megarray.cpu.pool.pixels import by_pixels
from megarray.cpu.pool.tiling import by_strips
from megarray.cpu.runtime import Launch
from megarray.plans.base import Kernel, Write
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams
from megarray.plans.reduce import ReducePlan
from megarray.plans.windows import PoolPlan
from megarray.quantized import QScheme

MAX_FLOAT32_TAPS = 32  # Longer sums along one axis drift.


def _as_reduction(plan: PoolPlan) -> ReducePlan | None:
    """The same work, if the one window is the whole image."""
    rows, cols, dtype = plan.rows, plan.cols, plan.out_dtype
    if any(axis.is_padded or axis.kernel != axis.size for axis in (rows, cols)):
        return None
    sizes = {"N": plan.batch, "C": plan.channels, "H": rows.size, "W": cols.size}
    shape, axes = tuple(map(sizes.__getitem__, plan.format)), tuple(map(plan.format.index, "HW"))
    whole = ReducePlan(
        plan.out_shape, dtype, shape, dtype, None, axes, "max", dtype, same_type=True
    )
    if plan.mode == "max":
        return whole
    if is_float(dtype):
        return replace(whole, mode="mean", accumulator=FLOAT64)
    if dtype.itemsize > 1:
        return None
    rounding = Encoding.of(plan.out_type).rounding  # Only a quantized mean is rounded.
    levels = QScheme("qint8" if dtype.kind == "i" else "quint8", rounding)
    mean = replace(whole, mode="mean", accumulator=INT64)
    return replace(mean, scheme=levels, out_type=levels, same_scale=True)


def _number_types(plan: PoolPlan) -> tuple[DType, DType] | None:
    """The types of a window's total and of its mean, or None if none would be exact."""
    dtype, area = plan.out_dtype, plan.rows.kernel * plan.cols.kernel
    if is_float(dtype):
        drifts = plan.mode != "max" and max(plan.rows.kernel, plan.cols.kernel) > MAX_FLOAT32_TAPS
        return (FLOAT64, FLOAT64) if dtype == FLOAT64 or drifts else (FLOAT32, FLOAT32)
    if plan.mode == "max":
        return dtype, FLOAT32
    # A quotient is nearer to a tie than a float can tell only if the sum outgrows its precision.
    bound = area << 8 * dtype.itemsize
    if bound < 2**23:
        return np.dtype(np.int16) if bound <= 2**15 else INT32, FLOAT32
    return (INT32 if bound <= 2**31 else FLOAT64, FLOAT64) if bound < 2**52 else None


def _types(plan: PoolPlan, total: DType, compute_dtype: DType) -> PoolTypes:
    padded = plan.rows.is_padded or plan.cols.is_padded
    mode, encoding = "max" if plan.mode == "max" else "sum", Encoding.of(plan.out_type)
    counts_pixels = padded and plan.mode not in ("max", "average")
    overhangs, encoding = plan.counted_after is not None, encoding._replace(scaled=False)
    return PoolTypes(mode, encoding, total, compute_dtype, counts_pixels or overhangs, overhangs)


class Pool(NamedTuple):
    launch: Launch
    numbers: Callable[[QParams], Array]

    def write(self, out: Array, qparams: QParams, images: Array) -> None:
        self.launch.run(out, contiguous(images), qparams.derived(self.numbers))


def _on_stored_values(write: Write, unscaled: QParams, out: Array, _: QParams, x: Array) -> None:
    write(out, unscaled, x)


def prepare(plan: PoolPlan, threads: int) -> Kernel | None:
    if reduction := _as_reduction(plan):
        name, write = reduce.prepare(reduction, threads)
        return Kernel(name, partial(_on_stored_values, write, QParams()))
    pixel, dtypes = plan.channels if plan.format == "NHWC" else 1, _number_types(plan)
    if not dtypes or not sliding.is_countable(plan.rows, plan.cols, pixel):
        return None
    types = _types(plan, *dtypes)
    launch = by_pixels(plan, pixel, types, threads) or by_strips(plan, pixel, types, threads)
    if launch is None:
        return None
    return Kernel("cpu.pool", Pool(launch, partial(pool_numbers, plan)).write)
