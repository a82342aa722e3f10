"""What the block DCT and its inverse share in the array API."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Generic, TypeVar

from megarray.arrays import INT64, Array, namespace
from megarray.generic.tiling import Constant, Tile, budget, tiles
from megarray.plans.dct import BlockPlan

AnyPlan = TypeVar("AnyPlan", bound=BlockPlan)

MAX_PRODUCTS = 1 << 31  # One call of the library has no more, as Ctrl-C cannot end it.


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


def transformed(matrix: Constant, x: Array) -> Array:
    """``matrix @ block @ matrix.T`` for each block of an array (N, C, rows, b, columns, b)."""
    xp, left, b = namespace(x), matrix.beside(x), x.shape[5]
    across = _product(xp.reshape(x, (-1, b)), left.T)
    return xp.reshape(_product(left, xp.reshape(across, (-1, b, x.shape[4] * b))), x.shape)


def _index_table(plan: AnyPlan, indices: Callable[[AnyPlan], Array], *bounds: int) -> Constant:
    return Constant(indices(plan.of_channels(slice(*bounds))), INT64)


class ChannelPicker(Generic[AnyPlan]):
    """Takes the channels that ``indices`` lists for the plan of some of the image's channels."""

    def __init__(self, plan: AnyPlan, indices: Callable[[AnyPlan], Array]) -> None:
        self._table = cache(partial(_index_table, plan, indices))

    def __call__(self, x: Array, cut: slice) -> Array:
        return namespace(x).take(x, self._table(cut.start, cut.stop).beside(x), axis=1)
