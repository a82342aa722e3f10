"""``matmul`` in the array API."""

import math
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from megarray.arrays import FLOAT32, Array, empty_beside, namespace
from megarray.generic.products import Finisher, multiply, tile_limit
from megarray.generic.tiling import Constant, Tile, broadcast_part, tiles
from megarray.plans.products import MatmulPlan
from megarray.prepacked import unpacked

ALL = slice(None)
BLAS_CALL_PRODUCTS = 2**34  # a fraction of a second: Python looks for Ctrl-C between calls


def _tile_sides(plan: MatmulPlan, limit: int) -> tuple[int, int, int]:
    """(m, n, depth) of a tile: near a cube, with short sides leaving room for the others."""
    side = math.isqrt(limit)
    depth = max(1, min(plan.depth, limit // max(1, min(max(plan.m, plan.n), side))))
    n = max(1, min(plan.n, limit // max(depth, min(plan.m, side))))
    return max(1, min(plan.m, limit // max(depth, n))), n, depth


def _float_product(plan: MatmulPlan, left: Array, right: Array) -> Array:
    """``left @ right``, on the host in blocks near a square if it would take long."""
    area = max(1, BLAS_CALL_PRODUCTS // max(plan.depth, 1))
    if not isinstance(left, np.ndarray) or math.prod(plan.out_shape) <= area:
        return left @ right
    out = np.empty((*plan.batch, plan.m, plan.n), plan.out_dtype)
    m = min(plan.m, max(math.isqrt(area), area // plan.n))
    n = min(plan.n, area // m)
    blocks = product(tiles(plan.batch, area // (m * n)), tiles((plan.m,), m), tiles((plan.n,), n))
    for batch, (rows,), (cols,) in blocks:
        a, b = broadcast_part(left, (*batch, rows, ALL)), broadcast_part(right, (*batch, ALL, cols))
        np.matmul(a, b, out=out[(*batch, rows, cols)])
    return out


def _channel_shape(plan: MatmulPlan) -> tuple[int, ...]:
    return (*[1] * (len(plan.batch) + 1), plan.n)


def tile_sums(plan: MatmulPlan) -> Callable[[Array, Array], Iterator[tuple[Tile, Array]]]:
    """A function from the plan's matrices to each tile of the result, with its sums."""
    right_zero = Constant(plan.right.zero_point, FLOAT32, _channel_shape(plan))

    def sums(left: Array, right: Array) -> Iterator[tuple[Tile, Array]]:
        limit = tile_limit(plan, left)
        m, n, depth = _tile_sides(plan, limit)
        runs = [cut for (cut,) in tiles((plan.depth,), depth)] or [slice(0, 0)]
        for batch in tiles(plan.batch, limit // max(m * n, m * depth, depth * n)):
            for (rows,), (cols,) in product(tiles((plan.m,), m), tiles((plan.n,), n)):
                tile = (*batch, rows, cols)
                a = broadcast_part(left, (*batch, rows, ALL))
                b = broadcast_part(right, (*batch, ALL, cols))
                zero = broadcast_part(right_zero.beside(left), tile)
                parts = (multiply(plan, a[..., cut], b[..., cut, :], zero) for cut in runs)
                yield tile, sum(parts, next(parts))

    return sums


def prepare(plan: MatmulPlan) -> Callable[..., Array]:
    sums, finisher = tile_sums(plan), Finisher(plan, _channel_shape(plan))

    def run(left: Array, right: Array) -> Array:
        xp = namespace(left)
        left, right = plan.left_matrices(xp, left), plan.right_matrices(xp, unpacked(right))
        if plan.is_plain_floats:
            return xp.reshape(_float_product(plan, left, right), plan.out_shape)
        out = empty_beside(left, (*plan.batch, plan.m, plan.n), plan.out_dtype)
        for tile, total in sums(left, right):
            out[tile] = finisher(total, tile)
        return xp.reshape(out, plan.out_shape)

    return run
