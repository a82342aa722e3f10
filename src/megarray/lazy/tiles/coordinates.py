"""Where the outputs of a warp read: exactly, and as bounds. Rows come before columns here."""

from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import FLOAT64, INT64, Array
from megarray.devices import to_host
from megarray.formulas import borders, interpolation, resampling
from megarray.lazy.regions import slices
from megarray.lazy.tiles.images import Boxes, Image, Rect
from megarray.lazy.tiles.parts import BLOCKS, relative
from megarray.plans.warp import WarpPlan

FAR = 2.0**60  # Bounds are clipped to this, so that they can be integers.
ROUND_OFF = 2.0**-49  # It bounds the error of a coordinate, as a share of its terms' magnitudes.
# Kernels may step through coordinates in fixed point, but never stray so far.
MARGIN = 2.0**-8


class Extent(NamedTuple):
    """The ``low`` and ``high`` coordinates of blocks of outputs, with axes (row or column, block).

    Moving the origins changes a coordinate by at most ``error``.
    """

    low: Array
    high: Array
    error: float


def taps(plan: WarpPlan, low: Array, high: Array, reach: Any = None, margin: float = 0) -> Boxes:
    """The boxes that have weight for coordinates from ``low`` to ``high``."""
    if plan.interpolation == "nearest":
        first, stop = np.floor(low + 0.5 - margin), np.floor(high + 0.5 + margin) + 1
    else:
        reach = plan.taps // 2 if reach is None else reach
        first, stop = np.floor(low - reach - margin) + 1, np.ceil(high + reach + margin)
    return np.stack([first, stop], 1).clip(-FAR, FAR).astype(INT64)


def nearby(plan: WarpPlan, image: Image, points: Array, reach: int = borders.REACH) -> Array:
    """Points near the image that read the same pixels. One that is not finite becomes NaN."""
    points = np.where(np.isfinite(points).all(0), points, np.nan)
    if plan.interpolation == "nearest":
        points = interpolation.base_position(np, points, 1)
    sizes = np.array(image.size, FLOAT64)[:, None]
    return borders.nearby(np, points, sizes, plan.border, reach)


class Matrix(NamedTuple):
    """An affine or a perspective matrix, in float64."""

    rows: Array

    def _products(self, ys: Array, xs: Array) -> list[Array]:
        return [interpolation.source_coordinate(row, xs, ys) for row in self.rows]

    def at(self, rect: Rect) -> list[Array]:
        """The coordinates, to the last bit as on one array."""
        ys, xs = (np.arange(span.start, span.stop, dtype=FLOAT64) for span in rect)
        products = self._products(ys[:, None], xs)
        return (interpolation.projected(*products) if len(products) == 3 else products)[::-1]

    @property
    def is_exact(self) -> bool:
        """Whether it has so few bits that no coordinate near the image is rounded."""
        return len(self.rows) == 2 and not (self.rows * 2.0**16 % 1).any()

    def reach(self, plan: WarpPlan, steps: Array) -> Array:
        """How far a pixel with weight can be. On whole pixels, a plain filter has a single tap."""
        if plan.antialias:
            reach = resampling.reach(np, plan.interpolation, steps)
        else:
            reach = np.full(2, plan.taps / 2)
        is_whole = ~(self.rows[1::-1] % 1).any(1) & (steps == 1) & (len(self.rows) == 2)
        return np.where(is_whole, 1.0, reach)[:, None]

    def extent(self, rect: Rect) -> Extent | None:
        """It is unknown where ``rect`` meets the horizon or numbers overflow."""
        ys, xs = (np.linspace(s.start, s.stop - 1, min(len(s), BLOCKS) + 1).round() for s in rect)
        x, y, *divisor = self._products(ys[:, None], xs)
        corners, terms = np.array([y, x]), abs(self.rows) @ (xs[-1], ys[-1], 1)
        error = terms[:2].max()
        if divisor:
            corners /= (w := divisor[0])
            least = max(w.min(), -w.max()) - ROUND_OFF * terms[2]
            error = (error + abs(corners).max() * terms[2]) / least if least > 0 else np.inf
        if not np.isfinite(error):
            return None
        ends = []
        for extreme in np.minimum, np.maximum:
            across = extreme(corners[:, :, :-1], corners[:, :, 1:])
            ends.append(extreme(across[:, :-1], across[:, 1:]).reshape(2, -1))
        return Extent(ends[0], ends[1], ROUND_OFF * error)

    def shifted(self, rect: Rect, origin: tuple[int, int]) -> Array:
        """The matrix from the pixels of ``rect`` to those of a window at ``origin``."""
        rows = self.rows.copy()
        rows[:, 2] = self._products(rect[0].start, rect[1].start)
        rows[:2] -= np.outer(origin[::-1], rows[2] if len(rows) == 3 else (0, 0, 1))
        return rows

    def has_ties(self, rect: Rect) -> bool:
        """Whether a coordinate may lie within round-off of halfway between two pixels.

        An affine one is a term of x plus a term of y, so sorting finds the closest sum.
        """
        if len(self.rows) == 3:
            return True
        ys, xs = (np.arange(span.start, span.stop, dtype=FLOAT64) for span in rect)
        error = 2 * ROUND_OFF * ((abs(self.rows) @ (xs[-1], ys[-1], 1)).max() + 1)
        for across, down, shift in self.rows:
            have, wanted = np.sort(across * xs % 1), (0.5 - down * ys - shift) % 1
            have = np.concatenate([have[-1:] - 1, have, have[:1] + 1])
            ends = np.searchsorted(have, [wanted - error, wanted + error])
            if (ends[0] != ends[1]).any():
                return True
        return False


class Map(NamedTuple):
    """The map of one ``tile``. Its values come with each call, as (H, W, 2) or (1, H, W, 2)."""

    tile: Rect

    def at(self, rect: Rect, values: Array) -> list[Array]:
        own = to_host(values[..., *slices(relative(rect, self.tile)), :])
        return [own[..., axis].reshape(*map(len, rect)) for axis in (1, 0)]

    def extent(self, rect: Rect, values: Array) -> Extent:
        points = self.at(rect, values)
        if not np.isfinite(points[0].sum(dtype=FLOAT64) + points[1].sum(dtype=FLOAT64)):
            valid = np.isfinite(points[0]) & np.isfinite(points[1])
            points = [np.where(valid, own, np.nan) for own in points]
        rows, cols = (np.arange(0, len(span), -(-len(span) // BLOCKS)) for span in rect)
        low, high = (
            np.array(
                [f.reduceat(f.reduceat(own, cols, 1), rows).ravel() for own in points], FLOAT64
            )
            for f in (np.fmin, np.fmax)
        )
        low, high = (end[:, ~np.isnan(low[0])] for end in (low, high))
        return Extent(low, high, ROUND_OFF * abs(np.array([low, high])).max(initial=0))
