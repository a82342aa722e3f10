"""The parts of a warp's tile.

Most run the warp itself on a window, with the matrix shifted to both origins. That changes
coordinates by round-off, so wherever round-off could matter they are computed as on one array.
"""

from collections.abc import Iterator

import numpy as np

from megarray.arrays import Array
from megarray.formulas.borders import PERIODIC
from megarray.lazy.graphs import Runner
from megarray.lazy.regions import Region
from megarray.lazy.steps import Step, same
from megarray.lazy.tiles import points, sums, warp_sums
from megarray.lazy.tiles.coordinates import MARGIN, Map, Matrix, taps
from megarray.lazy.tiles.images import Boxes, Image, Rect, Window
from megarray.lazy.tiles.parts import Part, blank, divided, sized
from megarray.plans.warp import WarpPlan, filter_steps

MAX_ERROR = 2.0**-20  # A shift may move a coordinate by so much of a pixel.
# Fewer outputs than this are not worth a task and a window of their own.
LEAST_OUTPUTS = 64 * 64


def _least(image: Image) -> int:
    return min(LEAST_OUTPUTS, image.budget // 256)


def _blank(plan: WarpPlan, image: Image, rect: Rect) -> Part:
    return Part([rect], blank(plan, image, *map(len, rect)))


def _run_shifted(run: Runner, plan: WarpPlan, matrix: Array, pixels: Array) -> Array:
    return run(plan, matrix, None, pixels)


class MatrixParts:
    """Makes the parts of any tile of one output."""

    def __init__(self, plan: WarpPlan, image: Image, rows: Array) -> None:
        if len(rows) == 3 and rows[2].tolist() == [0, 0, 1]:  # Affine bounds are tighter.
            plan, rows = WarpPlan(**vars(plan)), rows[:2]
        self._plan, self._image, self._matrix = plan, image, Matrix(rows)
        self._steps = filter_steps(rows)[0, ::-1] if plan.antialias else np.ones(2)
        self._reach, self._is_exact = self._matrix.reach(plan, self._steps), self._matrix.is_exact
        self._is_wide = plan.antialias and sums.are_needed(image, self._steps, self._reach, 16)

    def _boxes(self, rect: Rect) -> Boxes | None:
        plan = self._plan
        if (extent := self._matrix.extent(rect)) is None:
            return None
        margin = 0 if self._is_exact and extent.error <= MAX_ERROR else MARGIN + extent.error
        boxes = taps(plan, extent.low, extent.high, self._reach, margin)
        boxes = self._image.confined(boxes, plan.border)
        return None if boxes.size and (self._is_wide or extent.error > MAX_ERROR) else boxes

    def _least(self, tile: Rect) -> int:
        """Sums by chunk are slow, so an antialiased warp takes windows wherever it can."""
        if self._plan.antialias and not self._is_wide:
            extent = self._matrix.extent(tile)
            if extent and extent.error <= MAX_ERROR:
                return 1
        return _least(self._image)

    def _step(self, rect: Rect, window: Window) -> Step:
        plan, matrix = points.on_window(self._plan, window), self._matrix
        may_flip = plan.interpolation == "nearest" and not self._is_exact
        if may_flip and matrix.has_ties(rect):
            return Step(points.run_rect, (plan, matrix, rect, window.origin), window.region)
        fixed = sized(plan, *map(len, rect)), matrix.shifted(rect, window.origin)
        return Step(_run_shifted, fixed, window.region)

    def __call__(self, tile: Rect) -> Iterator[Part]:
        plan, image, matrix, loose = self._plan, self._image, self._matrix, []
        if not np.isfinite(matrix.rows[:2]).all():
            yield _blank(plan, image, tile)
            return
        for rect, boxes in divided(tile, self._boxes, image.budget, self._least(tile)):
            if boxes is None and plan.antialias:
                yield Part([rect], warp_sums.total(plan, image, matrix, self._steps, rect))
            elif boxes is None:
                loose.append(rect)
            elif boxes.size:
                yield Part([rect], self._step(rect, image.window(boxes, plan.border)))
            else:
                yield _blank(plan, image, rect)
        yield from points.scattered(plan, image, matrix, loose, [], [])


def map_parts(
    _: object, plan: WarpPlan, image: Image, tile: Rect, region: Region, values: Array
) -> list[Part]:
    """The parts of a tile whose map has these ``values``. Its tasks read them from ``region``."""
    coordinates, shared, parts, loose = Map(tile), Step(same, (), region), [], []

    def boxes_of(rect: Rect) -> Boxes | None:
        low, high, error = coordinates.extent(rect, values)
        if plan.border in PERIODIC and error > MAX_ERROR:
            return None
        return image.confined(taps(plan, low, high), plan.border)

    for rect, boxes in divided(tile, boxes_of, image.budget, _least(image)):
        if boxes is None:
            loose.append(rect)
        elif boxes.size:
            window = image.window(boxes, plan.border)
            fixed = points.on_window(plan, window), coordinates, rect, window.origin
            parts.append(Part([rect], Step(points.run_rect, fixed, window.region, shared)))
        else:
            parts.append(_blank(plan, image, rect))
    return [*parts, *points.scattered(plan, image, coordinates, loose, [values], [shared])]


def _run_map(run: Runner, plan: WarpPlan, values: Array, pixels: Array) -> Array:
    return run(plan, values, None, pixels)


def whole_image_parts(plan: WarpPlan, pixels: Step, tile: Rect, region: Region) -> list[Part]:
    """The one part of a tile whose map is not known yet, and so may read any of ``pixels``."""
    return [Part([tile], Step(_run_map, (sized(plan, *map(len, tile)),), region, pixels))]
