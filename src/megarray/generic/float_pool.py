"""ONNX Runtime's average pooling in the array API."""

from functools import partial

from megarray.arrays import FLOAT32, Array, namespace
from megarray.formulas.rounding import decode
from megarray.formulas.runtimes import window_mean
from megarray.generic.patches import along, cropped, spread
from megarray.generic.pool import taps_counted
from megarray.generic.tiling import Constant, tiles_of
from megarray.plans.base import Write
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams
from megarray.plans.windows import FloatPoolPlan, WindowAxis


def _tap(x: Array, axis: int, window: WindowAxis, tap: int, outputs: slice) -> Array:
    """One tap of each window along ``axis``. Padding is 0, which changes no sum."""
    return spread(x, axis, window, slice(tap, tap + 1), outputs, 0.0)[along(axis, 0)]


def _write(
    plan: FloatPoolPlan, counts: list[Constant], out: Array, qparams: QParams, images: Array
) -> None:
    xp, axis, encoding = namespace(images), plan.format.index("H"), Encoding.of(plan.out_type)
    levels = qparams.scale, float(qparams.zero_point)
    row_counts, col_counts = (own.beside(images) for own in counts)
    for tile in tiles_of(out, plan.rows.kernel * max(plan.cols.kernel, plan.cols.stride)):
        y, x = tile[axis : axis + 2]
        part = images[(*tile[:axis], slice(None), slice(None), *tile[axis + 2 :])]
        part, cols = cropped(part, axis + 1, plan.cols, slice(0, plan.cols.kernel), x)
        total: Array = 0.0
        for i in range(plan.rows.kernel):
            row = spread(part, axis, plan.rows, slice(i, i + 1), y, qparams.zero_point)
            row = decode(xp, row[along(axis, 0)], *levels)
            for j in range(cols.kernel):
                total = total + _tap(row, axis + 1, cols, j, x)
        count = row_counts[y, None] * col_counts[x]
        count = count if plan.format == "NCHW" else count[..., None]
        out[tile] = window_mean(xp, total, count, encoding, *levels)


def prepare(plan: FloatPoolPlan) -> Write:
    axes = zip((plan.rows, plan.cols), plan.counted_ends, strict=True)
    counts = [taps_counted(axis, plan.mode == "average", end) for axis, end in axes]
    return partial(_write, plan, [Constant(own, FLOAT32) for own in counts])
