"""The coordinate source for 3 x 3 matrices.

Where W keeps its sign, a box of outputs shows a convex region, so its corners bound all of it.
Quotients are found in float64, and adding a large constant turns their bits into fixed point.
"""

import operator
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, Array
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.shuffles import concatenate, folded
from megarray.cpu.sample.coordinates import NEAR, Bounds, Coordinates, Positions, Region, Walk
from megarray.cpu.sample.gather.variant import FRACTION_BITS, GatherVariant
from megarray.cpu.sample.patches import BAND_PATCHES, LANES, SIDE, Band, Patch, Patches
from megarray.cpu.sample.pixels import Image
from megarray.formulas.interpolation import projected, source_coordinate

MAX_COORDINATE = 2.0**19 - 2  # With 32 bits of fraction, a float64 holds no more.
MAX_TILT = 2.0**-20  # W falls to no smaller share of itself within a near box.
FLOAT_BITS = 24  # A fraction that becomes a float32 keeps so many bits.
CORNER_BITS = 8


def _magic(bits: int) -> float:
    """Adding this leaves a float64 with so many bits of fraction, at the end of its mantissa."""
    return 1.5 * 2.0 ** (52 - bits)


ZERO_WORD = int(np.float64(_magic(32)).view(np.int64) >> 32)  # Whole parts count from this.


def _order(lanes: int) -> list[int]:
    """Which lane of float64 becomes each word, so that no word leaves its 16 bytes."""
    return [i // 4 * 2 + i % 2 + i // 2 % 2 * (lanes // 2) for i in range(lanes)]


def _ordered(xp: Lanes, numbers: Sequence[int]) -> Value:
    """A number for each lane of words, in the lanes of float64 that become those."""
    return xp.constant([numbers[i] for i in np.argsort(_order(len(numbers)))], FLOAT64)


def _words(x: Value, half: int = 0) -> Value:
    """The low or high half of each lane."""
    return x.view(INT32)[[2 * lane + half for lane in _order(x.size)]]


def _inverse(w: Value) -> Value:
    """1 / W. Its two registers share one division."""
    first, second = w[: w.size // 2], w[w.size // 2 :]
    both = 1 / (first * second)
    return concatenate([both * second, both * first])


def _coarse(xp: Lanes, terms: Sequence[Value]) -> list[Value]:
    """X / W and Y / W in fixed point, with ``CORNER_BITS`` of fraction."""
    inverse = _inverse(terms[2])
    return [xp.fma(x, inverse, _magic(CORNER_BITS)).view(INT32)[::2] for x in terms[:2]]


class PerspectiveCoordinates(Coordinates):
    def __init__(self, xp: Lanes, variant: GatherVariant, region: Region) -> None:
        super().__init__(xp, variant, region)
        numbers = [region.operands[0].view(FLOAT64).load(i) for i in range(9)]
        self._matrix = [numbers[first : first + 3] for first in (0, 3, 6)]
        # With W near 1, no product of two can overflow.
        scale = 1 / self._homogeneous(self._matrix, self.left, self.top)[2]
        self.rows = [[number * scale for number in row] for row in self._matrix]
        # Nearest must break ties as every path does, and float64 needs all of its fraction.
        self._is_quick = variant.taps > 1 and variant.compute_dtype == FLOAT32

    @staticmethod
    def prepare(operand: Array) -> tuple[Array, bool]:
        return np.ascontiguousarray(operand, FLOAT64), False

    def _homogeneous(self, matrix: Sequence[Sequence[Value]], x: Value, y: Value) -> list[Value]:
        x, y = self.xp.astype(x, FLOAT64), self.xp.astype(y, FLOAT64)
        return [source_coordinate(row, x, y) for row in matrix]

    def at(self, x: Value, y: Value) -> list[Value]:
        return projected(*self._homogeneous(self._matrix, x, y))

    def _corners(self, xs: Sequence[Value], ys: Sequence[Value]) -> tuple[Value, Value]:
        xp = self.xp
        x, y = (concatenate([xp.splat(xp.astype(n, FLOAT64), 1) for n in own]) for own in (xs, ys))
        return x[[0, 1, 0, 1]], y[[0, 0, 1, 1]]

    def _surveyed(self, xs: Sequence[Value], ys: Sequence[Value]) -> tuple[list[Value], Value]:
        """The coordinates of a box's corners, and whether they bound it to within round-off."""
        xp = self.xp
        x, y, w = self._homogeneous(self._matrix, *self._corners(xs, ys))
        sizes = self._homogeneous([[*map(xp.abs, row)] for row in self._matrix], xs[1], ys[1])
        places = projected(x, y, w)
        w = w * xp.copysign(1.0, w[0])
        # Terms that cancel leave round-off, which the division magnifies.
        noise = sizes[0] + sizes[1] + (xp.abs(places[0]) + xp.abs(places[1]) + 1) * sizes[2]
        is_even = (w > folded(w, xp.maximum) * MAX_TILT) & (w > 2.0**-900)
        return places, xp.all(is_even & (noise < w * NEAR))

    def is_near(self, right: Value, bottom: Value) -> Value:
        xp, (places, is_bounded) = self.xp, self._surveyed((self.left, right), (self.top, bottom))
        return is_bounded & xp.all(xp.abs(places[0]) + xp.abs(places[1]) < MAX_COORDINATE)

    def is_outside(self, xs: Sequence[Value], ys: Sequence[Value], image: Image) -> Value:
        places, is_bounded = self._surveyed(xs, ys)
        return is_bounded & self.lie_outside(places, image)

    def patches(self) -> Patches:
        return _PerspectivePatches(self) if self._is_quick else super().patches()

    def walk(self, x: Value, y: Value, rows: Value) -> tuple[Walk, Bounds]:
        xp, lanes = self.xp, self.variant.lanes
        corners = self._corners((x, x + (lanes - 1)), (y, y + (rows - 1)))
        words = _coarse(xp, self._homogeneous(self.rows, *corners))
        # Round-off may move a coordinate past a whole number, and nearest adds a half.
        rise = 1 + (self.variant.taps == 1) * 2 ** (CORNER_BITS - 1)
        ends = [(folded(own, xp.minimum) - 1, folded(own, xp.maximum) + rise) for own in words]
        bounds = [
            (xp.index(low >> CORNER_BITS), xp.index(high >> CORNER_BITS)) for low, high in ends
        ]
        if not self._is_quick:
            return self.exact, bounds
        columns = _ordered(xp, range(lanes)) + xp.astype(x, FLOAT64)
        return partial(self._step, [xp.fma(columns, a, c) for a, _, c in self.rows]), bounds

    def _step(self, first_row: Sequence[Value], x: Value, y: Value) -> Positions:
        xp, down = self.xp, self.xp.splat(self.xp.astype(y, FLOAT64), self.variant.lanes)
        terms = [xp.fma(down, row[1], own) for row, own in zip(self.rows, first_row, strict=True)]
        return self.positions(terms[:2], _inverse(terms[2]), (0, 0))

    def positions(
        self, terms: Sequence[Value], inverse: Value, origin: Sequence[Value | int]
    ) -> Positions:
        """The positions from X, Y and 1 / W, counted from the pixel at ``origin``."""
        xp, bits = self.xp, FRACTION_BITS if self.variant.fixed_point else FLOAT_BITS
        # Half of the last bit that is kept rounds the others, so whole numbers stay whole.
        places = [xp.fma(x, inverse, _magic(32) + 2.0 ** -(bits + 1)) for x in terms]
        bases = [
            _words(x, 1) - (first + ZERO_WORD) for x, first in zip(places, origin, strict=True)
        ]
        fractions = [(_words(x).view(xp.uint32) >> 32 - bits).view(INT32) for x in places]
        if not self.variant.fixed_point:
            fractions = [xp.astype(x, FLOAT32) * 2.0**-bits for x in fractions]
        return Positions(bases, fractions)


class _PerspectivePatches(Patches):
    """A patch keeps its corner, its first X, Y and W, and all of its 1 / W."""

    coordinates: PerspectiveCoordinates

    def __init__(self, coordinates: PerspectiveCoordinates) -> None:
        super().__init__(coordinates)
        xp = self.xp
        self._corners = [xp.stack(INT32, BAND_PATCHES) for _ in range(2)]
        self._terms = [xp.stack(FLOAT64, BAND_PATCHES) for _ in range(3)]
        self._inverses = xp.stack(FLOAT64, BAND_PATCHES * LANES)
        x, y = (
            _ordered(xp, [own(i, SIDE) for i in range(LANES)])
            for own in (operator.mod, operator.floordiv)
        )
        self._within = [xp.fma(x, a, y * b) for a, b, _ in coordinates.rows]

    def locate(self, band: Band) -> Sequence[Value]:
        xp, lane, rows, last = self.xp, self.xp.arange(LANES), self.coordinates.rows, SIDE - 1
        final = xp.astype(band.x(band.columns - 1), INT32)
        x = (
            xp.minimum(lane // SIDE * LANES + xp.astype(band.left, INT32), final)
            + lane % SIDE * SIDE
        )
        first_row = [xp.fma(xp.astype(x, FLOAT64), a, c) for a, _, c in rows]
        moves = [[last * a, last * b, last * (a + b)] for a, b, _ in rows]
        spans = [xp.variable(xp.constant(0, INT32, LANES)) for _ in range(2)]
        with xp.loop(0, band.strips) as strip:
            y, number = xp.astype(band.y(strip), FLOAT64), strip * LANES
            terms = [xp.fma(y, row[1], own) for row, own in zip(rows, first_row, strict=True)]
            for field, own in zip(self._terms, terms, strict=True):
                field.store(number, own)
            others = ([t + own[k] for t, own in zip(terms, moves, strict=True)] for k in range(3))
            places = [_coarse(xp, own) for own in (terms, *others)]
            for axis, span in enumerate(spans):
                words = [place[axis] for place in places]
                corner = reduce(xp.minimum, words) - 1 >> CORNER_BITS
                reach = (reduce(xp.maximum, words) + 1 >> CORNER_BITS) - corner
                span.value = xp.maximum(span.value, reach)
                self._corners[axis].store(number, corner)
        return [xp.index(folded(span.value, xp.maximum)) for span in spans]

    def corners(self, band: Band, strip: Value) -> Sequence[Value]:
        # Dividing here keeps the division's latency out of the gather's long chain.
        with self.xp.loop(strip * LANES, strip * LANES + band.columns * SIDE, SIDE) as first:
            for number in (first + k for k in range(SIDE)):
                w = self._within[2] + self._terms[2].load(number)
                self._inverses.store(number * LANES, _inverse(w))
        return super().corners(band, strip)

    def patch(self, number: Value) -> Patch:
        terms = [self._within[k] + self._terms[k].load(number) for k in range(2)]
        inverse = self._inverses.load(number * LANES, LANES)
        corner = [field.load(number) for field in self._corners]
        return Patch(*self.coordinates.positions(terms, inverse, corner)[:2])
