"""The arithmetic of direct convolution.

A word is what one lane multiplies at once: a float, an int64, or two or four 8-bit levels. Those
are of channels where they lie side by side, and else of rows.
"""

from typing import NamedTuple

import numpy as np

from megarray.arrays import INT32, DType
from megarray.cpu.gemm.arithmetic import single_arithmetic
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.targets import current_target
from megarray.cpu.targets.dots import dot_bytes, dot_pairs, has_byte_dot
from megarray.plans.products import ConvPlan


class Words(NamedTuple):
    image: DType
    dtype: DType
    exact: bool
    rows: int = 1  # in a word, the topmost in its lowest bits
    channels: int = 1  # in a word
    offset: int = 0  # added to levels, to give them the sign that the instruction takes

    @staticmethod
    def of(plan: ConvPlan) -> "Words":
        left, right, target = plan.left, plan.right, current_target()
        if not plan.is_exact:
            return Words(left.dtype, plan.accumulator, False)
        if left.dtype.itemsize > 1 or right.dtype.itemsize > 1 or not plan.sums_fit_int32:
            return Words(left.dtype, single_arithmetic(plan).lane, True)
        fits_int8 = right.magnitude < 128 or (right.dtype.kind, right.zero_point) == ("i", 0)
        levels, offset = 2, 0
        if fits_int8 and has_byte_dot(target):
            levels, offset = 4, 128 * (target.is_x86 - (left.dtype.kind == "u"))
        if plan.format == "NHWC" and plan.in_channels // plan.groups % levels == 0:
            return Words(left.dtype, INT32, True, channels=levels, offset=offset)
        return Words(left.dtype, INT32, True, rows=levels, offset=offset)

    @property
    def levels(self) -> int:
        return self.rows * self.channels

    @property
    def element(self) -> DType:
        """The part of a word that is read from one place."""
        return self.image if self.channels == 1 else np.dtype(f"i{self.channels}")

    def padding(self, xp: Lanes, zero_point: Value) -> Value:
        """The element that stands for zero."""
        if not self.exact or self.image.itemsize > 1:
            return xp.constant(0, self.image)
        return xp.astype((zero_point & 0xFF) * 0x01010101, self.element)

    def pushed(self, xp: Lanes, word: Value, row: Value) -> Value:
        """``word`` moved down by one row of the image."""
        if self.offset:
            # LLVM 22 never finishes some shuffles of a vector whose signs it sees flipped.
            row = (row.view(xp.uint8) ^ 0x80).view(row.dtype)
            row = opaque(row) if self.channels > 1 else row
        if self.channels > 1:
            return xp.astype(row.view(self.image), np.dtype(f"i{4 // self.levels}")).view(INT32)
        row = xp.astype(row, self.dtype)
        return row if self.rows == 1 else xp.intrinsic("fshr", row, word, 32 // self.rows)

    def multiply_add(self, xp: Lanes, total: Value, pixels: Value, weights: Value) -> Value:
        if self.levels == 1:
            return xp.fma(pixels, weights, total)
        return (dot_bytes if self.levels == 4 else dot_pairs)(xp, total, pixels, weights)
