"""``idct_channel_select`` in the array API."""

from collections.abc import Callable

from megarray.arrays import Array, cast, empty_beside, full_beside, namespace
from megarray.formulas.dct import dct_basis
from megarray.generic.blocks import block_tiles, pixels, taker, transformer
from megarray.generic.tiling import extent
from megarray.plans.dct import InverseDctPlan


def prepare(plan: InverseDctPlan) -> Callable[..., Array]:
    b, offsets, transformed = plan.block, plan.offsets, transformer(plan, dct_basis(plan.block).T)
    restored = taker(plan, lambda own: own.origins + 1)  # channel 0 will hold zeros

    def run(coefficients: Array) -> Array:
        out = empty_beside(coefficients, plan.out_shape, plan.out_dtype)
        xp = namespace(out)
        for n, y, x, c in block_tiles(plan, out):
            count, height, width, channels = map(extent, (n, y, x, c))
            part = cast(xp, coefficients[n, offsets[c.start] : offsets[c.stop], y, x], plan.real)
            if plan.selection is not None:
                zeros = full_beside(part, (count, 1, height, width), 0)
                part = restored(xp.concat([zeros, part], axis=1), c)
            part = xp.reshape(part, (count, channels, b, b, height, width))
            part = transformed(xp.permute_dims(part, (0, 1, 4, 2, 5, 3)))
            part = xp.reshape(part, (count, channels, height * b, width * b))
            out[n, c, pixels(y, b), pixels(x, b)] = cast(xp, part, plan.out_dtype)
        return out

    return run
