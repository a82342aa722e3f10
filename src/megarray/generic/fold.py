"""``col2im`` in the array API."""

from collections.abc import Callable

from megarray.arrays import FLOAT64, INT64, Array, DType, cast, full_beside, namespace
from megarray.formulas.wide import Wide
from megarray.generic.patches import along, lines, within
from megarray.generic.tiling import assemble, extent
from megarray.plans.encoding import real_dtype
from megarray.plans.windows import FoldPlan, Sweep
from megarray.sizes import ceil_div


def _touching(sweep: Sweep, cut: slice) -> slice:
    """The windows that can have a tap in ``cut``."""
    first = -((sweep.span - 1 - sweep.padding - cut.start) // sweep.stride)
    stop = min((cut.stop - 1 + sweep.padding) // sweep.stride + 1, sweep.outputs)
    return slice(min(max(first, 0), stop), stop)


def _overlap_add(x: Array, axis: int, sweep: Sweep, windows: slice, cut: slice) -> Array:
    """Sum the axes (taps, windows) at ``axis`` into the image positions ``cut``."""
    out = full_beside(x, (*x.shape[:axis], extent(cut), *x.shape[axis + 2 :]), 0)
    per_tap, starts, step, length = lines(sweep, slice(0, sweep.kernel), windows)
    for index, start in enumerate(starts):
        numbers, places = within(start - cut.start, step, length, extent(cut))
        run = x[along(axis if per_tap else axis + 1, index)]
        out[along(axis, places)] += run[along(axis, numbers)]
    return out


def prepare(plan: FoldPlan) -> Callable[..., Array]:
    rows, cols = plan.rows, plan.cols
    wide = real_dtype(plan.dtype) if plan.dtype.kind == "f" else plan.out_dtype
    split = (plan.batch, plan.channels, rows.kernel, cols.kernel, rows.outputs, cols.outputs)

    def run(columns: Array) -> Array:
        xp = namespace(columns)
        columns = xp.reshape(columns, split)

        def compute(n: slice, c: slice, y: slice, x: slice) -> Array:
            down, across = _touching(rows, y), _touching(cols, x)

            def sums(dtype: DType) -> Array:
                part = xp.moveaxis(cast(xp, columns[n, c, :, :, down, across], dtype), 4, 3)
                return _overlap_add(_overlap_add(part, 2, rows, down, y), 3, cols, across, x)

            if not plan.may_wrap:
                return cast(xp, sums(wide), plan.out_dtype)
            total = Wide(sums(INT64), sums(FLOAT64))
            if xp.any(total.outside(xp, plan.out_dtype)):
                raise plan.overflow_error()
            return cast(xp, total.low, plan.out_dtype)

        cost = rows.kernel * cols.kernel * ceil_div(rows.span, rows.stride)
        return assemble(columns, plan.out_shape, plan.out_dtype, compute, cost)

    return run
