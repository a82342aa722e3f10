"""One axis of a filter, for each pixel of a tile. ``filtered`` joins the rows with the columns."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_
from typing import Any, Self

import array_api_compat
import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, cast, is_float, namespace
from megarray.formulas import borders, interpolation, resampling
from megarray.generic.images import counting
from megarray.generic.tiling import budget
from megarray.plans.warp import WarpPlan

Read = Callable[[Array, Array], Array]  # It gives the pixels in some rows and columns.


def number_like(coordinate: Array, value: float) -> Array:
    return namespace(coordinate).full_like(coordinate[:1, :1, :1, :1], value)


def within_period(position: Array, size: Array, border: str) -> Array:
    """CuPy's remainder is inexact for large floats, so there ``fmod`` comes before it."""
    if border in borders.PERIODIC and array_api_compat.is_cupy_array(position):
        xp = namespace(position)
        return xp.fmod(position, borders.period(xp, size, border))
    return position


def _nearby(base: Array, size: Array, border: str, reach: int) -> Array:
    xp = namespace(base)
    near = borders.nearby(xp, within_period(base, size, border), size, border, reach)
    return cast(xp, near, INT64)


class FixedTaps:
    """A filter of its own width, with an array for each tap. ``step`` does not change it."""

    @staticmethod
    def count(plan: WarpPlan, step: float) -> int:
        return plan.taps

    def __init__(self, plan: WarpPlan, border: str, at: Array, length: int, step: float) -> None:
        xp, size, taps = namespace(at), number_like(at, length), plan.taps
        base = interpolation.base_position(xp, at, taps)
        first = _nearby(base, size, border, borders.REACH)
        positions = [first + (i - interpolation.taps_before(taps)) for i in range(taps)]
        fraction, whole_size = cast(xp, at - base, plan.compute_dtype), cast(xp, size, INT64)
        self._xp, self._plan = xp, plan
        self._indices = [borders.border_index(xp, p, whole_size, border) for p in positions]
        self._inside = [borders.is_inside(p, length) for p in positions if border == "constant"]
        self._weights = interpolation.weights(xp, fraction, taps) if taps > 1 else []

    def _blended(self, values: Iterator[Array]) -> Array:
        if not self._weights:
            return next(values)
        finite = not is_float(self._plan.dtype)
        return interpolation.blend(self._xp, self._weights, values, finite=finite)

    def touches(self) -> Array:
        """Where some tap lies inside the image, under a constant border."""
        return reduce(or_, self._inside)

    def coverage(self) -> Array:
        """The weight of the taps that lie inside the image, under a constant border."""
        dtype = self._plan.compute_dtype
        return 1 - self._blended(cast(self._xp, ~inside, dtype) for inside in self._inside)

    def filtered(self, cols: Self, read: Read, fill: Array = None) -> Array:
        """The values under these rows. Without a ``fill``, a tap outside reads the edge."""
        xp, plan, span = self._xp, self._plan, range(self._plan.taps)

        def tap(j: int, i: int) -> Array:
            value = read(self._indices[j], cols._indices[i])
            value = value if plan.copies else cast(xp, value, plan.compute_dtype)
            if fill is None or not self._inside:
                return value
            return xp.where(self._inside[j] & cols._inside[i], value, fill)

        return self._blended(cols._blended(tap(j, i) for i in span) for j in span)


class WideTaps:
    """A filter that is widened ``step`` times, with its taps along a new first axis.

    Its methods are those of ``FixedTaps``. Its sums may be long, so they are made in float64.
    """

    @staticmethod
    def count(plan: WarpPlan, step: float) -> int:
        return 2 * math.ceil(resampling.reach(np, plan.interpolation, step))

    def __init__(self, plan: WarpPlan, border: str, at: Array, length: int, step: float) -> None:
        xp, size, radius = namespace(at), number_like(at, length), self.count(plan, step) // 2
        base, moves = xp.floor(at), counting(at, slice(1 - radius, 1 + radius))
        moves = xp.reshape(moves, (-1, 1, 1, 1, 1))
        positions = _nearby(base, size, border, radius + 1) + moves
        offsets = cast(xp, moves, FLOAT64) - (at - base)
        weights = resampling.weight(xp, plan.interpolation, offsets, number_like(at, step))
        self._xp, self._plan, self._weights = xp, plan, weights / xp.sum(weights, axis=0)
        self._indices = borders.border_index(xp, positions, cast(xp, size, INT64), border)
        self._inside: Any = borders.is_inside(positions, length) if border == "constant" else None

    def _blended(self, values: Array, taps: slice = slice(None)) -> Array:
        xp, weights = self._xp, self._weights[taps, ...]
        terms = weights * values
        if is_float(self._plan.dtype):  # A NaN or infinity under a zero weight is kept out.
            terms = xp.where(weights != 0, terms, 0.0)
        return xp.sum(terms, axis=-5)

    def touches(self) -> Array:
        return self._xp.any(self._inside, axis=0)

    def coverage(self) -> Array:
        outside = self._blended(cast(self._xp, ~self._inside, FLOAT64))
        return cast(self._xp, 1 - outside, self._plan.compute_dtype)

    def filtered(self, cols: Self, read: Read, fill: Array = None) -> Array:
        xp, taps, total = self._xp, self._indices.shape[0], 0.0
        most = max(1, budget(cols._indices) // (cols._indices.size * self._plan.channels))
        for first in range(0, taps, most):
            rows = slice(first, min(first + most, taps))
            values = cast(xp, read(self._indices[rows, None, ...], cols._indices), FLOAT64)
            if fill is not None and self._inside is not None:
                inside = self._inside[rows, None, ...] & cols._inside
                values = xp.where(inside, values, cast(xp, fill, FLOAT64))
            total = total + self._blended(cols._blended(values), rows)
        return cast(xp, total, self._plan.compute_dtype)
