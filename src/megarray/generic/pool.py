"""Max and average pooling in the array API."""

import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, DType, cast, is_float, namespace
from megarray.formulas.rounding import rounded_quotient
from megarray.formulas.wide import Wide
from megarray.generic.patches import cropped, spread
from megarray.generic.tiling import Constant, Tile, tiles_of
from megarray.plans.base import Write
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams
from megarray.plans.windows import PoolPlan, WindowAxis


def taps_counted(window: WindowAxis, with_padding: bool, end: int) -> Array:
    starts = np.arange(window.outputs) * window.stride - window.before
    if with_padding:
        return np.minimum(end - starts, window.kernel)
    return np.minimum(starts + window.kernel, window.size) - np.maximum(starts, 0)


class Pooler:
    def __init__(self, plan: PoolPlan) -> None:
        self._plan, self._encoding = plan, Encoding.of(plan.out_type)
        self._wide = FLOAT64 if is_float(plan.out_dtype) else INT64
        axes = zip((plan.rows, plan.cols), plan.counted_ends, strict=True)
        counts = (taps_counted(axis, plan.mode == "average", end) for axis, end in axes)
        self._row_counts, self._col_counts = (Constant(x, self._wide) for x in counts)
        self._row_axis = plan.format.index("H")

    def _along(
        self, x: Array, axis: int, window: WindowAxis, cut: slice, fill: float, dtype: DType
    ) -> Array:
        xp, windows = namespace(x), spread(x, axis, window, slice(0, window.kernel), cut, fill)
        if self._plan.mode == "max":
            return xp.max(windows, axis=axis)
        return xp.sum(windows, axis=axis, dtype=getattr(xp, dtype.name))

    def _totals(self, images: Array, tile: Tile, fill: float, dtype: DType) -> Array:
        """Each window's maximum, or its sum as ``dtype``."""
        rows, cols, axis = self._plan.rows, self._plan.cols, self._row_axis
        y, x = tile[axis : axis + 2]
        part = images[(*tile[:axis], slice(None), slice(None), *tile[axis + 2 :])]
        part, across = cropped(part, axis + 1, cols, slice(0, cols.kernel), x)
        down = self._along(part, axis, rows, y, fill, dtype)
        column_fill = fill if self._plan.mode == "max" else fill * rows.kernel
        return self._along(down, axis + 1, across, x, column_fill, dtype)

    def _means(self, images: Array, tile: Tile, fill: int) -> Array:
        xp, plan, (y, x) = namespace(images), self._plan, tile[self._row_axis :][:2]
        total, guess = self._totals(images, tile, fill, self._wide), None
        counts = self._row_counts.beside(images)[y, None] * self._col_counts.beside(images)[x]
        counts = counts if plan.format == "NCHW" else counts[..., None]
        if self._wide == FLOAT64:
            return cast(xp, total / counts, plan.out_dtype)
        if plan.counted_after and fill:  # The overhang was filled like the padding.
            total = total - fill * (plan.rows.kernel * plan.cols.kernel - counts)
        if plan.may_wrap:
            guess, total = Wide(total, self._totals(images, tile, fill, FLOAT64)).divided(
                xp, counts
            )
        mean = rounded_quotient(xp, total, counts, self._encoding.rounding)
        return cast(xp, mean if guess is None else guess + mean, plan.out_dtype)

    def write(self, out: Array, qparams: QParams, images: Array) -> None:
        plan, lowest = self._plan, -np.inf if self._wide == FLOAT64 else self._encoding.low
        fill = qparams.zero_point if plan.mode == "average" else 0
        for tile in tiles_of(out, plan.rows.kernel * max(plan.cols.kernel, plan.cols.stride)):
            if plan.mode == "max":
                out[tile] = self._totals(images, tile, lowest, self._wide)
            else:
                out[tile] = self._means(images, tile, fill)


def prepare(plan: PoolPlan) -> Write:
    return Pooler(plan).write
