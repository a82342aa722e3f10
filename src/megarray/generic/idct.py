"""``idct_channel_select`` in the array API."""

from functools import partial

from megarray.arrays import Array, cast, full_beside, namespace
from megarray.formulas.dct import dct_basis
from megarray.generic.blocks import ChannelPicker, block_tiles, pixels, transformed
from megarray.generic.tiling import Constant, extent
from megarray.plans.base import Write
from megarray.plans.dct import InverseDctPlan
from megarray.plans.qparams import QParams


def _write(
    plan: InverseDctPlan,
    basis: Constant,
    restored: ChannelPicker[InverseDctPlan],
    out: Array,
    _: QParams,
    coefficients: Array,
) -> None:
    xp, b, offsets = namespace(out), plan.block, plan.offsets
    for n, y, x, c in block_tiles(plan, out):
        count, height, width, channels = map(extent, (n, y, x, c))
        part = cast(
            xp, coefficients[n, offsets[c.start] : offsets[c.stop], y, x], plan.compute_dtype
        )
        if plan.selection is not None:
            zeros = full_beside(part, (count, 1, height, width), 0)
            part = restored(xp.concat([zeros, part], axis=1), c)
        part = xp.reshape(part, (count, channels, b, b, height, width))
        part = transformed(basis, xp.permute_dims(part, (0, 1, 4, 2, 5, 3)))
        part = xp.reshape(part, (count, channels, height * b, width * b))
        out[n, c, pixels(y, b), pixels(x, b)] = cast(xp, part, plan.out_dtype)


def prepare(plan: InverseDctPlan) -> Write:
    restored = ChannelPicker(plan, lambda own: own.origins + 1)  # Channel 0 will hold zeros.
    return partial(_write, plan, Constant(dct_basis(plan.block).T, plan.compute_dtype), restored)
