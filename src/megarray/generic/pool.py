"""Max and average pooling in the array API."""

from collections.abc import Callable

import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, DType, cast, namespace
from megarray.formulas.rounding import rounded_quotient
from megarray.formulas.wide import Wide
from megarray.generic.patches import cropped, spread
from megarray.generic.tiling import Constant, assemble
from megarray.plans.encoding import Encoding
from megarray.plans.windows import PoolPlan, Sweep
from megarray.quantized import zero_point


def _taps_counted(sweep: Sweep, with_padding: bool) -> Array:
    if with_padding:
        return np.full(sweep.outputs, sweep.kernel)
    starts = np.arange(sweep.outputs) * sweep.stride - sweep.padding
    return np.minimum(starts + sweep.kernel, sweep.size) - np.maximum(starts, 0)


def prepare(plan: PoolPlan) -> Callable[..., Array]:
    rows, cols, encoding = plan.rows, plan.cols, Encoding.of(plan.out_type)
    is_float, with_padding = plan.out_dtype.kind == "f", plan.mode == "average"
    wide = FLOAT64 if is_float else INT64
    row_counts, col_counts = (Constant(_taps_counted(s, with_padding), wide) for s in (rows, cols))
    row_axis = 2 if plan.format == "NCHW" else 1
    fill = zero_point(plan.out_type) if with_padding else 0
    if plan.mode == "max":
        fill = -np.inf if is_float else encoding.low

    def run(images: Array) -> Array:
        xp = namespace(images)

        def pooled(x: Array, axis: int, sweep: Sweep, cut: slice, fill: float, to: DType) -> Array:
            windows = spread(x, axis, sweep, slice(0, sweep.kernel), cut, fill)
            if plan.mode == "max":
                return xp.max(windows, axis=axis)
            return xp.sum(windows, axis=axis, dtype=getattr(xp, to.name))

        def compute(*tile: slice) -> Array:
            y, x = tile[row_axis : row_axis + 2]
            part = images[(*tile[:row_axis], slice(None), slice(None), *tile[row_axis + 2 :])]
            part, across = cropped(part, row_axis + 1, cols, slice(0, cols.kernel), x)

            def totals(to: DType) -> Array:
                column_fill = fill if plan.mode == "max" else fill * rows.kernel
                down = pooled(part, row_axis, rows, y, fill, to)
                return pooled(down, row_axis + 1, across, x, column_fill, to)

            total, guess = totals(wide), None
            if plan.mode == "max":
                return total
            counts = row_counts.beside(images)[y, None] * col_counts.beside(images)[x]
            counts = counts if plan.format == "NCHW" else counts[..., None]
            if is_float:
                return cast(xp, total / counts, plan.out_dtype)
            if plan.may_wrap:
                guess, total = Wide(total, totals(FLOAT64)).divided(xp, counts)
            mean = rounded_quotient(xp, total, counts, encoding.rounding)
            return cast(xp, mean if guess is None else guess + mean, plan.out_dtype)

        cost = rows.kernel * max(cols.kernel, cols.stride)
        return assemble(images, plan.out_shape, plan.out_dtype, compute, cost)

    return run
