"""``dct_channel_select`` in the array API."""

from collections.abc import Callable

from megarray.arrays import Array, cast, empty_beside, namespace
from megarray.formulas.dct import dct_basis
from megarray.formulas.rounding import encode
from megarray.generic.blocks import block_tiles, pixels, taker, transformer
from megarray.generic.tiling import extent
from megarray.plans.dct import DctPlan
from megarray.plans.encoding import Encoding
from megarray.quantized import scale_and_zero


def _store(
    plan: DctPlan, out: Array, part: Array, n: slice, first: int, y: slice, x: slice
) -> None:
    """Write coefficient channels from ``first`` on, which need not begin or end a pack."""
    for k in range(min(plan.pack, part.shape[1])):
        (start, lane), lines = divmod(first + k, plan.pack), part[:, k :: plan.pack, ...]
        place = n, slice(start, start + lines.shape[1]), y, x
        out[place if plan.pack == 1 else (*place, lane)] = lines


def prepare(plan: DctPlan) -> Callable[..., Array]:
    b, offsets, encoding = plan.block, plan.offsets, Encoding.of(plan.out_type)
    transformed, selected = transformer(plan, dct_basis(b)), taker(plan, lambda own: own.selected)

    def run(images: Array) -> Array:
        xp, out = namespace(images), empty_beside(images, plan.out_shape, plan.out_dtype)
        for n, y, x, c in block_tiles(plan, images):
            if offsets[c.start] == offsets[c.stop]:
                continue
            count, height, width, channels = map(extent, (n, y, x, c))
            part = cast(xp, images[n, c, pixels(y, b), pixels(x, b)], plan.real)
            part = transformed(xp.reshape(part, (count, channels, height, b, width, b)))
            part = xp.permute_dims(part, (0, 1, 3, 5, 2, 4))
            part = xp.reshape(part, (count, channels * b * b, height, width))
            if plan.selection is not None:
                part = selected(part, c)
            part = encode(xp, part, encoding, *scale_and_zero(plan.out_type))
            _store(plan, out, part, n, offsets[c.start], y, x)
        return out

    return run
