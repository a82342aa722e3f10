"""``dct_channel_select``: rows, then the columns that the mask needs, then the selected lines.

The mask is data. The transform is traced for a few reaches, or numbers of leading frequencies, and
a table says which of them each channel and column needs.
"""

import itertools

import numpy as np

from megarray.arrays import INT64, Array
from megarray.cpu.common.planar import planar
from megarray.cpu.dct import large_blocks
from megarray.cpu.dct.kernel import dct_strips
from megarray.cpu.dct.strips import Layout, Masks, channel_masks, strip_parameters, suits_strips
from megarray.cpu.runtime.results import allocator
from megarray.formulas.dct import dct_basis
from megarray.plans.base import Kernel
from megarray.plans.dct import DctPlan
from megarray.plans.encoding import Encoding
from megarray.quantized import scale_and_zero
from megarray.sizes import ceil_div

MAX_PRUNED_BLOCK = 16  # tracing a larger one several times would take too long


def _needed(mask: tuple[int, ...], block: int) -> list[int]:
    """The reach across that a mask needs, and then the reach down each column."""
    down = [0] * block
    for number in sorted(mask):
        down[number % block] = number // block + 1
    return [max(number % block for number in mask) + 1, *down]


def _tables(masks: Masks, layout: Layout, pack: int, sets: int) -> tuple[Array, Array]:
    """The steps, and the place in scratch of each channel of the result."""
    turns = itertools.cycle(range(0, sets * layout.line_room, layout.line_room))
    steps: list[list[int]] = []
    places: list[int] = []
    for channel, mask in enumerate(masks):
        if mask:
            lines, first = next(turns), len(places) // pack
            places += [lines + number * layout.line_pitch for number in mask]
            steps.append([channel, lines, first, len(places) // pack, *_needed(mask, layout.block)])
    return np.array(steps, INT64), np.array(places, INT64)


def prepare(plan: DctPlan, threads: int) -> Kernel | None:
    block, pack, layout = plan.block, plan.pack, Layout(plan.block, plan.real)
    if not suits_strips(plan):
        return None
    masks = channel_masks(plan, pack)
    # Where a pack holds coefficients of several channels, they take turns at sets of lines.
    sets = pack if any(len(mask) % pack for mask in masks) else 1
    steps, places = _tables(masks, layout, pack, sets)
    pruned = plan.selection is not None and block <= MAX_PRUNED_BLOCK
    reaches = tuple(sorted({1, ceil_div(block, 2), block})) if pruned else (block,)
    scale, zero_point = scale_and_zero(plan.out_type)
    launch = dct_strips(layout, plan.dtype, Encoding.of(plan.out_type), pack, reaches).bind(
        threads=threads,
        **strip_parameters(plan, layout, masks, sets),
        scale=scale,
        zero_point=zero_point,
    )
    basis = large_blocks.weights(dct_basis(block), plan.real)
    new_result = allocator(plan.out_shape, plan.out_dtype)

    def run(images: Array) -> Array:
        out = new_result()
        launch(planar(images), out, steps, places, basis)
        return out

    return Kernel("cpu.dct", run)
