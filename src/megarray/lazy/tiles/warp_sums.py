"""The shares of chunks in an antialiased warp that shrinks very much: see ``sums``."""

import math
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT64, Array
from megarray.devices import activated, place_of, to_host
from megarray.formulas import borders, resampling
from megarray.lazy.graphs import Runner
from megarray.lazy.steps import Step
from megarray.lazy.tiles.coordinates import Matrix, nearby
from megarray.lazy.tiles.images import Image, Rect
from megarray.lazy.tiles.parts import sized, stored
from megarray.lazy.tiles.sums import Share, added, pixels_of, weighted
from megarray.plans.warp import WarpPlan


class WarpFilter(NamedTuple):
    """One axis of an antialiased warp, whose taps go through the border."""

    plan: WarpPlan
    step: float
    size: int

    @property
    def reach(self) -> float:
        return float(resampling.reach(np, self.plan.interpolation, self.step))

    def reaches(self, points: Array, edges: Array) -> Array:
        """Whether each point may have a tap between each two ``edges``."""
        first = np.floor(points[:, None] - self.reach) + 1
        stop, border = np.ceil(points[:, None] + self.reach), self.plan.border
        if border not in borders.PERIODIC:
            if border == "replicate":
                first, stop = np.minimum(first, self.size - 1), np.maximum(stop, 1)
            return (first < edges[1:]) & (stop > edges[:-1])
        period, lengths = borders.period(np, self.size, border), np.diff(edges)
        mirrored = borders.reflection(edges[1:] - 1, self.size, border)
        starts = [edges[:-1]] if border == "wrap" else [edges[:-1], mirrored]
        meets = [
            ((s - first) % period < stop - first) | ((first - s) % period < lengths) for s in starts
        ]
        return np.any(meets, 0)

    def taps(self, point: float) -> tuple[Array, Array]:
        """Pixels and their weights. Under a constant border, a tap outside keeps its position."""
        places = np.arange(math.floor(point - self.reach) + 1, math.ceil(point + self.reach))
        weights = resampling.weight(
            np, self.plan.interpolation, places - point, np.float64(self.step)
        )
        if self.plan.border != "constant":
            places = borders.border_index(np, places, self.size, self.plan.border)
        return places, weights / weights.sum()

    def weights(self, point: float, origin: int, count: int) -> tuple[slice, Array]:
        """Which of ``count`` pixels from ``origin`` on have weight, and those weights as a row."""
        places, weights = self.taps(point)
        own = (places >= origin) & (places < origin + count)
        first = int(places[own].min(initial=origin + count - 1))
        row = np.bincount(places[own] - first, weights[own], 1)
        return slice(first - origin, first - origin + len(row)), row[None]


def _run_share(
    _: Runner,
    filters: list[WarpFilter],
    outputs: tuple[Array, Array],
    points: Array,
    origin: tuple[int, int],
    block: Array,
) -> Share:
    x, values = pixels_of(filters[0].plan, block), []
    with activated(place_of(block)):
        for point in points.T:
            (rows, down), (cols, across) = map(WarpFilter.weights, filters, point, origin, x.shape)
            line = weighted(down, x[rows, cols, :])[0, :, None, :]
            values.append(to_host(weighted(across, line))[0, 0])
    return outputs, np.array(values)


def _run_total(
    run: Runner, filters: list[WarpFilter], points: Array, like: Array, *shares: Share
) -> Array:
    plan = filters[0].plan
    total, fill = added(plan, shares), np.array(plan.border_value, FLOAT64)
    pixels, shown = total.reshape(-1, plan.channels), np.zeros(plan.out_size, bool)
    for outputs, _ in shares:
        shown[outputs] = True
    total[~shown] = fill
    for i in np.flatnonzero(shown) if plan.border == "constant" else ():
        taps = (own.taps(point) for own, point in zip(filters, points[:, i], strict=True))
        down, across = (
            weights[~borders.is_inside(places, own.size)].sum()
            for own, (places, weights) in zip(filters, taps, strict=True)
        )
        if outside := down + across - down * across:
            pixels[i] += outside * fill
    return stored(run, plan, like, total)


def total(plan: WarpPlan, image: Image, matrix: Matrix, steps: Array, rect: Rect) -> Step:
    plan, shares = sized(plan, *map(len, rect)), []
    filters = [WarpFilter(plan, *own) for own in zip(steps.tolist(), image.size, strict=True)]
    reach = math.ceil(max(own.reach for own in filters)) + 1
    points = nearby(plan, image, np.array(matrix.at(rect)).reshape(2, -1), reach)
    rows, cols = (own.reaches(points[i], image.edges(i)) for i, own in enumerate(filters))
    for row, col in np.argwhere(rows.T.astype(np.float32) @ cols).tolist():
        own, block = np.flatnonzero(rows[:, row] & cols[:, col]), image.block(row, col)
        fixed = filters, np.unravel_index(own, plan.out_size), points[:, own], block.origin
        shares.append(Step(_run_share, fixed, block.region))
    return Step(_run_total, (filters, points), image.blank(), *shares)
