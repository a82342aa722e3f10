"""The traced arithmetic of pooling: lift pixels, combine them, and finish a window's total."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, Array, DType, is_bfloat16, is_float
from megarray.cpu.common.fixed_point import high_product
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.reduce.combining import combined
from megarray.cpu.runtime import Call
from megarray.formulas.rounding import clamp, encode
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams
from megarray.plans.windows import PoolPlan
from megarray.sizes import ceil_div

OUT, IMAGES, NUMBERS = range(3)
FILL, SHRINK, AREA, BOTTOM, RIGHT, FACTOR, SHIFT = range(7)


def pool_numbers(plan: PoolPlan, qparams: QParams) -> Array:
    """The array that ``Totals`` reads."""
    fill = qparams.zero_point if plan.mode == "average" else 0
    area = plan.rows.kernel * plan.cols.kernel
    # For any n below 2^15, n // area is n * factor >> 15 + shift, and the factor has 16 bits.
    shift = (area - 1).bit_length()
    factor = ceil_div(1 << 15 + shift, area)
    numbers = fill, 0.5 ** area.bit_length(), area, *plan.counted_ends, factor, shift
    return np.array(numbers, FLOAT64)


class PoolTypes(NamedTuple):
    """What is computed, and in which types."""

    mode: str  # It is "max" or "sum".
    encoding: Encoding
    total: DType
    compute_dtype: DType  # A sum is divided in this type.
    counts_pixels: bool  # The divisor is not the same everywhere.
    overhangs: bool  # Padding counts, but only above ``bottom`` and left of ``right``.

    @property
    def sums_own_floats(self) -> bool:
        """Whether sums have no more range than the pixels."""
        own = FLOAT32 if is_bfloat16(self.encoding.dtype) else self.encoding.dtype
        return self.mode == "sum" and own == self.total and is_float(own)

    @property
    def divides_halves(self) -> bool:
        """Whether sums of 16 bits all have one divisor, so that a product can take its place."""
        is_fixed = self.mode == "sum" and self.total == np.int16 and not self.counts_pixels
        return is_fixed and self.encoding.rounding == "away"


class Totals:
    """``fill`` is the pixel that stands for padding, and ``area`` counts a whole window."""

    def __init__(self, xp: Lanes, call: Call, types: PoolTypes) -> None:
        self.xp, self.types, dtype = xp, types, types.encoding.dtype
        numbers = call.array(NUMBERS, FLOAT64)
        self.fill = xp.constant(-math.inf if is_float(dtype) else types.encoding.low, dtype)
        if types.mode == "sum":
            self.fill = xp.astype(numbers.load(FILL), dtype)
        # Float sums are scaled by a power of two, so that they overflow only if the mean does.
        self._shrink = (
            xp.astype(numbers.load(SHRINK), types.compute_dtype) if types.sums_own_floats else 1.0
        )
        self.area = xp.astype(numbers.load(AREA), types.compute_dtype)
        self.bottom, self.right = (xp.astype(numbers.load(i), xp.int64) for i in (BOTTOM, RIGHT))
        if types.divides_halves:
            self._halves = [xp.astype(numbers.load(i), xp.uint16) for i in (AREA, FACTOR, SHIFT)]

    def without_overhang(self, total: Value, count: Value) -> Value:
        """The sum of ``count`` pixels, from one whose overhang was filled like the padding."""
        if not self.types.overhangs or is_float(self.types.encoding.dtype):
            return total
        xp, dtype = self.xp, self.types.total
        return total - self.lifted(self.fill) * xp.astype(self.area - count, dtype)

    def lifted(self, pixels: Value) -> Value:
        terms = self.xp.astype(pixels, self.types.total)
        with self.xp.contracting():
            return terms * self._shrink if self.types.sums_own_floats else terms

    def merged(self, values: Sequence[Value]) -> Value:
        return combined(self.xp, self.types.mode, values)

    def divisor(self, count: Value) -> Value:
        """What ``finished`` takes for ``count`` pixels. Integers need a true division for ties."""
        count = self.xp.astype(count, self.types.compute_dtype)
        return 1 / (count * self._shrink) if is_float(self.types.encoding.dtype) else count

    def _rounded_quotient(self, total: Value) -> Value:
        xp, (area, factor, shift) = self.xp, self._halves
        is_signed, (_, low, high, *_) = self.types.encoding.low < 0, self.types.encoding
        size = (xp.abs(total) if is_signed else total).view(xp.uint16) + (area >> 1)
        mean = (high_product(xp, size << 1, xp.splat(factor, size.size)) >> shift).view(xp.int16)
        # The clamp changes nothing, but it lets LLVM pack with saturation.
        return clamp(xp, xp.where(total < 0, -mean, mean) if is_signed else mean, low, high)

    def finished(self, total: Value, divisor: Value) -> Value:
        """The stored result for a window's total."""
        xp, encoding = self.xp, self.types.encoding
        if self.types.mode == "max":
            return xp.restored(total, encoding.dtype)
        if self.types.divides_halves:
            return xp.astype(self._rounded_quotient(total), encoding.dtype)
        total = xp.astype(total, self.types.compute_dtype)
        mean = total * divisor if is_float(encoding.dtype) else total / divisor
        return encode(xp, mean, encoding, finite=True)
