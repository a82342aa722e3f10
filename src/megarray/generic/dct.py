"""``dct_channel_select`` in the array API."""

from functools import partial

from megarray.arrays import Array, cast, namespace
from megarray.formulas.dct import dct_basis
from megarray.formulas.rounding import encode
from megarray.generic.blocks import ChannelPicker, block_tiles, pixels, transformed
from megarray.generic.tiling import Constant, extent
from megarray.plans.base import Write
from megarray.plans.dct import DctPlan
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams


def _store(
    plan: DctPlan, out: Array, part: Array, n: slice, first: int, y: slice, x: slice
) -> None:
    """Write coefficient channels from ``first`` on, which need not begin or end a pack."""
    for k in range(min(plan.pack, part.shape[1])):
        (start, lane), lines = divmod(first + k, plan.pack), part[:, k :: plan.pack, ...]
        place = n, slice(start, start + lines.shape[1]), y, x
        out[place if plan.pack == 1 else (*place, lane)] = lines


def _write(
    plan: DctPlan,
    basis: Constant,
    selected: ChannelPicker[DctPlan],
    out: Array,
    qparams: QParams,
    images: Array,
) -> None:
    xp, b, offsets, encoding = namespace(out), plan.block, plan.offsets, Encoding.of(plan.out_type)
    for n, y, x, c in block_tiles(plan, images):
        if offsets[c.start] == offsets[c.stop]:
            continue
        count, height, width, channels = map(extent, (n, y, x, c))
        part = cast(xp, images[n, c, pixels(y, b), pixels(x, b)], plan.compute_dtype)
        part = transformed(basis, xp.reshape(part, (count, channels, height, b, width, b)))
        part = xp.permute_dims(part, (0, 1, 3, 5, 2, 4))
        part = xp.reshape(part, (count, channels * b * b, height, width))
        if plan.selection is not None:
            part = selected(part, c)
        part = encode(xp, part, encoding, qparams.out_scale, qparams.out_zero_point)
        _store(plan, out, part, n, offsets[c.start], y, x)


def prepare(plan: DctPlan) -> Write:
    basis = Constant(dct_basis(plan.block), plan.compute_dtype)
    return partial(_write, plan, basis, ChannelPicker(plan, lambda own: own.selected))
