"""``conv2d`` in the array API: im2col and a matrix product, a tile at a time."""

import math
from collections.abc import Iterator
from functools import partial

from megarray.arrays import FLOAT32, Array, beside, namespace
from megarray.generic.patches import patches, skipped
from megarray.generic.products import channel_vectors, finished, multiply, tile_limit
from megarray.generic.tiling import Tile, broadcast_part, extent, tiles
from megarray.plans.base import Write
from megarray.plans.products import MAX_FLOAT_TERMS, ConvPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import unpacked


def by_group(plan: ConvPlan, x: Array, channels: int) -> Array:
    """A view of images as (N, groups, channels of a group, H, W)."""
    xp = namespace(x)
    if plan.format == "NHWC":
        x = xp.permute_dims(x, (0, 3, 1, 2))
    return xp.reshape(x, (x.shape[0], plan.groups, channels // plan.groups, *x.shape[2:]))


def _sums(
    plan: ConvPlan, images: Array, filters: Array, qparams: QParams, tile: Tile, reach: list[Tile]
) -> Array:
    """The sums of one output tile. ``reach`` cuts a filter's (input, row, column) axes."""
    xp = namespace(images)
    n, g, o, y, x = tile
    left_zero, right_zero = qparams.zero_point, broadcast_part(qparams.weight_zero_point, tile)
    if hasattr(right_zero, "shape"):
        right_zero = xp.reshape(right_zero, (extent(g), 1, extent(o)))
    fill, zeros = plan.left.dtype.type(left_zero).item(), (left_zero, right_zero)
    total: Array = None
    for cuts in reach:
        c, i, j = cuts
        depth = math.prod(map(extent, cuts))
        found = patches(images[n, g, c, ...], plan.rows, plan.cols, (i, j, y, x), fill)
        found = xp.reshape(found, (extent(n), extent(g), depth, extent(y) * extent(x)))
        weights = xp.reshape(filters[g, o, c, i, j], (extent(g), extent(o), depth))
        part = multiply(plan, xp.matrix_transpose(found), xp.matrix_transpose(weights), *zeros)
        total = part if total is None else total + part
    return xp.reshape(xp.matrix_transpose(total), (*total.shape[:-4], *map(extent, tile)))


def _tiles(plan: ConvPlan, limit: int) -> Iterator[tuple[Tile, list[Tile]]]:
    """Each tile of (N, groups, outputs of a group, H, W), with the cuts of a filter for it."""
    rows, cols, groups = plan.rows, plan.cols, plan.groups
    inputs, outputs = plan.in_channels // groups, plan.out_channels // groups
    side = math.isqrt(limit)
    width = max(1, min(outputs, side))
    depth = max(1, min(plan.depth, limit // max(width, min(side, rows.outputs * cols.outputs))))
    depth = min(depth, MAX_FLOAT_TERMS) if plan.accumulator == FLOAT32 else depth
    whole = (slice(0, 0), slice(0, rows.kernel), slice(0, cols.kernel))
    reach = list(tiles((inputs, rows.kernel, cols.kernel), depth)) or [whole]
    pixels = max(1, min(rows.outputs * cols.outputs, limit // max(width, depth * skipped(cols))))
    planes = limit // max(depth * skipped(cols) * pixels, width * pixels, width * depth)
    for n, g in tiles((plan.batch, groups), planes if width == outputs else 1):
        for y, x in tiles((rows.outputs, cols.outputs), pixels):
            for (o,) in tiles((outputs,), width):
                yield (n, g, o, y, x), reach


def _put(plan: ConvPlan, out: Array, tile: Tile, values: Array) -> None:
    """Store a tile. One that spans several groups has all their channels."""
    xp, (n, g, o, y, x) = namespace(out), tile
    first = g.start * (plan.out_channels // plan.groups) + o.start
    channels = slice(first, first + extent(g) * extent(o))
    values = xp.reshape(values, tuple(map(extent, (n, channels, y, x))))
    if plan.format == "NCHW":
        out[n, channels, y, x] = values
    else:
        out[n, y, x, channels] = xp.permute_dims(values, (0, 2, 3, 1))


def _write(
    plan: ConvPlan,
    out: Array,
    qparams: QParams,
    images: Array,
    weight: Array,
    bias: Array,
    residual: Array,
) -> None:
    xp, channel_shape = namespace(out), (1, plan.groups, plan.out_channels // plan.groups, 1, 1)
    qparams = channel_vectors(plan, channel_shape).beside(out, qparams)
    images, filters = by_group(plan, images, plan.in_channels), plan.filters(xp, unpacked(weight))
    if bias is not None and plan.epilogue.full_bias:
        bias = by_group(plan, beside(out, bias), plan.out_channels)
    elif bias is not None:
        bias = xp.reshape(beside(out, bias), channel_shape)
    if residual is not None:
        residual = by_group(plan, residual, plan.out_channels)
    for tile, reach in _tiles(plan, tile_limit(plan, out)):
        total = _sums(plan, images, filters, qparams, tile, reach)
        _put(plan, out, tile, finished(plan, qparams, total, tile, bias, residual))


def prepare(plan: ConvPlan) -> Write:
    return partial(_write, plan)
