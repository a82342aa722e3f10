"""The source positions of a tile's pixels, as whole parts and fractions."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.shuffles import concatenate
from megarray.cpu.warp.records import Image
from megarray.cpu.warp.variant import Variant
from megarray.formulas import borders, interpolation

# Up to here, float64 and 32.32 fixed point agree on a tile's coordinates well within DOUBT.
NEAR = 2.0**26
DOUBT = 1 << 10
ONE = 1 << 32
CORNERS = (0, 2, 0, 2), (1, 1, 3, 3)  # where a box has the x and the y of each


class Positions(NamedTuple):
    """For x and for y, the base position as int32, and the fraction after it."""

    bases: list[Value]
    fractions: list[Value]
    invalid: Value | None = None  # lanes whose coordinates are not finite


# Gives the positions of a block's records, one after another. It is told each one's number.
Walk = Callable[[Value], Positions]


def _coordinates(xp: Lanes, matrix: Sequence[Value], x: Value, y: Value) -> list[Value]:
    x, y = xp.astype(x, FLOAT64), xp.astype(y, FLOAT64)
    return [interpolation.source_coordinate(matrix[i : i + 3], x, y) for i in (0, 3)]


def is_near(xp: Lanes, matrix: Sequence[Value], right: Value, bottom: Value) -> Value:
    """Whether all coordinates up to an output column and row are finite and ``NEAR``."""
    sx, sy = _coordinates(xp, [xp.abs(number) for number in matrix], right, bottom)
    return sx + sy < NEAR


def is_outside(
    xp: Lanes, matrix: Sequence[Value], box: Sequence[Value], image: Image, taps: int
) -> Value:
    """Whether the image is well beyond the taps of the pixels in (left, top, right, bottom)."""
    xs, ys = (concatenate([xp.splat(box[i], 1) for i in corners]) for corners in CORNERS)
    sides = []
    for place, size in zip(
        _coordinates(xp, matrix, xs, ys), (image.width, image.height), strict=True
    ):
        sides += [xp.all(place < -taps), xp.all(place > xp.astype(size + taps, FLOAT64))]
    return reduce(operator.or_, sides) & is_near(xp, matrix, *box[2:])


def _evaluated(
    xp: Lanes, variant: Variant, matrix: Sequence[Value], x: Value, y: Value, down: bool = False
) -> tuple[list[Value], list[Value]]:
    """The bases, still as floats, and the fractions of the pixels from (x, y) on."""
    run = xp.arange(xp.lanes(FLOAT32), FLOAT64) + xp.astype(y if down else x, FLOAT64)
    coordinates = _coordinates(xp, matrix, *((x, run) if down else (run, y)))
    bases = [interpolation.base_position(xp, c, variant.taps) for c in coordinates]
    return bases, [xp.astype(c - b, variant.real) for c, b in zip(coordinates, bases, strict=True)]


def exact_positions(
    xp: Lanes, variant: Variant, matrix: Sequence[Value], x: Value, y: Value, *, down: bool = False
) -> Positions:
    """The positions of a register of pixels, across or ``down`` from (x, y), if they are near."""
    bases, fractions = _evaluated(xp, variant, matrix, x, y, down)
    return Positions([xp.astype(base, INT32) for base in bases], fractions)


def walk_far(
    xp: Lanes,
    variant: Variant,
    matrix: Sequence[Value],
    sizes: Sequence[Value],
    x: Value,
    top: Value,
) -> Walk:
    """For coordinates of any size, which it brings near an image of ``sizes``."""

    def positions(row: Value) -> Positions:
        bases, fractions = _evaluated(xp, variant, matrix, x, top + row)
        valid = xp.isfinite(bases[0]) & xp.isfinite(bases[1])
        near = [xp.variable(xp.where(valid, base, 0.0)) for base in bases]
        with xp.when(xp.any(xp.abs(near[0].value) + xp.abs(near[1].value) >= NEAR)):
            for base, size in zip(near, sizes, strict=True):
                base.value = borders.nearby(
                    xp, base.value, xp.astype(size, FLOAT64), variant.border
                )
        return Positions([xp.astype(base.value, INT32) for base in near], fractions, ~valid)

    return positions


class _Axis:
    """One coordinate in fixed point: its value at a tile's corner, and its steps."""

    def __init__(self, xp: Lanes, start: Value, across: Value, down: Value) -> None:
        self.xp, self.start, self.across, self.down = xp, start, across, down
        self.lanes = xp.lanes(FLOAT32)
        self.along_lanes = self._halves(xp.arange(self.lanes, INT64) * across)
        self.step = self._halves(down)

    def _halves(self, fixed: Value) -> list[Value]:
        xp = self.xp
        return [xp.splat(xp.astype(half, xp.uint32), self.lanes) for half in (fixed >> 32, fixed)]

    def _sum(self, a: Sequence[Value], b: Sequence[Value]) -> list[Value]:
        # Lanes of 64 bits would take twice the registers, and shuffles to split them.
        whole, fraction = a[0] + b[0], a[1] + b[1]
        return [self.xp.where(fraction < b[1], whole + 1, whole), fraction]

    def walk(self, x: Value, y: Value) -> Callable[[], list[Value]]:
        """A function that gives (whole, fraction) of row after row, from (x, y) in the tile."""
        first = self._halves(self.start + x * self.across + y * self.down)
        state = [self.xp.variable(half) for half in self._sum(first, self.along_lanes)]

        def advance() -> list[Value]:
            current = [half.value for half in state]
            state[0].value, state[1].value = self._sum(current, self.step)
            return current

        return advance

    def bounds(self, x: Value, y: Value, rows: Value) -> tuple[Value, Value]:
        """The lowest and highest whole part in a block."""
        xp, first = self.xp, self.start + x * self.across + y * self.down
        reaches = self.across * (self.lanes - 1), self.down * (rows - 1)
        low = first - 2 * DOUBT + xp.minimum(reaches[0], 0) + xp.minimum(reaches[1], 0)
        high = first + DOUBT + xp.maximum(reaches[0], 0) + xp.maximum(reaches[1], 0)
        return low >> 32, high >> 32


class Grid:
    """Steps through a tile whose coordinates are near, in fixed point."""

    def __init__(
        self, xp: Lanes, variant: Variant, matrix: Sequence[Value], left: Value, top: Value
    ) -> None:
        self.xp, self.variant, self.matrix, self.left, self.top = xp, variant, matrix, left, top
        # Half of the 8 bits that a fraction drops, or a half for nearest and room for its doubt.
        bias = 128 if variant.taps > 1 else ONE // 2 + DOUBT
        self.axes = [
            _Axis(xp, self._fixed(start) + bias, *map(self._fixed, matrix[i : i + 2]))
            for i, start in zip((0, 3), _coordinates(xp, matrix, left, top), strict=True)
        ]
        # With few bits in the matrix, as in a halving, nothing is rounded and no tie is in doubt.
        scaled = [number * 2.0**16 for number in matrix]
        is_exact = reduce(Value.__and__, (xp.floor(number) == number for number in scaled))
        doubt = xp.astype(xp.where(is_exact, 0, 2 * DOUBT), xp.uint32)
        self.doubt = xp.splat(doubt, xp.lanes(FLOAT32))

    def _fixed(self, number: Value) -> Value:
        return self.xp.astype(self.xp.round(number * float(ONE)), INT64)

    def bounds(self, x: Value, top: Value, rows: Value) -> list[tuple[Value, Value]]:
        """For x and for y, the lowest and highest base position in a block."""
        return [axis.bounds(x - self.left, top - self.top, rows) for axis in self.axes]

    def walk(self, x: Value, top: Value) -> Walk:
        xp, variant = self.xp, self.variant
        walks = [axis.walk(x - self.left, top - self.top) for axis in self.axes]

        def exactly(row: Value) -> Positions:
            return exact_positions(xp, variant, self.matrix, x, top + row)

        def stepping(row: Value) -> Positions:
            wholes, fractions = zip(*(advance() for advance in walks), strict=True)
            bases = [xp.variable(whole.view(INT32)) for whole in wholes]
            if variant.taps == 1:  # a tie must fall as it does on every other path
                with xp.when(xp.any(xp.minimum(*fractions) < self.doubt), likely=False):
                    bases[0].value, bases[1].value = exactly(row).bases
            # The steps' errors are in the last 8 bits. Without them whole numbers stay whole.
            rounded = [xp.astype((f >> 8).view(INT32), FLOAT32) * 2.0**-24 for f in fractions]
            return Positions([base.value for base in bases], rounded)

        return stepping if variant.taps == 1 or variant.real == FLOAT32 else exactly
