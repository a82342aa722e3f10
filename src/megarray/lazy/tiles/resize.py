"""The parts of a tile of ``resize``.

Which outputs show the image, and which pixel is the nearest, follows from the whole box. Only the
weights come from a box that is shifted to a window.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, beside, namespace
from megarray.devices import activated, place_of
from megarray.formulas import resampling
from megarray.generic.resize.axes import Axis, axes_of
from megarray.lazy.graphs import Runner
from megarray.lazy.regions import common
from megarray.lazy.steps import Step
from megarray.lazy.tiles import resize_sums, sums
from megarray.lazy.tiles.images import Boxes, Image, Rect, Window, area
from megarray.lazy.tiles.parts import BLOCKS, Part, blank, divided, sized
from megarray.plans.resize import ResizePlan


def _centres(axis: Axis, outputs: Array) -> Array:
    numbers = np.asarray(outputs, FLOAT64) - axis.first
    return resampling.centre(axis.start, axis.length, axis.shown, numbers)


def _step(axis: Axis) -> float:
    """How many times the filter is widened."""
    return axis.length / axis.shown if axis.plan.antialias else 1.0


def _reach(axis: Axis) -> float:
    if axis.length == axis.shown and axis.start % 1 == 0:  # Each output is one pixel.
        return 1.0
    return float(resampling.reach(np, axis.plan.interpolation, _step(axis)))


def _support(axis: Axis, outputs: Array) -> Array:
    """The first pixel that each output reads, and the one after its last."""
    centres = _centres(axis, outputs)
    if axis.plan.interpolation == "nearest":
        return resampling.nearest(np, centres, axis.size).astype(INT64) + np.array([[0], [1]])
    return np.array(resampling.support(np, centres, _reach(axis), axis.size), INT64)


def _edges(axis: Axis, outputs: range, origin: int, size: int) -> tuple[float, float]:
    """The box of some outputs in a window. Round-off must not put a centre outside it."""
    start, stop = (
        axis.start - origin + (end - axis.first) * axis.length / axis.shown
        for end in (outputs.start, outputs.stop)
    )
    count, nudge = len(outputs), math.ulp(size)
    while True:
        stop = max(stop, math.nextafter(start, math.inf))
        first, last = (resampling.centre(start, stop - start, count, o) for o in (0, count - 1))
        if first >= 0 and last < size:
            return start, stop
        start, stop = (start + nudge, stop) if first < 0 else (start - nudge, stop - nudge)
        nudge *= 2


def _run_box(run: Runner, plan: ResizePlan, box: Array, pixels: Array) -> Array:
    return run(plan, box, None, pixels)


def _run_nearest(run: Runner, plan: ResizePlan, picks: dict[int, Array], pixels: Array) -> Array:
    with activated(place_of(pixels)):
        for axis, indices in picks.items():
            pixels = namespace(pixels).take(pixels, beside(pixels, indices), axis=axis)
    return run(plan, None, None, pixels)


class ResizeParts:
    """Makes the parts of any tile of one output."""

    def __init__(self, plan: ResizePlan, image: Image, box: Array) -> None:
        self._axes = axes_of(plan, None if box is None else box.tolist(), *image.size)
        self._plan, self._image = replace(plan, letterbox=False), image
        self._inside = [range(*axis.inside().indices(2**62)) for axis in self._axes]
        self._is_wide = plan.interpolation != "nearest" and sums.are_needed(
            image, [*map(_step, self._axes)], [*map(_reach, self._axes)], 64
        )

    def _boxes(self, rect: Rect) -> Boxes:
        ends = []
        for axis, span in zip(self._axes, rect, strict=True):
            firsts = np.arange(span.start, span.stop, -(-len(span) // BLOCKS))
            lasts = np.append(firsts[1:], span.stop) - 1
            ends.append(np.array([_support(axis, firsts)[0], _support(axis, lasts)[1]]))
        return np.array(np.broadcast_arrays(ends[0][:, :, None], ends[1][:, None])).reshape(
            2, 2, -1
        )

    def _step(self, rect: Rect, window: Window) -> Step:
        plan = sized(self._plan, *map(len, rect))
        axes = list(zip(self._axes, rect, window.origin, window.size, strict=True))
        if plan.interpolation == "nearest":
            picks = {
                self._image.letters.index(letter): _support(axis, np.array(span))[0] - origin
                for letter, (axis, span, origin, _) in zip("HW", axes, strict=True)
            }
            return Step(_run_nearest, (plan, picks), window.region)
        (top, bottom), (left, right) = (_edges(*own) for own in axes)
        return Step(_run_box, (plan, np.array([[left, top, right, bottom]])), window.region)

    def _shown(self, rect: Rect) -> Iterator[Part]:
        image = self._image
        if self._is_wide:
            filters = [
                resize_sums.Filter.of(self._plan.interpolation, _step(a), _centres(a, span), a.size)
                for a, span in zip(self._axes, rect, strict=True)
            ]
            yield Part(
                [rect], resize_sums.total(sized(self._plan, *map(len, rect)), image, filters)
            )
            return
        for own, boxes in divided(rect, self._boxes, image.budget, 1):
            window = image.window(self._boxes(own) if boxes is None else boxes)
            yield Part([own], self._step(own, window))

    def __call__(self, tile: Rect) -> Iterator[Part]:
        (down, across), (rows, cols) = tile, map(common, tile, self._inside)
        margins = [tile]
        if rows and cols:
            yield from self._shown((rows, cols))
            margins = [
                (range(down.start, rows.start), across),
                (range(rows.stop, down.stop), across),
                (rows, range(across.start, cols.start)),
                (rows, range(cols.stop, across.stop)),
            ]
        for rect in filter(area, margins):
            yield Part([rect], blank(self._plan, self._image, *map(len, rect)))
