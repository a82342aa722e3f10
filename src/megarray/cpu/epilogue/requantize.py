"""The levels that ``formulas.epilogue`` gives for finite float32 values, in fewer instructions."""

from typing import NamedTuple

from megarray.arrays import FLOAT32, INT32
from megarray.cpu.common import ties
from megarray.cpu.epilogue.levels import Narrower
from megarray.cpu.jit import Lanes, Value
from megarray.formulas import epilogue as steps
from megarray.formulas.epilogue import Scales
from megarray.formulas.rounding import before_truncation, clamp, round_nearest
from megarray.plans.activations import IDENTITY, RELU
from megarray.plans.products import Epilogue


class Line(NamedTuple):
    """One multiply-add that estimates a level. Only near a tie are the exact steps needed."""

    gain: Value
    offset: Value


def _quotient(xp: Lanes, value: Value, divisor: Value) -> Value:
    """``value / divisor`` to the bit: a product by the reciprocal, and one fused correction."""
    if not xp.target.has_fma:
        return value / divisor
    reciprocal = 1 / divisor
    estimate = value * reciprocal
    rest = xp.intrinsic("fma", estimate, -divisor, value)
    return xp.intrinsic("fma", rest, reciprocal, estimate)


class Requantizer:
    """Turns sums into levels. Make it once, before the kernel's tasks."""

    def __init__(self, xp: Lanes, epilogue: Epilogue, scales: Scales) -> None:
        activation, encoding, zero_point = epilogue.activation, epilogue.encoding, scales.out_zero
        self._xp, self._is_relu, is_clip = xp, activation == RELU, activation.name == "clip"
        # This is the range of results, less the zero point. Rounding keeps the order of values, so
        # the range does the work of a relu or a clip.
        self._limits = [0.0 if self._is_relu else encoding.low - zero_point]
        self._limits.append(encoding.high - zero_point)
        if is_clip:
            ends = (x / scales.out for x in activation.parameters)
            levels = (round_nearest(xp, x, encoding.rounding) for x in ends)
            self._limits = [clamp(xp, level, *self._limits) for level in levels]
        only_limits = self._is_relu or is_clip
        self._epilogue = epilogue._replace(activation=IDENTITY) if only_limits else epilogue
        # A float addend may cancel most of the sum, so the line then starts from their exact total,
        # as it does after a curve.
        is_linear = self._epilogue.activation == IDENTITY and epilogue.residual is None
        self._from_sum = is_linear and (epilogue.bias is None or epilogue.integer_addends[0])
        self._zero = xp.astype(zero_point, INT32)
        low, high = (x + zero_point for x in self._limits)
        is_full = not only_limits and encoding.high - encoding.low == 255
        self._narrow = Narrower(xp, encoding.dtype, low, high, is_full)

    def line(self, scales: Scales, lanes: int | None) -> Line | None:
        """The estimate's numbers, if results are bytes. Loops should not redo them."""
        epilogue, dtype = self._epilogue, self._epilogue.encoding.dtype
        if not (epilogue.scaled and dtype.itemsize == 1):
            return None
        gain = scales.product * (1 / scales.out) if self._from_sum else 1 / scales.out
        return Line(*(self._xp.splat(x, lanes) for x in (gain, ties.offset(scales.out_zero))))

    def __call__(
        self,
        total: Value,
        bias: Value | None,
        residual: Value | None,
        scales: Scales,
        line: Line | None,
    ) -> Value:
        xp = self._xp

        def finished(epilogue: Epilogue) -> Value:
            return steps.finish(xp, epilogue, total, bias, residual, scales)

        if line is None:
            return self._exactly(finished(self._epilogue), scales)
        exact_steps = self._epilogue._replace(compute_dtype=None)
        start = finished(exact_steps if self._from_sum else self._epilogue)
        return self._narrow.estimated(
            xp.fma(xp.astype(start, FLOAT32), line.gain, line.offset),
            lambda: self._exactly(finished(self._epilogue) if self._from_sum else start, scales),
        )

    def _exactly(self, value: Value, scales: Scales) -> Value:
        xp, encoding, (low, high) = self._xp, self._epilogue.encoding, self._limits
        value = _quotient(xp, value, scales.out)
        value = xp.where(value > low, value, low)
        value = xp.where(value < high, value, high)
        value = before_truncation(xp, value, encoding.rounding, signed=not self._is_relu)
        return xp.astype(xp.astype(value, INT32) + self._zero, encoding.dtype)
