"""Filters so wide that windows would be mostly overlap, or larger than memory.

Each chunk then gives its own share of the outputs that it reaches, in float64, and those are added.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from megarray.arrays import FLOAT64, Array, beside, cast, is_float, namespace
from megarray.generic.images import Reader
from megarray.lazy.tiles.images import Image
from megarray.plans.resampling import ResamplingPlan

LEAST_STEP = 4
STRIP_ELEMENTS = 2**17  # A strip stays in the cache as float64.
# Some outputs, by an index into (row, column), and what one chunk adds to them.
Share = tuple[tuple[Array, Array], Array]


def are_needed(image: Image, steps: Array, reach: Array, share: int) -> bool:
    """Whether the square around one output's taps is more than a ``share``-th of a window."""
    return max(steps) >= LEAST_STEP and bool((2 * np.max(reach)) ** 2 * share > image.budget)


def widened(x: Array) -> Array:
    return cast(namespace(x), x, FLOAT64)


def weighted(weights: Array, x: Array, widen: Callable[[Array], Array] = widened) -> Array:
    """``weights @ x`` over its first axis. A NaN or infinity under a zero weight is kept out."""
    xp, total = namespace(x), beside(x, np.zeros((len(weights), *x.shape[1:])))
    rows = max(1, STRIP_ELEMENTS // math.prod(x.shape[1:]))
    for start in range(0, x.shape[0], rows):
        own = weights[:, start : start + rows]
        if not (used := np.flatnonzero(own.any(1))).size:
            continue
        strip, outputs = widen(x[start : start + rows, ...]), slice(used[0], used[-1] + 1)
        if not is_float(x.dtype) or xp.all(xp.isfinite(strip)):
            total[outputs, ...] += xp.tensordot(beside(x, own[outputs]), strip, axes=1)
            continue
        for output in used.tolist():
            factors = beside(x, own[output])[:, None, None]
            total[output, ...] += xp.sum(xp.where(factors != 0, factors * strip, 0.0), axis=0)
    return total


def pixels_of(plan: ResamplingPlan, block: Array) -> Array:
    """A view as (H, W, C)."""
    return namespace(block).permute_dims(Reader(plan, block).planes[0, ...], (1, 2, 0))


def added(plan: ResamplingPlan, shares: Sequence[Share]) -> Array:
    total = np.zeros((*plan.out_size, plan.channels))
    for outputs, values in shares:
        total[outputs] += values
    return total
