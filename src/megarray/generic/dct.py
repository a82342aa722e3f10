"""``dct_channel_select`` in the array API."""

from collections.abc import Callable

from megarray.arrays import INT64, Array, cast, empty_beside, namespace
from megarray.formulas.dct import dct_basis
from megarray.formulas.rounding import encode
from megarray.generic.tiling import Constant, budget, extent, tiles
from megarray.plans.dct import DctPlan
from megarray.plans.encoding import Encoding
from megarray.quantized import scale_and_zero


def pixels(blocks: slice, block: int) -> slice:
    """The pixels that a range of blocks covers."""
    return slice(blocks.start * block, blocks.stop * block)


def prepare(plan: DctPlan) -> Callable[..., Array]:
    b, channels = plan.block, plan.channels
    basis, selected = Constant(dct_basis(b).T, plan.real), Constant(plan.selected, INT64)
    cost = max(channels * b * b, plan.out_shape[1] * plan.pack, 1)

    def run(images: Array) -> Array:
        xp, out = namespace(images), empty_beside(images, plan.out_shape, plan.out_dtype)

        def transformed(x: Array) -> Array:
            """The 1-D transform of the last axis, as one matrix product."""
            return xp.reshape(xp.reshape(x, (-1, b)) @ basis.beside(images), x.shape)

        grid = (0 if plan.is_empty else plan.batch, plan.block_rows, plan.block_cols)
        for n, y, x in tiles(grid, budget(images) // cost):
            count, height, width = extent(n), extent(y), extent(x)
            part = cast(xp, images[n, :, pixels(y, b), pixels(x, b)], plan.real)
            part = transformed(xp.reshape(part, (count, channels, height, b, width, b)))
            part = transformed(xp.permute_dims(part, (0, 1, 5, 2, 4, 3)))
            part = xp.reshape(xp.moveaxis(part, 5, 2), (count, channels * b * b, height, width))
            if plan.selection is not None:
                part = xp.take(part, selected.beside(images), axis=1)
            if plan.pack > 1:
                part = xp.moveaxis(xp.reshape(part, (count, -1, plan.pack, height, width)), 2, 4)
            encoding = Encoding.of(plan.out_type)
            out[n, :, y, x, ...] = encode(xp, part, encoding, *scale_and_zero(plan.out_type))
        return out

    return run
