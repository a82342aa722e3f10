"""What the block DCT and its inverse share in the array API."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

from megarray.arrays import INT64, Array, namespace
from megarray.formulas.dct import Basis
from megarray.generic.tiling import Constant, Tile, budget, tiles
from megarray.plans.dct import BlockPlan

AnyPlan = TypeVar("AnyPlan", bound=BlockPlan)

MAX_PRODUCTS = 1 << 31  # in one call of the library, which Ctrl-C cannot end


def pixels(blocks: slice, block: int) -> slice:
    """The pixels that a range of blocks covers."""
    return slice(blocks.start * block, blocks.stop * block)


def block_tiles(plan: BlockPlan, like: Array) -> Iterator[Tile]:
    """Tiles of images, rows of blocks, columns of blocks and the image's channels."""
    each = max([plan.block**2, *map(len, plan.selection or ())])
    grid = plan.batch, plan.block_rows, plan.block_cols, plan.channels
    return tiles(grid, budget(like) // each)


def _product(a: Array, b: Array) -> Array:
    """``a @ b`` for a matrix ``a``, a few rows at a time."""
    parts = [a[cut, :] @ b for (cut,) in tiles(a.shape[:1], MAX_PRODUCTS // math.prod(b.shape))]
    return namespace(a).concat(parts, axis=-2) if len(parts) > 1 else parts[0]


def transformer(plan: BlockPlan, matrix: Basis) -> Callable[[Array], Array]:
    """``matrix @ block @ matrix.T`` for each block of an array (N, C, rows, b, columns, b)."""
    factor, b = Constant(matrix, plan.real), plan.block

    def transformed(x: Array) -> Array:
        xp, left = namespace(x), factor.beside(x)
        across = _product(xp.reshape(x, (-1, b)), left.T)
        return xp.reshape(_product(left, xp.reshape(across, (-1, b, x.shape[4] * b))), x.shape)

    return transformed


def taker(plan: AnyPlan, indices: Callable[[AnyPlan], Array]) -> Callable[[Array, slice], Array]:
    """``take(x, cut)``: the channels of ``x`` that ``indices`` gives for those of the image."""

    @cache
    def table(start: int, stop: int) -> Constant:
        return Constant(indices(plan.of_channels(slice(start, stop))), INT64)

    return lambda x, cut: namespace(x).take(x, table(cut.start, cut.stop).beside(x), axis=1)
