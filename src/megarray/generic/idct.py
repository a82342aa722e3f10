"""``idct_channel_select`` in the array API."""

from collections.abc import Callable

from megarray.arrays import INT64, Array, cast, empty_beside, full_beside, namespace
from megarray.formulas.dct import dct_basis
from megarray.generic.dct import pixels
from megarray.generic.tiling import Constant, budget, extent, tiles
from megarray.plans.dct import InverseDctPlan


def prepare(plan: InverseDctPlan) -> Callable[..., Array]:
    b, channels = plan.block, plan.channels
    basis = Constant(dct_basis(b), plan.real)
    origins = Constant([origin + 1 for origin in plan.origins], INT64)  # channel 0 will hold zeros

    def run(coefficients: Array) -> Array:
        xp, out = (
            namespace(coefficients),
            empty_beside(coefficients, plan.out_shape, plan.out_dtype),
        )

        def transformed(x: Array) -> Array:
            """The 1-D inverse transform of the last axis, as one matrix product."""
            return xp.reshape(xp.reshape(x, (-1, b)) @ basis.beside(out), x.shape)

        grid = (plan.batch if channels else 0, plan.block_rows, plan.block_cols)
        cost = max(channels * b * b, coefficients.shape[1], 1)
        for n, y, x in tiles(grid, budget(out) // cost):
            count, height, width = extent(n), extent(y), extent(x)
            part = cast(xp, coefficients[n, :, y, x], plan.real)
            if plan.selection is not None:
                part = xp.concat([full_beside(part, (count, 1, height, width), 0), part], axis=1)
                part = xp.take(part, origins.beside(out), axis=1)
            part = xp.reshape(part, (count, channels, b, b, height, width))
            part = transformed(xp.permute_dims(part, (0, 1, 4, 5, 3, 2)))
            part = transformed(xp.moveaxis(part, 5, 3))
            part = xp.reshape(part, (count, channels, height * b, width * b))
            out[n, :, pixels(y, b), pixels(x, b)] = cast(xp, part, plan.out_dtype)
        return out

    return run
