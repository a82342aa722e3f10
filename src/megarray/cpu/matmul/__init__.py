"""``matmul`` on the CPU, which reads transposed views in place."""

import math
from dataclasses import replace
from functools import cache, partial

import numpy as np

from megarray.arrays import Array
from megarray.cpu.algorithms import choose
from megarray.cpu.common.contiguous import FEW_ELEMENTS, contiguous
from megarray.cpu.common.magnitudes import measurer
from megarray.cpu.matmul.table import ALGORITHMS, MAX_DEPTH
from megarray.generic.magnitudes import by_magnitudes
from megarray.plans.base import Kernel, Write
from megarray.plans.products import MatmulPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import Prepacked, unpacked

MAX_EXACT_DEPTH = 1 << 30  # One dot product is one task, which Ctrl-C must wait for.


def _simplified(plan: MatmulPlan) -> MatmulPlan:
    """The same product, with rows of a batch joined, and no transposed row or column."""
    if math.prod(plan.right_batch) == 1 and (not plan.transpose_left or plan.m == 1):
        m = plan.m * math.prod(plan.batch)
        plan = replace(plan, m=m, batch=(), left_batch=(), right_batch=(), transpose_left=False)
    return replace(
        plan,
        transpose_left=plan.transpose_left and min(plan.m, plan.depth) > 1,
        transpose_right=plan.transpose_right and min(plan.n, plan.depth) > 1,
    )


def _for_contiguous(plan: MatmulPlan, threads: int) -> Kernel | None:
    plan = _simplified(plan)
    if (
        plan.n == 1
        and plan.transpose_left
        and not (plan.channel_scales or plan.right.channel_zero_points)
    ):
        return _swapped(plan, threads)
    return choose(ALGORITHMS, plan, threads)


def _swapped_zeros(qparams: QParams) -> QParams:
    zeros = qparams.weight_zero_point, qparams.zero_point
    return replace(qparams, zero_point=zeros[0], weight_zero_point=zeros[1])


def _write_swapped(
    write: Write,
    out: Array,
    qparams: QParams,
    left: Array,
    right: Array,
    bias: Array = None,
    residual: Array = None,
) -> None:
    bias = None if bias is None else bias.repeat(left.shape[-1])
    write(out, qparams.derived(_swapped_zeros), contiguous(unpacked(right)), left, bias, residual)


def _swapped(plan: MatmulPlan, threads: int) -> Kernel | None:
    """A transposed matrix times a column, as a row times the matrix."""
    swapped = replace(plan, left=plan.right, right=plan.left, m=1, n=plan.m, transpose_left=False)
    swapped = replace(swapped, left_batch=plan.right_batch, right_batch=plan.left_batch)
    choice = _for_contiguous(swapped, threads)
    return choice and choice._replace(write=partial(_write_swapped, choice.write))


def _is_dense(x: Array) -> bool:
    return type(x) is Prepacked or x.flags.c_contiguous


def _is_transposed(x: Array) -> bool:
    """Whether ``x`` is a transposed view of a dense array."""
    return not _is_dense(x) and x.ndim > 1 and x.mT.flags.c_contiguous


def _dense(x: Array) -> Array:
    return x if _is_dense(x) else contiguous(x)


class Matmul:
    """A product of operands with any strides, which ``usual`` writes where both are dense."""

    def __init__(self, plan: MatmulPlan, threads: int, usual: Write) -> None:
        self._plan, self._threads, self._usual = plan, threads, usual
        self._for_views = cache(self._choose_for_views)

    def _choose_for_views(self, left: bool, right: bool) -> Kernel | None:
        left, right = self._plan.transpose_left != left, self._plan.transpose_right != right
        plan = replace(self._plan, transpose_left=left, transpose_right=right)
        return _for_contiguous(plan, self._threads)

    def write(
        self,
        out: Array,
        qparams: QParams,
        left: Array,
        right: Array,
        bias: Array = None,
        residual: Array = None,
    ) -> None:
        if left.flags.c_contiguous and (type(right) is Prepacked or right.flags.c_contiguous):
            self._usual(out, qparams, left, right, bias, residual)
            return
        plan, views = self._plan, (_is_transposed(left), _is_transposed(right))
        choice = self._for_views(*views)
        a, b = (x.mT if is_view else x for x, is_view in zip((left, right), views, strict=True))
        is_cheap = all(_is_dense(x) or x.size <= FEW_ELEMENTS for x in (a, b))
        if choice and (is_cheap or not plan.is_plain_floats):
            choice.write(out, qparams, _dense(a), _dense(b), bias, residual)
        elif plan.is_plain_floats:  # BLAS reads rows at any stride.
            a, b = plan.left_matrices(np, left), plan.right_matrices(np, unpacked(right))
            with np.errstate(all="ignore"):
                np.matmul(a, b, out=out.reshape(*plan.batch, plan.m, plan.n))
        else:
            self._usual(out, qparams, _dense(left), _dense(right), bias, residual)


def prepare(plan: MatmulPlan, threads: int) -> Kernel | None:
    kernel, is_too_deep = None, plan.depth > (MAX_EXACT_DEPTH if plan.is_exact else MAX_DEPTH)
    if not is_too_deep and (choice := _for_contiguous(plan, threads)):
        write = Matmul(plan, threads, choice.write).write
        kernel = Kernel(f"cpu.matmul.{choice.name}", write)
    return by_magnitudes(plan, kernel, threads, measurer)
