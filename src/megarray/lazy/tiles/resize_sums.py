"""The shares of chunks in a ``resize`` that shrinks very much: see ``sums``."""

from collections.abc import Callable
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from megarray.arrays import INT64, Array, namespace
from megarray.devices import activated, place_of, to_host
from megarray.formulas import resampling
from megarray.lazy.graphs import Runner
from megarray.lazy.steps import Step
from megarray.lazy.tiles.images import Image
from megarray.lazy.tiles.parts import stored
from megarray.lazy.tiles.sums import STRIP_ELEMENTS, Share, added, pixels_of, weighted, widened
from megarray.plans.resize import ResizePlan

BLOCK_OUTPUTS = 64  # A dense matrix of weights is mostly zeros, so it has no more rows.


def _premultiplied(x: Array) -> Array:
    x = widened(x)
    return namespace(x).concat([x[..., :-1] * x[..., -1:], x[..., -1:]], axis=-1)


class Filter(NamedTuple):
    """One axis of ``resize``. An output has weight from pixel ``first`` until ``stop``."""

    name: str
    step: float
    centres: Array
    first: Array
    stop: Array
    totals: Array

    @staticmethod
    def of(name: str, step: float, centres: Array, size: int) -> "Filter":
        reach = resampling.reach(np, name, step)
        first, stop = np.array(resampling.support(np, centres, reach, size), INT64)
        raw = Filter(name, step, centres, first, stop, np.ones(len(centres)))
        count = max(1, min(8, STRIP_ELEMENTS // int(2 * reach + 2)))
        blocks = (raw.part(slice(i, i + count)) for i in range(0, len(centres), count))
        totals = [own.weights(range(own.first[0], own.stop[-1])).sum(1) for own in blocks]
        return raw._replace(totals=np.concatenate(totals))

    def part(self, outputs: slice) -> "Filter":
        return Filter(self.name, self.step, *(own[outputs] for own in self[2:]))

    def reaching(self, start: int, stop: int) -> slice:
        return slice(np.searchsorted(self.stop, start, "right"), np.searchsorted(self.first, stop))

    def weights(self, pixels: range) -> Array:
        offsets = np.arange(pixels.start, pixels.stop) + 0.5 - self.centres[:, None]
        return (
            resampling.weight(np, self.name, offsets, np.float64(self.step)) / self.totals[:, None]
        )

    def applied(self, x: Array, origin: int, widen: Callable[[Array], Array]) -> Array:
        """The outputs' shares of the pixels from ``origin`` on, along the first axis of ``x``."""
        blocks = []
        for i in range(0, len(self.centres), BLOCK_OUTPUTS):
            own = self.part(slice(i, i + BLOCK_OUTPUTS))
            pixels = range(max(own.first[0], origin), min(own.stop[-1], origin + x.shape[0]))
            taken = x[pixels.start - origin : pixels.stop - origin, ...]
            blocks.append(weighted(own.weights(pixels), taken, widen))
        return namespace(x).concat(blocks)


def _run_share(
    _: Runner,
    plan: ResizePlan,
    filters: list[Filter],
    outputs: tuple[slice, slice],
    origin: tuple[int, int],
    block: Array,
) -> Share:
    xp, x, widen = (
        namespace(block),
        pixels_of(plan, block),
        _premultiplied if plan.alpha else widened,
    )
    with activated(place_of(block)):
        for axis in (1, 0) if filters[1].step > 2 * filters[0].step else (0, 1):
            swap = (axis, 1 - axis, 2)
            x = filters[axis].applied(xp.permute_dims(x, swap), origin[axis], widen)
            x, widen = xp.permute_dims(x, swap), widened
        return outputs, to_host(x)


def _run_total(run: Runner, plan: ResizePlan, like: Array, *shares: Share) -> Array:
    total = added(plan, shares)
    if plan.alpha:
        opacity = total[..., -1:]
        total[..., :-1] = resampling.straight(np, total[..., :-1], opacity, plan.transparent_below)
    return stored(run, plan, like, total)


def total(plan: ResizePlan, image: Image, filters: list[Filter]) -> Step:
    """All outputs of ``plan``, which must show the image."""
    axes, shares = [], []
    for axis, own in enumerate(filters):
        reached = enumerate(own.reaching(*ends) for ends in pairwise(image.edges(axis)))
        axes.append([(i, cut, own.part(cut)) for i, cut in reached if cut.start < cut.stop])
    for (row, rows, down), (col, cols, across) in product(*axes):
        block = image.block(row, col)
        fixed = plan, [down, across], (rows, cols), block.origin
        shares.append(Step(_run_share, fixed, block.region))
    return Step(_run_total, (plan,), image.blank(), *shares)
