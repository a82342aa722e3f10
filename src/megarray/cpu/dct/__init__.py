"""``dct_channel_select``: rows, then the columns that the mask needs, then the selected lines.

The mask is data. The transform is traced for a few reaches, or numbers of leading frequencies, and
a table says which of them each channel and column needs.
"""

import itertools
from functools import partial

import numpy as np

from megarray.arrays import INT64, Array, DType
from megarray.cpu.common.contiguous import planar
from megarray.cpu.dct.forward import DctVariant, dct_strips
from megarray.cpu.dct.strips import Strips, suits_strips
from megarray.formulas.dct import dct_basis
from megarray.plans.base import Kernel
from megarray.plans.dct import DctPlan
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams
from megarray.sizes import ceil_div

MAX_PRUNED_BLOCK = 16  # Tracing a larger block several times would take too long.


def _needed(mask: tuple[int, ...], block: int) -> list[int]:
    """The reach across that a mask needs, and then the reach down each column."""
    down = [0] * block
    for number in sorted(mask):
        down[number % block] = number // block + 1
    return [max(number % block for number in mask) + 1, *down]


def _tables(strips: Strips, pack: int) -> tuple[Array, Array]:
    """The steps, and the place in scratch of each channel of the result."""
    block, pitch = strips.scratch.block, strips.scratch.line_pitch
    free_lines = itertools.cycle(k * block**2 * pitch for k in range(strips.sets))
    steps: list[list[int]] = []
    places: list[int] = []
    for channel, mask in enumerate(strips.masks):
        if mask:
            lines, first = next(free_lines), len(places) // pack
            places += [lines + number * pitch for number in mask]
            steps.append([channel, lines, first, len(places) // pack, *_needed(mask, block)])
    return np.array(steps, INT64), np.array(places, INT64)


def _levels(dtype: DType, qparams: QParams) -> Array:
    return np.array([qparams.out_scale, qparams.out_zero_point], dtype)


class Dct:
    def __init__(self, plan: DctPlan, threads: int) -> None:
        block, pack, strips = plan.block, plan.pack, Strips(plan, plan.compute_dtype, plan.pack)
        pruned = plan.selection is not None and block <= MAX_PRUNED_BLOCK
        reaches = tuple(sorted({1, ceil_div(block, 2), block})) if pruned else (block,)
        variant = DctVariant(strips.scratch, plan.dtype, Encoding.of(plan.out_type), pack, reaches)
        self._launch = strips.bind(dct_strips(variant), threads)
        self._steps, self._places = _tables(strips, pack)
        self._basis = np.array(dct_basis(block).T, plan.compute_dtype, order="C")
        self._levels = partial(_levels, plan.compute_dtype)

    def write(self, out: Array, qparams: QParams, images: Array) -> None:
        levels = qparams.derived(self._levels)
        self._launch.run(planar(images), out, self._steps, self._places, self._basis, levels)


def prepare(plan: DctPlan, threads: int) -> Kernel | None:
    if not suits_strips(plan):
        return None
    return Kernel("cpu.dct", Dct(plan, threads).write)
