"""The weights of a register of outputs, and the sums over their windows."""

from collections.abc import Sequence

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, is_float
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import transposed
from megarray.cpu.sample.separable.taps import summed
from megarray.formulas import borders, resampling
from megarray.formulas.interpolation import source_coordinate

ROUND_OFF = 1e-9  # A filter that passes a whole number of taps by less gets no further one.


class Axis:
    """The filter along one axis of the image, for one ``row`` of the matrix."""

    def __init__(self, xp: Lanes, interpolation: str, finite: bool, row: Pointer) -> None:
        self._xp, self._interpolation, self._finite = xp, interpolation, finite
        self._row = a, b, _ = [row.load(i) for i in range(3)]
        step = xp.maximum(xp.intrinsic("sqrt", a * a + b * b), 1.0)
        self._reach = resampling.reach(xp, interpolation, step)
        self.taps = xp.astype(-xp.floor(ROUND_OFF - 2.0 * self._reach), INT64)
        self._step = xp.astype(step, FLOAT32)
        self._inverse = 1.0 / self._step
        self.drift = xp.astype(a * xp.lanes(FLOAT32), INT64)  # The next register lies so far on.

    def _first(self, x: Value, y: Value) -> tuple[Value, Value]:
        """The position of the first tap, and its offset from the output's centre."""
        xp = self._xp
        centre = source_coordinate(self._row, xp.astype(x, FLOAT64), xp.astype(y, FLOAT64))
        first = xp.floor(centre - self._reach) + 1.0
        return xp.astype(first, INT32), xp.astype(first - centre, FLOAT32)

    def extent(self, xs: Sequence[Value], ys: Sequence[Value]) -> tuple[Value, Value]:
        """The first tap of the outputs between two columns and two rows, and the end of all."""
        xp, (a, b, _) = self._xp, self._row
        low, high = (
            xp.index(self._first(xp.where(a < 0, *xs[::way]), xp.where(b < 0, *ys[::way]))[0])
            for way in (-1, 1)
        )
        return low, high + self.taps

    def _weight(self, offset: Value) -> Value:
        xp, name = self._xp, self._interpolation
        if self._finite and name != "area":  # Only a NaN needs the exact zeros of a division.
            return resampling.falloff(xp, name, xp.abs(offset) * self._inverse)
        # Weights that sum to about 1 keep the largest floats from overflowing.
        return resampling.weight(xp, name, offset, self._step) * self._inverse

    def weigh(self, x: Value, y: Value, weights: Pointer) -> tuple[Value, Value]:
        """Fill ``weights`` for a register of outputs. Returns their first taps, and their sums."""
        xp, (first, offset) = self._xp, self._first(x, y)
        total, number = (xp.variable(xp.constant(0, FLOAT32, x.size)) for _ in range(2))
        with xp.loop(0, self.taps) as tap:
            weights.store(tap * x.size, weight := self._weight(offset + number.value))
            total.value += weight
            number.value += 1.0
        return first, total.value

    def clear_outside(self, first: Value, size: Value, weights: Pointer) -> Value:
        """Take the weight from taps outside the image, and return the sum of what is left."""
        xp = self._xp
        total = xp.variable(xp.constant(0, FLOAT32, first.size))
        with xp.loop(0, self.taps) as tap:
            inside = borders.is_inside(first + xp.astype(tap, INT32), xp.astype(size, INT32))
            weight = xp.where(inside, weights.load(tap * first.size, first.size), 0.0)
            weights.store(tap * first.size, weight)
            total.value += weight
        return total.value


class Record:
    """What the sums need for a register of outputs. Each field has a lane for each output."""

    def __init__(self, xp: Lanes, start: Pointer, axes: Sequence[Axis], number: Value) -> None:
        lanes, (across, down) = xp.lanes(FLOAT32), axes
        vectors = record_vectors(across.taps, down.taps, lanes)
        self.gains = start.view(FLOAT32) + number * vectors * lanes
        self.shares = self.gains + lanes  # So much of each output is the border value.
        self.offsets = (self.shares + lanes).view(INT32)  # Each window starts so many bytes on.
        self.down = self.shares + 2 * lanes
        self.across = self.down + down.taps * lanes  # Zeros follow, to fill the last square.


def record_vectors(across: Int, down: Int, lanes: int) -> Int:
    return 3 + down + across + lanes


def _added(xp: Lanes, total: Value | None, weight: Value, x: Value, finite: bool) -> Value:
    """Unless ``finite``, a NaN or infinity under a zero weight is kept out."""
    x = x if finite else xp.where(weight != 0, x, 0.0)
    return weight * x if total is None else xp.fma(weight, x, total)


def filtered(
    xp: Lanes, source: Pointer, pitch: Value, record: Record, axes: Sequence[Axis], bundle: int
) -> list[Value]:
    """Each channel's sums. A register's worth of elements after each window's row may be read."""
    (across, down), lanes, finite = axes, xp.lanes(FLOAT32), not is_float(source.dtype)
    results = [xp.variable(xp.constant(0, FLOAT32, lanes)) for _ in range(bundle)]
    with xp.loop(0, across.taps, lanes // bundle) as column:

        def add(tap: Value, totals: list[Value] | None) -> list[Value]:
            row = opaque(source.skip(tap * pitch) + column * bundle)
            offsets, weights, sums = opaque(record.offsets), opaque(record.down + tap * lanes), []
            for i in range(lanes):
                x = xp.astype(row.skip(xp.index(offsets.load(i))).load(0, lanes), FLOAT32)
                weight = xp.splat(weights.load(i), lanes)
                sums.append(_added(xp, totals[i] if totals else None, weight, x, finite))
            return sums

        # The order of these sums must not depend on the bundle, which the strides choose.
        for i, x in enumerate(transposed(summed(xp, down.taps, add))[: lanes // bundle * bundle]):
            weight = record.across.load((column + i // bundle) * lanes, lanes)
            result = results[i % bundle]
            result.value = _added(xp, result.value, weight, x, finite)
    return [result.value for result in results]
