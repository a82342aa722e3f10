"""The copy that holds a convolution's border, as a few assignments of slices."""

from functools import partial
from itertools import product

import numpy as np

from megarray.arrays import Array
from megarray.formulas.borders import border_index
from megarray.generic.tiling import Tile
from megarray.plans.base import Write
from megarray.plans.composite import PadPlan
from megarray.plans.qparams import QParams

ALL = slice(None)


def _runs(start: int, length: int, size: int, border: str) -> list[tuple[slice, slice]]:
    """The places of the copy on one axis, in runs, each with the pixels that broadcast to it."""
    pixels = border_index(np, np.arange(start, start + length), size, border)
    steps = np.diff(pixels, append=pixels[-1])
    turns = np.flatnonzero(np.diff(steps, append=size + 1)) + 1  # Here a new step starts.
    runs, at = [], 0
    while at < length:
        step, first = int(steps[at]), int(pixels[at])
        last = min(int(turns[turns.searchsorted(at, "right")]), length - 1)
        last, step = (last, step) if abs(step) <= 1 else (at, 0)
        stop = int(pixels[last]) + (step or 1)
        runs.append((slice(at, last + 1), slice(first, stop if stop >= 0 else None, step or 1)))
        at = last + 1
    return runs


def _write(copies: list[list[Tile]], out: Array, _: QParams, images: Array) -> None:
    for places, pixels in copies:
        out[places] = images[pixels]


def prepare(plan: PadPlan) -> Write:
    axis = plan.format.index("H")
    axes = zip(plan.corner, plan.out_shape[axis : axis + 2], plan.size, strict=True)
    before, after = (ALL,) * axis, (ALL,) * (2 - axis)
    copies = [
        [(*before, *cuts, *after) for cuts in zip(down, across, strict=True)]
        for down, across in product(*(_runs(*own, plan.border) for own in axes))
    ]
    return partial(_write, copies)
