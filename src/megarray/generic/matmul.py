"""``matmul`` in the array API."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from array_api_compat import is_cupy_array

from megarray.arrays import Array, beside, namespace, reshaped_view
from megarray.generic.products import channel_vectors, finished, multiply, tile_limit
from megarray.generic.tiling import Tile, broadcast_part, tiles
from megarray.plans.base import Write
from megarray.plans.products import MatmulPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import unpacked

ALL = slice(None)
BLAS_CALL_PRODUCTS = 2**34  # A call takes under a second, and Python then looks for Ctrl-C.


def _tile_sides(plan: MatmulPlan, limit: int) -> tuple[int, int, int]:
    """(m, n, depth) of a tile: near a cube, with short sides leaving room for the others."""
    side = math.isqrt(limit)
    depth = max(1, min(plan.depth, limit // max(1, min(max(plan.m, plan.n), side))))
    n = max(1, min(plan.n, limit // max(depth, min(plan.m, side))))
    return max(1, min(plan.m, limit // max(depth, n))), n, depth


def write_floats(plan: MatmulPlan, out: Array, _: QParams, left: Array, right: Array) -> None:
    """The library's own product, on the host in blocks near a square if it would take long."""
    xp, out = namespace(out), reshaped_view(out, (*plan.batch, plan.m, plan.n))
    left, right = plan.left_matrices(xp, left), plan.right_matrices(xp, unpacked(right))
    if xp is not np and not is_cupy_array(out):
        out[...] = left @ right  # The array API has no ``out=``.
        return
    area = max(1, BLAS_CALL_PRODUCTS // max(plan.depth, 1))
    if xp is not np or out.size <= area:
        xp.matmul(left, right, out=out)
        return
    m = min(plan.m, max(math.isqrt(area), area // plan.n))
    n = min(plan.n, area // m)
    blocks = product(tiles(plan.batch, area // (m * n)), tiles((plan.m,), m), tiles((plan.n,), n))
    for batch, (rows,), (cols,) in blocks:
        a, b = broadcast_part(left, (*batch, rows, ALL)), broadcast_part(right, (*batch, ALL, cols))
        np.matmul(a, b, out=out[(*batch, rows, cols)])


def numbers_beside(plan: MatmulPlan, like: Array, qparams: QParams) -> QParams:
    """``qparams`` on the device of ``like``, with vectors that broadcast against the result."""
    return channel_vectors(plan, (*[1] * (len(plan.batch) + 1), plan.n)).beside(like, qparams)


def tile_sums(
    plan: MatmulPlan, qparams: QParams, left: Array, right: Array
) -> Iterator[tuple[Tile, Array]]:
    """Each tile of the result, with its sums."""
    xp, limit = namespace(left), tile_limit(plan, left)
    left, right = plan.left_matrices(xp, left), plan.right_matrices(xp, unpacked(right))
    m, n, depth = _tile_sides(plan, limit)
    runs = [cut for (cut,) in tiles((plan.depth,), depth)] or [slice(0, 0)]
    for batch in tiles(plan.batch, limit // max(m * n, m * depth, depth * n)):
        for (rows,), (cols,) in product(tiles((plan.m,), m), tiles((plan.n,), n)):
            tile = (*batch, rows, cols)
            a = broadcast_part(left, (*batch, rows, ALL))
            b = broadcast_part(right, (*batch, ALL, cols))
            zeros = qparams.zero_point, broadcast_part(qparams.weight_zero_point, tile)
            parts = (multiply(plan, a[..., cut], b[..., cut, :], *zeros) for cut in runs)
            yield tile, sum(parts, next(parts))


def _write(
    plan: MatmulPlan,
    out: Array,
    qparams: QParams,
    left: Array,
    right: Array,
    bias: Array = None,
    residual: Array = None,
) -> None:
    xp, out = namespace(out), reshaped_view(out, (*plan.batch, plan.m, plan.n))
    if bias is not None:
        bias = xp.reshape(beside(out, bias), (*[1] * (out.ndim - 1), plan.n))
    if residual is not None:
        residual = xp.reshape(residual, out.shape)
    qparams = numbers_beside(plan, out, qparams)
    for tile, total in tile_sums(plan, qparams, left, right):
        out[tile] = finished(plan, qparams, total, tile, bias, residual)


def prepare(plan: MatmulPlan) -> Write:
    return partial(write_floats if plan.is_plain_floats else _write, plan)
