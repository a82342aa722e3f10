"""``conv2d_weight_grad`` in the array API: the gradient times im2col, a tile at a time."""

import math
from collections.abc import Iterator
from functools import partial

from megarray.arrays import FLOAT64, Array, cast, namespace, reshaped_view
from megarray.generic.conv import by_group
from megarray.generic.patches import patches, skipped
from megarray.generic.tiling import Tile, budget, extent, tiles
from megarray.plans.adjoints import WeightGradPlan
from megarray.plans.base import Write
from megarray.plans.products import MAX_FLOAT_TERMS
from megarray.plans.qparams import QParams


def _by_pixel(plan: WeightGradPlan, x: Array) -> Array:
    """(N, groups, ..., H, W) as (groups, all between, pixels), in the type of the sums."""
    xp, (n, groups, *between, height, width) = namespace(x), x.shape
    x = xp.moveaxis(cast(xp, x, plan.accumulator), 0, -3)
    return xp.reshape(x, (groups, math.prod(between), n * height * width))


def _products(a: Array, b: Array) -> Iterator[Array]:
    """The terms of ``a @ b.mT`` in float64. The library sums only short runs by itself."""
    xp, pixels = namespace(a), a.shape[2]
    whole = pixels - pixels % MAX_FLOAT_TERMS
    for start, stop in (0, whole), (whole, pixels):
        if length := min(stop - start, MAX_FLOAT_TERMS):
            split = (stop - start) // length, length
            left, right = (xp.reshape(x[..., start:stop], (*x.shape[:2], *split)) for x in (a, b))
            runs = xp.permute_dims(left, (2, 0, 1, 3)) @ xp.permute_dims(right, (2, 0, 3, 1))
            yield xp.sum(cast(xp, runs, FLOAT64), axis=0)


def _sums(plan: WeightGradPlan, images: Array, grads: Array, tile: Tile, limit: int) -> Array:
    """One tile of (groups, outputs of a group, inputs of a group, KH, KW)."""
    xp, rows, cols, (g, o, c, i, j) = namespace(images), plan.rows, plan.cols, tile
    each = extent(g) * max(extent(o), math.prod(map(extent, (c, i, j))) * skipped(cols))
    total: Array = None
    for n, y, x in tiles((plan.batch, rows.outputs, cols.outputs), limit // each):
        found = patches(images[n, g, c, ...], rows, cols, (i, j, y, x), 0)
        for part in _products(_by_pixel(plan, grads[n, g, o, y, x]), _by_pixel(plan, found)):
            total = part if total is None else total + part
    return xp.reshape(total, tuple(map(extent, tile)))


def _write(plan: WeightGradPlan, out: Array, _: QParams, images: Array, grads: Array) -> None:
    if plan.is_empty:
        out[...] = 0
        return
    xp, limit, groups = namespace(out), budget(out), plan.groups
    images = by_group(plan, images, plan.in_channels)
    grads = by_group(plan, grads, plan.out_channels)
    outputs, side = plan.out_channels // groups, math.isqrt(limit)
    filters = reshaped_view(out, (groups, outputs, *plan.out_shape[1:]))
    reach = plan.in_channels // groups, plan.rows.kernel, plan.cols.kernel
    for (g,) in tiles((groups,), side // max(outputs, math.prod(reach))):
        for (o,) in tiles((outputs,), side):
            for c, i, j in tiles(reach, side):
                sums = cast(xp, _sums(plan, images, grads, (g, o, c, i, j), limit), plan.out_dtype)
                if plan.format == "NCHW":
                    filters[g, o, c, i, j] = sums
                else:
                    filters[g, o, i, j, c] = xp.permute_dims(sums, (0, 1, 3, 4, 2))


def prepare(plan: WeightGradPlan) -> Write:
    return partial(_write, plan)
