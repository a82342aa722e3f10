"""The words that direct convolution multiplies: channels where they lie together, or rows."""

from typing import NamedTuple

import numpy as np

from megarray.arrays import INT32, DType
from megarray.cpu.gemm.arithmetic import (
    Arithmetic,
    arithmetic_of,
    levels_fit_int8,
    single_arithmetic,
)
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.opaque import opaque
from megarray.plans.products import ConvPlan


class Words(NamedTuple):
    """How an image's elements fill the words of an ``arithmetic``."""

    image: DType
    arithmetic: Arithmetic
    exact: bool
    channels: int  # A word holds so many channels, or else rows, with the topmost lowest.

    @staticmethod
    def of(plan: ConvPlan) -> "Words":
        arithmetic = single_arithmetic(plan)
        if plan.left.dtype.itemsize == plan.right.dtype.itemsize == 1:
            arithmetic = arithmetic_of(plan, bytes=levels_fit_int8(plan.right), limbs=False)
        fills = plan.format == "NHWC" and plan.in_channels // plan.groups % arithmetic.word == 0
        return Words(plan.left.dtype, arithmetic, plan.is_exact, arithmetic.word if fills else 1)

    @property
    def dtype(self) -> DType:
        return self.arithmetic.lane

    @property
    def rows(self) -> int:
        return self.levels // self.channels

    @property
    def offset(self) -> int:
        """What is added to levels, to give them the sign that the instruction takes."""
        return self.arithmetic.left_shift(self.image)

    @property
    def levels(self) -> int:
        return self.arithmetic.word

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
