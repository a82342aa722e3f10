"""``matmul`` on the CPU: the choice of algorithm, by the shape alone."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from megarray.arrays import FLOAT64, Array
from megarray.cpu.common.contiguous import FEW_ELEMENTS, contiguous
from megarray.cpu.common.magnitudes import measurer
from megarray.cpu.gemm.pairing import Pairing
from megarray.cpu.matmul import dots, gemm, rows, tiles, tiny
from megarray.cpu.matmul.unpacked import Operands
from megarray.cpu.targets import current_target
from megarray.generic.magnitudes import by_magnitudes
from megarray.plans.base import Kernel
from megarray.plans.products import MatmulPlan
from megarray.prepacked import Prepacked, unpacked

Algorithm = Callable[[MatmulPlan, Pairing, int], Kernel | None]

MAX_DEPTH = 1 << 17  # beyond it blocks hold too few rows, and float sums need more levels
MAX_EXACT_DEPTH = 1 << 30  # one dot product is one task, which Ctrl-C must wait for
FEW = 8  # rows or columns that do not pay for packing the other operand
LONG_DOT = 16  # products that pay for summing a register's lanes
CACHED = 4096  # elements of a right operand that stay in the first-level cache
FEW_CONVERSIONS = 128  # elements of a left operand that may be converted one by one
FEW_TILES, SHORT_SUM, NEAR_BYTES = 24, 128, 256 << 10  # within any of these, packing does not pay
BLAS_SIDE, BLAS_DEPTH = 192, 8192
WORTH_BLAS = 1 << 18  # products that repay the slower road to it
BLAS_SMALL = 10**6  # products of one matrix, up to which OpenBLAS packs nothing on AVX-512


def _suits_dots(plan: MatmulPlan) -> bool:
    m, n, is_long = plan.m, plan.n, plan.depth >= LONG_DOT
    if plan.transpose_right and m <= FEW:
        return is_long or n <= FEW
    if plan.transpose_left or (m <= rows.MAX_ROWS and n > 1):
        return False
    is_narrow = 8 * n <= current_target().vector_bytes  # half a register of sums
    return n == 1 or (is_narrow and (is_long or (n <= 4 and plan.left.dtype != plan.accumulator)))


def _suits_tiles(plan: MatmulPlan) -> bool:
    m, depth, elements = plan.m, plan.depth, plan.depth * plan.n
    if plan.transpose_right and depth >= LONG_DOT:
        return False
    if depth > tiles.MAX_DEPTH or (m <= 2 and not plan.transpose_right):
        return False
    if plan.left.dtype != Operands.of(plan).lane:
        return (elements <= CACHED and m * depth <= FEW_CONVERSIONS) or depth <= FEW // 2
    if m <= rows.MAX_ROWS:
        return elements <= CACHED or depth <= FEW
    is_near = elements * plan.right.dtype.itemsize <= NEAR_BYTES
    return m <= FEW_TILES or depth <= SHORT_SUM or is_near


def _suits_blas(plan: MatmulPlan) -> bool:
    if plan.depth > (BLAS_DEPTH if plan.is_plain_floats else MAX_DEPTH):
        return True
    is_staged = plan.transpose_left and plan.m * plan.depth > CACHED
    is_large = min(plan.m, plan.n, plan.depth) >= BLAS_SIDE
    ours_is_faster = plan.accumulator == FLOAT64 and current_target().vector_bytes == 64
    return plan.is_plain_floats and (is_staged or is_large) and not ours_is_faster


def _runs_along_rows(plan: MatmulPlan) -> bool:
    """Whether BLAS wins by spreading its lanes over the rows, which no kernel here does."""
    products, size = plan.m * plan.n * plan.depth, current_target().vector_bytes
    is_matrix = plan.n > 1 and min(plan.m, plan.depth) > FEW // 2
    if not (plan.is_plain_floats and is_matrix) or products * math.prod(plan.batch) < WORTH_BLAS:
        return False
    if plan.transpose_left and plan.n <= FEW:
        return True
    if size < 64 or products > BLAS_SMALL:
        return False
    if plan.transpose_right:
        return plan.transpose_left
    return 4 <= plan.n < size // plan.accumulator.itemsize


def choose(plan: MatmulPlan) -> Algorithm | None:
    """The fastest algorithm, or None where that is BLAS."""
    if tiny.accepts(plan):
        return tiny.prepare
    if _runs_along_rows(plan):
        return None
    if _suits_dots(plan):
        return dots.prepare
    if _suits_tiles(plan):
        return tiles.prepare
    if plan.m <= rows.MAX_ROWS and not plan.transpose_right:
        return rows.prepare
    return None if _suits_blas(plan) else gemm.prepare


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
    swapped = replace(plan, left=plan.right, right=plan.left, m=1, n=plan.m, transpose_left=False)
    swapped = replace(swapped, left_batch=plan.right_batch, right_batch=plan.left_batch)
    kernel = _for_contiguous(swapped, threads)
    return kernel and kernel._replace(
        run=lambda left, right: kernel.run(contiguous(unpacked(right)), left)
    )


def _is_dense(x: Array) -> bool:
    return type(x) is Prepacked or x.flags.c_contiguous


def _is_turned(x: Array) -> bool:
    """Whether ``x`` is a transposed view of a dense array."""
    return not _is_dense(x) and x.ndim > 1 and x.mT.flags.c_contiguous


def _dense(x: Array) -> Array:
    return x if _is_dense(x) else contiguous(x)


def _for_any_strides(plan: MatmulPlan, threads: int) -> Kernel | None:
    """The kernel for ``plan``, which reads transposed views in place."""
    if plan.depth > (MAX_EXACT_DEPTH if plan.is_exact else MAX_DEPTH):
        return None
    usual = _for_contiguous(plan, threads)
    if usual is None:
        return None

    @cache
    def for_views(left: bool, right: bool) -> Kernel | None:
        left, right = plan.transpose_left != left, plan.transpose_right != right
        return _for_contiguous(replace(plan, transpose_left=left, transpose_right=right), threads)

    def run_views(left: Array, right: Array) -> Array:
        turns = _is_turned(left), _is_turned(right)
        kernel = for_views(*turns)
        a, b = (x.mT if turned else x for x, turned in zip((left, right), turns, strict=True))
        if kernel and all(_is_dense(x) or x.size <= FEW_ELEMENTS for x in (a, b)):
            return kernel.run(_dense(a), _dense(b))
        if plan.is_plain_floats:  # BLAS reads rows at any stride
            with np.errstate(all="ignore"):
                product = plan.left_matrices(np, left) @ plan.right_matrices(np, unpacked(right))
            return product.reshape(plan.out_shape)
        return (
            kernel.run(_dense(a), _dense(b)) if kernel else usual.run(_dense(left), _dense(right))
        )

    def run(left: Array, right: Array) -> Array:
        if left.flags.c_contiguous and _is_dense(right):
            return usual.run(left, right)
        return run_views(left, right)

    return usual._replace(run=run)


def prepare(plan: MatmulPlan, threads: int) -> Kernel | None:
    return by_magnitudes(plan, _for_any_strides(plan, threads), threads, measurer)
