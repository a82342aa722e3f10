"""Outputs that are sampled at explicit coordinates, which no shift of a matrix can disturb.

Those whose coordinates scatter over the image are sorted by the chunk that they read.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import FLOAT64, Array, beside, empty_beside, namespace
from megarray.devices import activated, place_of
from megarray.formulas.interpolation import base_position
from megarray.lazy.graphs import Runner
from megarray.lazy.steps import Step
from megarray.lazy.tiles.coordinates import Map, Matrix, nearby, taps
from megarray.lazy.tiles.images import Image, Rect, Window, area
from megarray.lazy.tiles.parts import Part, blank, by_pixel, sized
from megarray.plans.resampling import Source
from megarray.plans.warp import RemapPlan, WarpPlan

# Coordinates take many times the memory of their pixels, so only so many exist at once.
STRIP_POINTS, SORTED_POINTS = 2**17, 2**20


def on_window(plan: WarpPlan, window: Window) -> WarpPlan:
    return replace(plan, sources=(Source(1, *window.size),))


def _remapped(
    run: Runner, plan: WarpPlan, points: list[Array], origin: tuple[int, int], pixels: Array
) -> Array:
    shifted = np.empty((*points[0].shape, 2))
    for axis, own in enumerate(points):
        if plan.interpolation == "nearest":  # A tie is settled before anything can round it.
            own = base_position(np, own.astype(FLOAT64, copy=False), 1)
        np.subtract(own, origin[axis], out=shifted[..., 1 - axis], dtype=FLOAT64)
    fields: dict[str, Any] = vars(sized(plan, *points[0].shape)) | {"map_dtype": FLOAT64}
    return run(RemapPlan(**fields), shifted, None, pixels)


def run_rect(
    run: Runner,
    plan: WarpPlan,
    coordinates: Matrix | Map,
    rect: Rect,
    origin: tuple[int, int],
    pixels: Array,
    *values: Array,
) -> Array:
    (rows, cols), count = rect, max(1, STRIP_POINTS // len(rect[1]))
    strips = [
        _remapped(run, plan, coordinates.at((rows[i : i + count], cols), *values), origin, pixels)
        for i in range(0, len(rows), count)
    ]
    with activated(place_of(strips[0])):
        return namespace(strips[0]).concat(strips, axis=plan.out_format.index("H"))


class Sorted(NamedTuple):
    """``points`` are those of the outputs ``order``. Runs of them share one of ``cells``."""

    points: Array
    order: Array
    cells: Array  # It is -1 for points that show nothing of the image.


def _sort(
    _: object,
    plan: WarpPlan,
    image: Image,
    coordinates: Matrix | Map,
    rects: list[Rect],
    *values: Array,
) -> Sorted:
    found = [np.array(coordinates.at(rect, *values), FLOAT64).reshape(2, -1) for rect in rects]
    points = nearby(plan, image, np.concatenate(found, 1))
    shown, points = ~np.isnan(points[0]), np.nan_to_num(points)
    if plan.border == "constant":
        shown &= image.touches(taps(plan, points, points))
    sides = np.minimum(image.chunk, max(1, math.isqrt(image.budget)))[:, None]
    row, col = np.maximum(points, 0).astype(np.int64) // sides
    cells = np.where(shown, row * (col.max() + 1) + col, -1)
    order = np.argsort(cells, kind="stable")
    return Sorted(points[:, order], order, cells[order])


def _run_cell(
    run: Runner, plan: WarpPlan, own: slice, origin: tuple[int, int], pixels: Array, found: Sorted
) -> Array:
    return _remapped(run, plan, list(found.points[:, None, own]), origin, pixels)


def _run_unsort(_: Runner, plan: WarpPlan, found: Sorted, *cells: Array) -> Array:
    xp, like = namespace(cells[0]), cells[0]
    with activated(place_of(like)):
        out = empty_beside(like, sized(plan, 1, len(found.order)).out_shape, plan.out_dtype)
        pixels = xp.concat([by_pixel(cell, plan.out_format) for cell in cells])
        by_pixel(out, plan.out_format)[beside(like, found.order)] = pixels
        return out


def _unsorted(
    plan: WarpPlan,
    image: Image,
    coordinates: Matrix | Map,
    rects: list[Rect],
    values: list[Array],
    inputs: list[Step],
) -> Step:
    fixed = plan, image, coordinates, rects
    (points, _, cells), sorting, steps = (
        _sort(None, *fixed, *values),
        Step(_sort, fixed, *inputs),
        [],
    )
    starts = [0, *(np.flatnonzero(np.diff(cells)) + 1).tolist(), len(cells)]
    for start, stop in pairwise(starts):
        if cells[start] < 0:
            steps.append(blank(plan, image, 1, stop - start))
            continue
        own = points[:, start:stop]
        window = image.window(image.confined(taps(plan, own, own), plan.border), plan.border)
        place = on_window(plan, window), slice(start, stop), window.origin
        steps.append(Step(_run_cell, place, window.region, sorting))
    return Step(_run_unsort, (plan,), sorting, *steps)


def scattered(
    plan: WarpPlan,
    image: Image,
    coordinates: Matrix | Map,
    rects: list[Rect],
    values: list[Array],
    inputs: list[Step],
) -> Iterator[Part]:
    """The pixels of ``rects``. A map has its ``values`` here, and ``inputs`` give them to tasks."""
    counted = zip(accumulate(map(area, rects)), rects, strict=True)
    for _, group in groupby(counted, lambda entry: entry[0] // SORTED_POINTS):
        own = [rect for _, rect in group]
        yield Part(own, _unsorted(plan, image, coordinates, own, values, inputs))
