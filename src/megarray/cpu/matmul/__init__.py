"""``matmul`` on the CPU: the choice of algorithm, by the shape alone."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from megarray.arrays import Array
from megarray.cpu.gemm.arithmetic import arithmetic_of
from megarray.cpu.gemm.pairing import Pairing
from megarray.cpu.matmul import dots, gemm, rows, small, tiny
from megarray.plans.base import Kernel
from megarray.plans.products import MatmulPlan
from megarray.prepacked import Prepacked, unpacked

Algorithm = Callable[[MatmulPlan, Pairing, int], Kernel | None]

MAX_DEPTH = 1 << 17  # beyond it, one row is too much for a task
FEW = 4  # rows or columns that do not pay for packing the other operand
SHORT = 16
SMALL = 4096  # elements of a right operand


def _is_plain_floats(plan: MatmulPlan) -> bool:
    """Whether BLAS can do all of the work."""
    return plan.left.dtype == plan.right.dtype == plan.accumulator == plan.out_dtype


def choose(plan: MatmulPlan) -> Algorithm | None:
    """The fastest algorithm, or None where that is BLAS."""
    m, n, depth = plan.m, plan.n, plan.depth
    if tiny.accepts(plan):
        return tiny.prepare
    if plan.transpose_right and m <= FEW and (depth >= SHORT or n <= SHORT):
        return dots.prepare
    if n <= FEW and (m <= FEW or not plan.transpose_left) and (n == 1 or depth >= 4 * SHORT):
        return dots.prepare
    if not plan.transpose_right and depth * n <= SMALL and m <= 4 * SHORT and m > 2:
        return small.prepare
    if not plan.transpose_right and m <= rows.MAX_ROWS:
        return rows.prepare
    if _is_plain_floats(plan) and min(m, n, depth) > 512:
        return None
    return gemm.prepare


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
    if plan.n == 1 and plan.transpose_left and not isinstance(plan.scale, tuple):
        return _swapped(plan, threads)
    algorithm, pairing = choose(plan), Pairing.of(plan.left_batch, plan.right_batch)
    return algorithm(plan, pairing, threads) if algorithm and pairing else None


def _swapped(plan: MatmulPlan, threads: int) -> Kernel | None:
    """A transposed matrix times a column, as a row times the matrix."""
    sides = {"left": plan.right, "right": plan.left, "m": 1, "n": plan.m}
    batches = {"left_batch": plan.right_batch, "right_batch": plan.left_batch}
    kernel = _for_contiguous(replace(plan, **sides, **batches, transpose_left=False), threads)
    return kernel and kernel._replace(
        run=lambda left, right: kernel.run(np.ascontiguousarray(unpacked(right)), left)
    )


def _stored(x: Array) -> tuple[Array, bool]:
    """``x`` as a C-contiguous array, and whether that is its transpose."""
    if type(x) is Prepacked or x.flags.c_contiguous:
        return x, False
    if x.ndim > 1 and x.mT.flags.c_contiguous:
        return x.mT, True
    return np.ascontiguousarray(x), False


def prepare(plan: MatmulPlan, threads: int) -> Kernel | None:
    """The kernel for ``plan``, which reads transposed views in place."""
    if plan.depth > MAX_DEPTH or arithmetic_of(plan) is None:
        return None
    usual = _for_contiguous(plan, threads)
    if usual is None:
        return None

    @cache
    def for_views(left: bool, right: bool) -> Kernel | None:
        left, right = plan.transpose_left != left, plan.transpose_right != right
        return _for_contiguous(replace(plan, transpose_left=left, transpose_right=right), threads)

    def run(left: Array, right: Array) -> Array:
        if left.flags.c_contiguous and (type(right) is Prepacked or right.flags.c_contiguous):
            return usual.run(left, right)
        (a, turns_a), (b, turns_b) = _stored(left), _stored(right)
        if kernel := for_views(turns_a, turns_b):
            return kernel.run(a, b)
        return usual.run(np.ascontiguousarray(left), np.ascontiguousarray(unpacked(right)))

    return usual._replace(run=run)
