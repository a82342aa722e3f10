"""How the operands of a product are held in registers and multiplied."""

from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, DType
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.targets import Target, current_target
from megarray.cpu.targets.dots import dot_bytes, dot_pairs, has_byte_dot
from megarray.plans.products import Factor, ProductPlan

INT8, UINT8, INT16 = map(np.dtype, ("i1", "u1", "i2"))
# Depth is summed in chunks of this many words, which also keeps float round-off small.
CHUNK_WORDS = 384
WIDE_CHUNK_WORDS = 128  # 256 products of an int16 and a byte fit in 32 bits


class Arithmetic(NamedTuple):
    """A lane multiplies a *word* of each operand: a float, an int64, two int16 or four bytes."""

    left: DType
    right: DType
    total: DType  # for int16, int64 splits the right operand into bytes, a register for each

    @property
    def lane(self) -> DType:
        return self.left if self.left.itemsize >= INT32.itemsize else INT32

    @property
    def word(self) -> int:
        """The elements in a word."""
        return self.lane.itemsize // self.left.itemsize

    @property
    def limbs(self) -> int:
        return self.total.itemsize // self.lane.itemsize

    @property
    def keeps_zero_points(self) -> bool:
        """Bytes have no room to subtract them, so the sums are corrected instead."""
        return self.word == 4

    @property
    def chunk_words(self) -> int:
        return CHUNK_WORDS if self.limbs == 1 else WIDE_CHUNK_WORDS

    def kept_zero(self, left: Factor) -> int:
        """The zero point that a left operand still has in words."""
        if not self.keeps_zero_points:
            return 0
        return left.shared_zero_point + shift(left.dtype, self.left)

    def multiply_add(self, xp: Lanes, total: Value, left: Value, right: Value) -> Value:
        if self.word == 1:
            return xp.fma(left, right, total)
        return (dot_pairs if self.word == 2 else dot_bytes)(xp, total, left, right)

    def nanoseconds(self, products: int) -> int:
        """Roughly how long so many multiply-adds take."""
        return products * self.limbs * self.left.itemsize // (6 * current_target().vector_bytes)


SINGLES = {dtype: Arithmetic(dtype, dtype, dtype) for dtype in (FLOAT32, FLOAT64, INT64)}
PAIRS = Arithmetic(INT16, INT16, INT32)


def has_short_levels(plan: ProductPlan) -> bool:
    """Whether both operands are integers that int16 holds."""
    return all(np.can_cast(factor.dtype, INT16) for factor in (plan.left, plan.right))


def single_lane(plan: ProductPlan) -> DType:
    """The quickest type that holds both a product and a sum. Integers are exact up to 2^53."""
    if not plan.is_exact:
        return plan.accumulator
    return FLOAT64 if plan.largest_sum <= 2**53 else INT64


def arithmetic_of(plan: ProductPlan) -> Arithmetic:
    """The fastest arithmetic that is right for ``plan``."""
    if not has_short_levels(plan):
        return SINGLES[single_lane(plan)]
    dtypes, target = (plan.left.dtype, plan.right.dtype), current_target()
    if not plan.sums_fit_int32:
        return Arithmetic(INT16, INT16, INT64)
    if INT16 in dtypes or not has_byte_dot(target):
        return PAIRS
    return Arithmetic(UINT8 if target.is_x86 else INT8, INT8, INT32)


def has_zero_point(dtype: DType) -> bool:
    """Whether values that are stored so may have one."""
    return dtype.itemsize == 1


def converted(xp: Lanes, stored: Value, element: DType, zero: Value) -> Value:
    """Stored values as elements of words. ``zero`` is their zero point."""
    if element.itemsize > 1:
        levels = xp.astype(stored, element)
        return levels - xp.astype(zero, element) if has_zero_point(stored.dtype) else levels
    return stored if stored.dtype == element else (stored.view(UINT8) ^ 128).view(element)


def shift(stored: DType, element: DType) -> int:
    """What ``converted`` adds to bytes, and so to their zero point."""
    return int(np.iinfo(element).min) - int(np.iinfo(stored).min)


def panel_registers(target: Target) -> int:
    """The registers across the widest panel."""
    return target.registers // 8
