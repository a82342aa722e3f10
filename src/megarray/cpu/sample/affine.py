"""The coordinate source for 2 x 3 matrices. It steps through a tile in 32.32 fixed point."""

import operator
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, Array
from megarray.cpu.jit import Lanes, Value, Variable
from megarray.cpu.jit.shuffles import concatenate
from megarray.cpu.sample.coordinates import NEAR, Bounds, Coordinates, Positions, Region, Walk
from megarray.cpu.sample.gather.variant import FRACTION_BITS, GatherVariant
from megarray.cpu.sample.patches import BAND_PATCHES, LANES, SIDE, Band, Patch, Patches
from megarray.cpu.sample.pixels import Image
from megarray.formulas.interpolation import source_coordinate

ONE = 1 << 32
TIE_MARGIN = 1 << 10  # Fixed point and float64 agree on near coordinates well within this.


def _transformed(xp: Lanes, matrix: Sequence[Value], x: Value, y: Value) -> list[Value]:
    x, y = xp.astype(x, FLOAT64), xp.astype(y, FLOAT64)
    return [source_coordinate(row, x, y) for row in (matrix[:3], matrix[3:])]


class _FixedAxis:
    """One coordinate: its value at a tile's corner, and its steps. Lanes hold 32-bit halves.

    Lanes of 64 bits would take twice the registers, and shuffles to split them.
    """

    def __init__(self, xp: Lanes, numbers: Sequence[Value], bias: int) -> None:
        start, self.across, self.down = (xp.index(xp.round(n * float(ONE))) for n in numbers)
        self.xp, self.start, self.lanes = xp, start + bias, xp.lanes(INT32)
        self._along_lanes = self._halves(xp.arange(self.lanes, INT64) * self.across)
        self._step = self._halves(self.down)

    def _halves(self, fixed: Value) -> list[Value]:
        xp = self.xp
        return [xp.splat(xp.astype(half, xp.uint32), self.lanes) for half in (fixed >> 32, fixed)]

    def _sum(self, a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
        whole, fraction = a[0] + b[0], a[1] + b[1]
        return [self.xp.where(fraction < b[1], whole + 1, whole), fraction]

    def at(self, x: Value, y: Value) -> Value:
        """The value at (x, y) in the tile."""
        return self.start + x * self.across + y * self.down

    def bounds(self, first: Value, rows: Value) -> tuple[Value, Value]:
        """The lowest and highest whole part in a block of ``rows`` that starts with ``first``."""
        xp = self.xp
        reaches = self.across * (self.lanes - 1), self.down * (rows - 1)
        low = first - 2 * TIE_MARGIN + xp.minimum(reaches[0], 0) + xp.minimum(reaches[1], 0)
        high = first + TIE_MARGIN + xp.maximum(reaches[0], 0) + xp.maximum(reaches[1], 0)
        return low >> 32, high >> 32

    def begin(self, first: Value) -> list[Variable]:
        return [*map(self.xp.variable, self._sum(self._halves(first), self._along_lanes))]

    def advance(self, halves: list[Variable]) -> list[Value]:
        """Move ``halves`` down a row, and return what they were."""
        current = [half.value for half in halves]
        halves[0].value, halves[1].value = self._sum(current, self._step)
        return current


class AffineCoordinates(Coordinates):
    def __init__(self, xp: Lanes, variant: GatherVariant, region: Region) -> None:
        super().__init__(xp, variant, region)
        self._matrix = matrix = [region.operands[0].view(FLOAT64).load(i) for i in range(6)]
        # The bias rounds the bits that a fraction drops. For nearest it is a half and a margin.
        self._dropped = 32 - FRACTION_BITS if variant.fixed_point else 8
        bias = 1 << self._dropped - 1 if variant.taps > 1 else ONE // 2 + TIE_MARGIN
        corner = self.at(self.left, self.top)
        self.axes = [_FixedAxis(xp, [corner[k], *matrix[3 * k :][:2]], bias) for k in range(2)]
        # With few bits in the matrix, as in a halving, nothing is rounded and ties need no margin.
        is_exact = reduce(operator.and_, (xp.floor(n * 2.0**16) == n * 2.0**16 for n in matrix))
        margin = xp.astype(xp.where(is_exact, 0, 2 * TIE_MARGIN), xp.uint32)
        self.margin = xp.splat(margin, variant.lanes)

    @classmethod
    def prepare(cls, operand: Array) -> tuple[Array, bool]:
        matrices = np.ascontiguousarray(operand, FLOAT64)
        if matrices.size == 6:
            return matrices, matrices.item(1) == 0 == matrices.item(3)
        return matrices, not (matrices.item(1) or matrices.reshape(-1, 6)[:, 1:4:2].any())

    def at(self, x: Value, y: Value) -> list[Value]:
        return _transformed(self.xp, self._matrix, x, y)

    def is_near(self, right: Value, bottom: Value) -> Value:
        x, y = _transformed(self.xp, [*map(self.xp.abs, self._matrix)], right, bottom)
        return x + y < NEAR

    def is_outside(self, xs: Sequence[Value], ys: Sequence[Value], image: Image) -> Value:
        xp = self.xp
        x, y = (concatenate([xp.splat(edge, 1) for edge in edges]) for edges in (xs, ys))
        corners = self.at(x[[0, 1, 0, 1]], y[[0, 0, 1, 1]])
        return self.lie_outside(corners, image) & self.is_near(xs[1], ys[1])

    def patches(self) -> Patches:
        return _AffinePatches(self)

    def walk(self, x: Value, y: Value, rows: Value) -> tuple[Walk, Bounds]:
        firsts = [axis.at(x - self.left, y - self.top) for axis in self.axes]
        bounds = [*map(_FixedAxis.bounds, self.axes, firsts, (rows, rows))]
        halves = [*map(_FixedAxis.begin, self.axes, firsts)]
        steps = self.variant.taps == 1 or self.variant.compute_dtype == FLOAT32
        return partial(self._step, halves) if steps else self.exact, bounds

    def _step(self, halves: Sequence[list[Variable]], x: Value, y: Value) -> Positions:
        xp = self.xp
        wholes, fractions = zip(*map(_FixedAxis.advance, self.axes, halves), strict=True)
        bases = [xp.variable(whole.view(INT32)) for whole in wholes]
        if self.variant.taps == 1:  # A tie must fall as it does on every other path.
            with xp.when(xp.any(xp.minimum(*fractions) < self.margin), likely=False):
                bases[0].value, bases[1].value = self.exact(x, y).bases
        return Positions([base.value for base in bases], self.rounded(fractions))

    def rounded(self, fractions: Sequence[Value]) -> list[Value]:
        """Fractions of 32 bits as the gather takes them."""
        # The steps' errors are in the last 8 bits. Without them whole numbers stay whole.
        rounded = [(f >> self._dropped).view(INT32) for f in fractions]
        if self.variant.fixed_point:
            return rounded
        return [self.xp.astype(f, FLOAT32) * 2.0**-24 for f in rounded]


class _AffinePatches(Patches):
    """All patches are alike but for the fractions at their corners, so only those are kept."""

    coordinates: AffineCoordinates

    def __init__(self, coordinates: AffineCoordinates) -> None:
        super().__init__(coordinates)
        xp, self._axes, lane = self.xp, coordinates.axes, self.xp.arange(LANES, INT64)
        self._lows = [
            (SIDE - 1) * (xp.minimum(a.across, 0) + xp.minimum(a.down, 0)) for a in self._axes
        ]
        self._within = [
            _split(lane % SIDE * axis.across + lane // SIDE * axis.down - low)
            for axis, low in zip(self._axes, self._lows, strict=True)
        ]
        self.shared_bases = [whole for whole, _ in self._within]
        self._fractions = [xp.stack(xp.uint32, BAND_PATCHES) for _ in self._axes]
        self._least = xp.variable(xp.constant(ONE - 1, xp.uint32, LANES))

    def locate(self, band: Band) -> Sequence[Value]:
        xp, lane = self.xp, self.xp.arange(LANES, INT64)
        x = band.x(lane // SIDE) + lane % SIDE * SIDE - self.coordinates.left
        self._along = [x * axis.across for axis in self._axes]
        reaches = ((SIDE - 1) * (xp.abs(a.across) + xp.abs(a.down)) for a in self._axes)
        return [reach + (ONE - 1) >> 32 for reach in reaches]

    def corners(self, band: Band, strip: Value) -> Sequence[Value]:
        y, corners = band.y(strip) - self.coordinates.top, []
        for k, axis in enumerate(self._axes):
            whole, fraction = _split(self._along[k] + (axis.start + self._lows[k] + y * axis.down))
            self._fractions[k].store(strip * LANES, fraction)
            corners.append(whole)
        return corners

    def patch(self, number: Value) -> Patch:
        xp, (bases, own) = self.xp, zip(*self._within, strict=True)
        fractions = [x + field.load(number) for x, field in zip(own, self._fractions, strict=True)]
        if self.coordinates.variant.taps == 1:
            self._least.value = xp.minimum(self._least.value, xp.minimum(*fractions))
        return Patch(
            bases, self.coordinates.rounded(fractions), [*map(Value.__lt__, fractions, own)]
        )

    def is_doubtful(self) -> Value:
        if self.coordinates.variant.taps > 1:
            return super().is_doubtful()
        return self.xp.any(self._least.value < self.coordinates.margin)


def _split(fixed: Value) -> tuple[Value, Value]:
    """The whole parts and the fractions of lanes of 64 bits."""
    halves = fixed.view(INT32)
    return halves[1::2], halves[0::2].view(fixed.xp.uint32)
