"""``im2col`` and ``sliding_window`` in the array API."""

from functools import partial

from megarray.arrays import Array, namespace, reshaped_view
from megarray.generic.patches import patches, skipped
from megarray.generic.tiling import tiles_of
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowsPlan


def _write(plan: WindowsPlan, out: Array, qparams: QParams, images: Array) -> None:
    xp, rows, cols = namespace(images), plan.rows, plan.cols
    taps, outputs = (rows.kernel, cols.kernel), (rows.outputs, cols.outputs)
    inner = taps + outputs if plan.taps_first else outputs + taps
    out = reshaped_view(out, (plan.batch, plan.channels, *inner))
    fill = plan.out_dtype.type(qparams.zero_point).item()
    for tile in tiles_of(out, skipped(cols)):
        n, c, a, b, d, e = tile
        if plan.taps_first:
            out[tile] = patches(images[n, c, ...], rows, cols, (a, b, d, e), fill)
        else:
            found = patches(images[n, c, ...], rows, cols, (d, e, a, b), fill)
            out[tile] = xp.permute_dims(found, (0, 1, 4, 5, 2, 3))


def prepare(plan: WindowsPlan) -> Write:
    return partial(_write, plan)
