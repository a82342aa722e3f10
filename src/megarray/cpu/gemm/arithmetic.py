"""How the operands of a product are held in registers and multiplied."""

from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, DType
from megarray.cpu.simd import Lanes, Target, Value, current_target
from megarray.cpu.simd.dots import dot_bytes, dot_pairs, has_byte_dot
from megarray.plans.products import ProductPlan

INT8, UINT8, INT16 = map(np.dtype, ("i1", "u1", "i2"))
# Depth is summed in chunks of this many words, which also keeps float round-off small.
CHUNK_WORDS = 384
WIDE_CHUNK_WORDS = 128  # 256 products of an int16 and a byte fit in 32 bits


class Arithmetic(NamedTuple):
    """Each lane multiplies one *word* of each operand: a float, two int16 or four bytes."""

    left: DType
    right: DType
    total: DType  # int64 splits the right operand into high and low bytes, a register for each

    @property
    def lane(self) -> DType:
        return self.total if self.total.kind == "f" else INT32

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

    def multiply_add(self, xp: Lanes, total: Value, left: Value, right: Value) -> Value:
        if self.word == 1:
            return xp.fma(left, right, total)
        return (dot_pairs if self.word == 2 else dot_bytes)(xp, total, left, right)

    def nanoseconds(self, products: int) -> int:
        """Roughly how long so many multiply-adds take."""
        return products * self.limbs * self.left.itemsize // (6 * current_target().vector_bytes)


FLOATS = {dtype: Arithmetic(dtype, dtype, dtype) for dtype in (FLOAT32, FLOAT64)}
PAIRS = Arithmetic(INT16, INT16, INT32)


def arithmetic_of(plan: ProductPlan) -> Arithmetic | None:
    """The fastest arithmetic that is right for ``plan``. Wide integers have none."""
    if not plan.is_exact:
        return FLOATS[plan.accumulator]
    dtypes, target = (plan.left.dtype, plan.right.dtype), current_target()
    if not all(np.can_cast(dtype, INT16) for dtype in dtypes):
        return None
    if not plan.sums_fit_int32:
        return Arithmetic(INT16, INT16, INT64)
    if INT16 in dtypes or not has_byte_dot(target):
        return PAIRS
    return Arithmetic(UINT8 if target.is_x86 else INT8, INT8, INT32)


def converted(xp: Lanes, stored: Value, element: DType, zero: Value) -> Value:
    """Stored values as elements of words. ``zero`` is their zero point."""
    if element.kind == "f":
        return xp.astype(stored, element)
    if element == INT16:
        levels = xp.astype(stored, INT16)
        return levels if stored.dtype == INT16 else levels - xp.astype(zero, INT16)
    return stored if stored.dtype == element else (stored.view(UINT8) ^ 128).view(element)


def shift(stored: DType, element: DType) -> int:
    """What ``converted`` adds to bytes, and so to their zero point."""
    return int(np.iinfo(element).min) - int(np.iinfo(stored).min)


def panel_registers(target: Target) -> int:
    """The registers across the widest panel."""
    return target.registers // 8
