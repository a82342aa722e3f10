"""The levels that ``formulas.epilogue`` gives for a runtime's type, in fewer instructions.

ONNX Runtime's steps are short as they are. LiteRT's are estimated in float32: its two roundings
amount to one, of a product that is moved away from zero by half of the shift's last place.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from megarray.cpu.common import ties
from megarray.cpu.epilogue.levels import Narrower
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.formulas import epilogue as steps
from megarray.formulas.epilogue import Scales
from megarray.plans.activations import IDENTITY, RELU
from megarray.plans.products import Epilogue
from megarray.plans.runtimes import MAX_LEFT_SHIFT, MULTIPLIER_BITS

# A table has these rows of float32. Then come the scales and the shifts, of 8 bytes each.
ESTIMATE_ROWS = GAIN, UP, DOWN = range(3)


def factor_table(arithmetic: DType, scales: Scales, channels: Array) -> Array:
    """The table of a ``Rescaler``, with a column for each channel or for each of ``channels``."""
    exact = np.array(np.broadcast_arrays(scales.product, scales.shift), arithmetic).reshape(2, -1)
    exact = exact if channels is None else exact.take(channels, 1)
    gain, shift = exact
    if arithmetic == FLOAT32:
        return gain[None]
    nudge, offset = np.where(shift > 0, 0.5 ** (shift + 1.0), 0), ties.offset(scales.out_zero)
    if arithmetic == INT64:
        gain = gain * 0.5 ** (MULTIPLIER_BITS + shift)
    rows = np.minimum(gain, 2.0**MAX_LEFT_SHIFT, dtype=FLOAT64), offset + nudge, offset - nudge
    with np.errstate(under="ignore"):
        return np.concatenate([np.array(rows, FLOAT32), exact.view(FLOAT32).reshape(4, -1)])


class Factors(NamedTuple):
    """Some channels' numbers. ``load`` fetches those of a row that only exact steps need."""

    estimate: list[Value]
    load: Callable[[Pointer, Value | int, int], Value]


class Rescaler:
    """Turns totals into a runtime's levels. Make it once, before the kernel's tasks."""

    def __init__(
        self, xp: Lanes, epilogue: Epilogue, scales: Scales, table: Pointer, columns: Value | None
    ) -> None:
        """``columns`` is None if all channels share the table's one."""
        assert epilogue.compute_dtype is not None
        self._xp, self._epilogue, self._scales = xp, epilogue, scales
        self._arithmetic, self._table, self._columns = epilogue.compute_dtype, table, columns
        low, high = (x + scales.out_zero for x in (scales.low, scales.high))
        is_full = epilogue.activation == IDENTITY
        self._narrow = Narrower(xp, epilogue.encoding.dtype, low, high, is_full)

    def _row(self, number: int) -> Pointer:
        return self._table + (number if self._columns is None else number * self._columns)

    def factors(self, first: Value | int, lanes: int | None, count: Value | int | None) -> Factors:
        def load(row: Pointer, start: Value | int = 0, size: int | None = lanes) -> Value:
            if self._columns is None or lanes is None:
                return row.load(0 if self._columns is None else first)
            return row.load(first + start, size, count=None if count is None else count - start)

        # After a relu, it does not matter which way a negative product was moved.
        is_signed = self._arithmetic == INT64 and self._epilogue.activation != RELU
        rows = [GAIN] if self._arithmetic == FLOAT32 else ESTIMATE_ROWS if is_signed else [GAIN, UP]
        estimate = [load(self._row(row)) for row in rows]
        if self._columns is not None and lanes and count is not None:  # Idle lanes are no ties.
            used = self._xp.lanes_between(0, count, lanes)
            estimate[UP:] = [self._xp.where(used, x, ties.offset(0)) for x in estimate[UP:]]
        return Factors(estimate, load)

    def __call__(self, total: Value, factors: Factors) -> Value:
        """The levels for a ``total`` that includes its bias."""
        xp, epilogue, (gain, *offsets) = self._xp, self._epilogue, factors.estimate
        if self._arithmetic == FLOAT32:
            value = xp.astype(total, FLOAT32) * gain
            return self._narrow.nearest(value, xp.astype(self._scales.out_zero, INT32))
        total = xp.astype(total, INT32)

        def levels(part: Value, start: Value | int = 0) -> Value:
            rows = (self._row(len(ESTIMATE_ROWS) + k).view(self._arithmetic) for k in (0, 2))
            product, shift = (factors.load(row, start, part.size) for row in rows)
            scales = self._scales._replace(product=product, shift=shift)
            value = steps.finish(xp, epilogue, part, None, None, scales)
            return steps.store(xp, epilogue, value, scales)

        def exactly() -> Value:
            """A register at a time, which leaves the others to the code around."""
            lanes = xp.lanes(self._arithmetic)
            if total.size <= lanes or total.size % lanes:
                return levels(total)
            totals, stored = (xp.stack(t, total.size) for t in (INT32, epilogue.encoding.dtype))
            totals.store(0, total)
            with xp.loop(0, total.size, lanes) as start:
                stored.store(start, levels(totals.load(start, lanes), start))
            return stored.load(0, total.size)

        offset = xp.where(total < 0, *offsets[::-1]) if len(offsets) > 1 else offsets[0]
        return self._narrow.estimated(xp.fma(xp.astype(total, FLOAT32), gain, offset), exactly)
