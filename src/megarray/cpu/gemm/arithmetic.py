"""How the operands of a product are held in registers and multiplied."""

from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, UINT8, DType, is_bfloat16, is_float
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.targets import current_target
from megarray.cpu.targets.dots import dot_bfloat16, dot_bytes, dot_pairs
from megarray.plans.products import MAX_FLOAT_TERMS, GemmOperand, ProductPlan

INT8, INT16 = map(np.dtype, ("i1", "i2"))
# Depth is summed in chunks of KC words. Single floats take fewer, to bound their round-off.
KC = 384
WIDE_KC = 128  # 256 products of an int16 and a byte fit in 32 bits.


class Arithmetic(NamedTuple):
    """A lane multiplies a *word* of each operand.

    That is a float, an int64, two bfloat16, two int16 or four bytes.
    """

    left: DType
    right: DType
    total: DType  # With int16 words, int64 splits the right operand into a register for each byte.

    @property
    def lane(self) -> DType:
        if self.is_float:
            return self.total
        return self.left if self.left.itemsize >= INT32.itemsize else INT32

    @property
    def is_float(self) -> bool:
        return is_float(self.total)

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
    def max_kc(self) -> int:
        if self.is_float and self.word == 1:
            return MAX_FLOAT_TERMS
        return KC if self.limbs == 1 else WIDE_KC

    def left_shift(self, stored: DType) -> int:
        """What words add to a left operand's values, and so to the zero point that they keep."""
        return shift(stored, self.left) if self.keeps_zero_points else 0

    def multiply_add(self, xp: Lanes, total: Value, left: Value, right: Value) -> Value:
        if self.word == 1:
            return xp.fma(left, right, total)
        if self.is_float:
            return dot_bfloat16(xp, total, left, right)
        return (dot_pairs if self.word == 2 else dot_bytes)(xp, total, left, right)

    def nanoseconds(self, products: float) -> float:
        """Roughly how long so many multiply-adds take."""
        return products * self.limbs * self.left.itemsize / (6 * current_target().vector_bytes)


SINGLES = {dtype: Arithmetic(dtype, dtype, dtype) for dtype in (FLOAT32, FLOAT64, INT64)}
PAIRS = Arithmetic(INT16, INT16, INT32)


def single_arithmetic(plan: ProductPlan) -> Arithmetic:
    """The quickest type that holds both a product and a sum. Integers are exact up to 2^53."""
    if not plan.is_exact:
        return SINGLES[plan.accumulator]
    return SINGLES[FLOAT64 if plan.largest_sum <= 2**53 else INT64]


def arithmetic_of(plan: ProductPlan, *, bytes: bool = True, limbs: bool = True) -> Arithmetic:
    """The fastest right arithmetic for ``plan``, with ``bytes`` and ``limbs`` if allowed."""
    dtypes, left_byte = (plan.left.dtype, plan.right.dtype), current_target().byte_dot_left
    if not all(np.can_cast(dtype, INT16) for dtype in dtypes):
        return single_arithmetic(plan)
    if not plan.sums_fit_int32:
        return Arithmetic(INT16, INT16, INT64) if limbs else single_arithmetic(plan)
    if INT16 in dtypes or left_byte is None or not bytes:
        return PAIRS
    return Arithmetic(left_byte, INT8, INT32)


def bfloat16_pairs(plan: ProductPlan, inputs: int) -> Arithmetic | None:
    """The faster arithmetic, if any, for a kernel that can pair so many neighbouring ``inputs``."""
    dtype = plan.left.dtype
    are_pairs = is_bfloat16(dtype) and plan.right.dtype == dtype and plan.accumulator == FLOAT32
    if are_pairs and inputs > 1 and current_target().has_bfloat16_dot:
        return Arithmetic(dtype, dtype, FLOAT32)
    return None


def levels_fit_int8(operand: GemmOperand) -> bool:
    """Whether an operand less its zero points can be packed as bytes, with nothing to correct."""
    return operand.magnitude < 128 or (operand.dtype, operand.zero_point) == (INT8, 0)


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
