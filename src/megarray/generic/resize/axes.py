"""One axis of one output picture: which outputs show the image, and tables of their weights.

The boxes are on the host, so the tables are made there, a bounded piece at a time.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from megarray.arrays import INT64, Array
from megarray.formulas import resampling
from megarray.formulas.yuv import chroma_centre, chroma_map
from megarray.plans.resampling import YUV
from megarray.plans.resize import ResizePlan

ROWS_FIRST_BIAS = 2  # Whole rows are so much cheaper to gather than columns.


class Table(NamedTuple):
    """Some taps of some outputs. Both arrays are (taps, outputs), and index ``pixels``."""

    pixels: slice | Array
    indices: Array
    weights: Array


class Axis(NamedTuple):
    """``shown`` outputs, from ``first`` on, divide the box ``[start, start + length)``."""

    plan: ResizePlan
    size: int  # The plane that is read has so many pixels.
    start: float
    length: float
    first: int
    shown: int
    chroma: tuple[YUV, int] | None = None  # A halved plane has its coding, and this axis's number.

    def of_chroma(self, yuv: YUV, axis: int, size: int) -> "Axis":
        return self._replace(size=size, chroma=(yuv, axis)) if yuv.halved[axis] else self

    def _in_picture(self, outputs: Array) -> Array:
        return resampling.centre(self.start, self.length, self.shown, outputs - self.first)

    def inside(self) -> slice:
        """The outputs whose centres lie on the image."""
        outputs = range(self.first, self.first + self.shown)
        edges = (bisect_left(outputs, edge, key=self._in_picture) for edge in (0, self.size))
        return slice(*(self.first + edge for edge in edges))

    def _centres(self, outputs: slice) -> Array:
        centres = self._in_picture(np.arange(outputs.start, outputs.stop, dtype=float))
        return chroma_centre(np, *self.chroma, centres, self.size) if self.chroma else centres

    @property
    def _step(self) -> float:
        if not self.plan.antialias:
            return 1.0
        return self.length / self.shown * (chroma_map(*self.chroma)[0] if self.chroma else 1)

    @property
    def taps(self) -> int:
        """No output reads more pixels."""
        plan = self.plan
        if plan.interpolation == "nearest":
            return 1
        reach = float(resampling.reach(np, plan.interpolation, self._step))
        return min(int(2 * reach) + 2, self.size) if plan.antialias else int(2 * reach)

    def span(self, entries: int) -> int:
        """No table of so many entries reads more pixels."""
        outputs = -(-entries // self.taps)
        return min(entries, self.size, math.ceil(outputs * self.length / self.shown) + self.taps)

    def nearest(self, outputs: slice) -> Array:
        return resampling.nearest(np, self._centres(outputs), self.size).astype(INT64)

    def _unscaled(self, centres: Array, most: int) -> Iterator[tuple[Array, Array]]:
        """Pixels and their weights, for up to ``most`` taps at a time."""
        name, step = self.plan.interpolation, np.float64(self._step)
        reach = resampling.reach(np, name, step)
        if not self.plan.antialias:
            pixels = resampling.first_tap(np, centres, reach) + np.arange(self.taps)[:, None]
            distances = abs(pixels + 0.5 - centres)
            weights = resampling.falloff(np, name, distances, resampling.WARP_CUBIC_SLOPE)
            yield np.clip(pixels, 0, self.size - 1), weights
            return
        first, stop = resampling.support(np, centres, reach, self.size)
        taps = int((stop - first).max())
        for tap in range(0, taps, most):
            pixels = first + np.arange(tap, min(tap + most, taps))[:, None]
            weights = resampling.weight(np, name, pixels + 0.5 - centres, step)
            yield np.minimum(pixels, stop - 1), np.where(pixels < stop, weights, 0.0)

    def tables(self, outputs: slice, entries: int) -> Iterator[Table]:
        """All taps of ``outputs``, in tables of about so many ``entries`` or fewer."""
        if self.plan.interpolation == "nearest":
            pixels = self.nearest(outputs)[None]
            yield _table(pixels, np.ones(pixels.shape))
            return
        centres = self._centres(outputs)
        most = max(1, entries // len(centres))
        pieces = self._unscaled(centres, most)
        if self.taps <= most:
            ((pixels, weights),) = pieces
            yield _table(pixels, weights / weights.sum(0))
            return
        total = sum(weights.sum(0) for _, weights in self._unscaled(centres, most))
        for pixels, weights in pieces:
            yield _table(pixels, weights / total)


def _table(pixels: Array, weights: Array) -> Table:
    """Outputs that lie far apart read only the pixels that they need."""
    pixels = pixels.astype(INT64)
    low, high = int(pixels.min()), int(pixels.max()) + 1
    if high - low <= pixels.size:
        return Table(slice(low, high), pixels - low, weights)
    return Table(pixels.ravel(), np.arange(pixels.size).reshape(pixels.shape), weights)


def pass_order(axes: Sequence[Axis]) -> tuple[int, int]:
    """The axis of each pass. The wrong order would enlarge what the other pass then shrinks."""
    entries = [axis.shown * axis.taps for axis in axes]
    rows_first, columns_first = (
        entries[a] * axes[b].span(entries[b]) + axes[a].shown * entries[b]
        for a, b in ((0, 1), (1, 0))
    )
    return (1, 0) if rows_first > ROWS_FIRST_BIAS * columns_first else (0, 1)


def axes_of(plan: ResizePlan, box: Sequence[float] | None, height: int, width: int) -> list[Axis]:
    """The rows and the columns of an output that shows ``box`` of an image of this size."""
    left, top, right, bottom = box or (0, 0, width, height)
    lengths, outputs = np.array([bottom - top, right - left], float), np.array(plan.out_size, float)
    first, shown = np.zeros(2), outputs
    if plan.letterbox:
        first, shown = resampling.letterbox(np, lengths, lengths[::-1], outputs, outputs[::-1])
    return [
        Axis(plan, size, start, lengths.item(i), int(first[i]), int(shown[i]))
        for i, (size, start) in enumerate([(height, top), (width, left)])
    ]
