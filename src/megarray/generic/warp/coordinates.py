"""The coordinate sources: where each output pixel reads its image."""

from collections.abc import Callable
from functools import partial

from megarray.arrays import FLOAT64, Array, beside, cast, namespace
from megarray.formulas.interpolation import projected, source_coordinate
from megarray.generic.images import counting
from megarray.generic.tiling import Tile
from megarray.plans.warp import RemapPlan, WarpPlan

# It gives a tile's coordinates across and down in float64, with one channel.
Coordinates = Callable[[Tile], list[Array]]


def _from_matrices(matrices: Array, tile: Tile) -> list[Array]:
    xp, (k, _, y, x), rows = namespace(matrices), tile, matrices.shape[1]
    col, row = (cast(xp, counting(matrices, cut), FLOAT64) for cut in (x, y))
    terms = ([matrices[k, axis, term, ...] for term in range(3)] for axis in range(rows))
    products = [source_coordinate(own, col, row[:, None]) for own in terms]
    return projected(*products) if rows == 3 else products


def _from_maps(maps: list[Array], tile: Tile) -> list[Array]:
    k, _, y, x = tile
    return [cast(namespace(own), own[k, y, x], FLOAT64)[:, None, :, :] for own in maps]


def coordinates_of(plan: WarpPlan, like: Array, *operands: Array) -> Coordinates:
    """``operands`` are the matrices, the maps, or the maps of x and those of y."""
    xp, arrays = namespace(like), [beside(like, x) for x in operands]
    if isinstance(plan, RemapPlan):
        maps = arrays if len(arrays) == 2 else [arrays[0][..., axis] for axis in range(2)]
        return partial(_from_maps, [xp.broadcast_to(x, (plan.count, *plan.out_size)) for x in maps])
    each = (arrays[0].shape[-2], 3, 1, 1, 1)
    matrices = xp.reshape(cast(xp, arrays[0], FLOAT64), (-1, *each))
    return partial(_from_matrices, xp.broadcast_to(matrices, (plan.count, *each)))
