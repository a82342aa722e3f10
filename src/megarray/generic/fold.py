"""``col2im`` in the array API."""

from functools import partial

from megarray.arrays import FLOAT64, INT64, Array, DType, cast, full_beside, is_float, namespace
from megarray.formulas.wide import Wide
from megarray.generic.patches import along, lines, within
from megarray.generic.tiling import Tile, extent, tiles_of
from megarray.plans.base import Write
from megarray.plans.encoding import compute_dtype_of
from megarray.plans.qparams import QParams
from megarray.plans.windows import FoldPlan, WindowAxis
from megarray.sizes import ceil_div


def _touching(window: WindowAxis, cut: slice) -> slice:
    """The windows that can have a tap in ``cut``."""
    first = -((window.span - 1 - window.before - cut.start) // window.stride)
    stop = min((cut.stop - 1 + window.before) // window.stride + 1, window.outputs)
    return slice(min(max(first, 0), stop), stop)


def _overlap_add(x: Array, axis: int, window: WindowAxis, windows: slice, cut: slice) -> Array:
    """Sum the axes (taps, windows) at ``axis`` into the image positions ``cut``."""
    out = full_beside(x, (*x.shape[:axis], extent(cut), *x.shape[axis + 2 :]), 0)
    per_tap, starts, step, length = lines(window, slice(0, window.kernel), windows)
    for index, start in enumerate(starts):
        numbers, places = within(start - cut.start, step, length, extent(cut))
        run = x[along(axis if per_tap else axis + 1, index)]
        out[along(axis, places)] += run[along(axis, numbers)]
    return out


def _sums(plan: FoldPlan, columns: Array, tile: Tile, dtype: DType) -> Array:
    xp, rows, cols, (n, c, y, x) = namespace(columns), plan.rows, plan.cols, tile
    down, across = _touching(rows, y), _touching(cols, x)
    part = xp.moveaxis(cast(xp, columns[n, c, :, :, down, across], dtype), 4, 3)
    return _overlap_add(_overlap_add(part, 2, rows, down, y), 3, cols, across, x)


def _write(plan: FoldPlan, out: Array, _: QParams, columns: Array) -> None:
    xp, rows, cols = namespace(columns), plan.rows, plan.cols
    wide = compute_dtype_of(plan.dtype) if is_float(plan.dtype) else plan.out_dtype
    split = (plan.batch, plan.channels, rows.kernel, cols.kernel, rows.outputs, cols.outputs)
    columns = xp.reshape(columns, split)
    for tile in tiles_of(out, rows.kernel * cols.kernel * ceil_div(rows.span, rows.stride)):
        total = _sums(plan, columns, tile, INT64 if plan.may_wrap else wide)
        if plan.may_wrap:
            exact = Wide(total, _sums(plan, columns, tile, FLOAT64))
            if xp.any(exact.outside(xp, plan.out_dtype)):
                raise plan.overflow_error()
        out[tile] = cast(xp, total, plan.out_dtype)


def prepare(plan: FoldPlan) -> Write:
    return partial(_write, plan)
