"""The arithmetic that a reduction's code is specialised on."""

from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, INT32, UINT8, DType, is_float, is_half, kind_of
from megarray.formulas.reduction import EXTREMES, SUMS, Conversion
from megarray.plans.reduce import ReducePlan

UNROLL = 4  # So many registers of partial totals advance together.
MAX_INT32_BYTES = 1 << 22  # Twice the sum of so many bytes fits.
INT16 = np.dtype("i2")


def stored(dtype: DType) -> DType:
    """The type that kernels move elements of ``dtype`` as."""
    return UINT8 if dtype.kind == "b" else dtype


def _total_type(plan: ReducePlan) -> DType:
    is_of_bytes = plan.dtype.itemsize == plan.out_dtype.itemsize == 1
    if plan.mode == "mean" and is_of_bytes and plan.count <= MAX_INT32_BYTES:
        return INT32  # Vectors of these can be divided.
    return FLOAT32 if is_half(plan.accumulator) else stored(plan.accumulator)


def _partial_type(plan: ReducePlan, total: DType, careful: bool) -> DType:
    if plan.mode == "product" and plan.may_wrap and plan.dtype.itemsize <= 2:
        return FLOAT32
    if plan.mode not in SUMS or careful:
        return total
    if is_float(plan.dtype):
        is_narrow = all(is_float(x) and x.itemsize <= 4 for x in (plan.dtype, plan.out_dtype))
        return FLOAT32 if is_narrow else total
    term_bytes = plan.dtype.itemsize * (2 if plan.mode == "sum_sqr" else 1)
    return {1: INT16, 2: INT32}.get(term_bytes, total)


class ReduceVariant(NamedTuple):
    """What a kernel computes, and in which types.

    A fast kernel can overflow where the true result does not: in a float32 partial sum, in one
    lane of a product, or in a 64-bit total of integers. It then reports ``REDO``, and the call is
    repeated with ``careful`` arithmetic, or for integers with wide totals.
    """

    mode: str
    dtype: DType
    partial: DType
    total: DType
    conversion: Conversion
    keeps_type: bool  # The result is one of the elements.
    must_fit: bool
    may_wrap: bool
    careful: bool
    prefetches: bool = False

    @staticmethod
    def of(plan: ReducePlan, careful: bool) -> "ReduceVariant":
        total = _total_type(plan)
        types = plan.dtype, _partial_type(plan, total, careful), total
        keeps_type = plan.mode in EXTREMES and plan.same_type
        flags = keeps_type, plan.must_fit, plan.may_wrap, careful
        return ReduceVariant(plan.mode, *types, Conversion.of(plan), *flags)

    @property
    def in_order(self) -> bool:
        """Whether elements must be taken one after another."""
        return self.careful and self.mode == "product"

    @property
    def ends_early(self) -> bool:
        """Whether one element can decide a result."""
        return self.dtype.kind == "b" and self.mode in EXTREMES

    @property
    def depth(self) -> int:
        """How many terms one lane of a partial total takes.

        So few floats are as accurate as pairwise summation, and ``UNROLL`` lanes fit an int16.
        """
        return 16 if is_float(self.partial) else 32

    @property
    def divides_integers(self) -> bool:
        """Whether a result takes a division that no target has for vectors."""
        kinds = kind_of(self.total), kind_of(self.conversion.encoding.dtype)
        return self.mode == "mean" and "f" not in kinds and self.total != INT32
