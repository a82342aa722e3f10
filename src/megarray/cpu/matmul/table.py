"""The algorithms of ``matmul`` for contiguous operands, which the shape alone chooses from."""

import math
from collections.abc import Callable
from functools import partial

from megarray.arrays import FLOAT32, FLOAT64
from megarray.cpu.algorithms import Algorithm, always
from megarray.cpu.gemm import few_rows, gemv_axpy, gemv_dot, small_gemm, tiny_gemm
from megarray.cpu.gemm.arithmetic import arithmetic_of, bfloat16_pairs
from megarray.cpu.gemm.driver import MAX_PACKED_AHEAD, Gemm, as_stored
from megarray.cpu.gemm.pairing import Pairing, pairing_of
from megarray.cpu.gemm.panels import Matrices
from megarray.cpu.gemm.patches import Images
from megarray.cpu.gemm.unpacked import Operands
from megarray.cpu.matmul import as_conv
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.base import Write
from megarray.plans.products import MatmulPlan
from megarray.plans.windows import WindowAxis

MAX_DEPTH = 1 << 17  # Beyond it blocks hold too few rows, and float sums need more levels.
FEW = 8  # So few rows or columns do not pay for packing the other operand.
LONG_DOT = 16  # So many products pay for summing a register's lanes.
FEW_CONVERSIONS = 128  # So few elements of a left operand may be converted one by one.
FEW_ROWS, SHORT_SUM = 24, 128  # Within either, packing does not pay.
BLAS_SIDE, BLAS_DEPTH = 192, 8192
WORTH_BLAS = 1 << 18  # So many products repay the slower road to it.
BLAS_SMALL = 10**6  # Up to so many products in a matrix, OpenBLAS may pack nothing.


def _cached_elements() -> int:
    """How many elements of an operand stay in the first-level cache beside the others."""
    return current_tuning().caches.l1 // 3 // FLOAT32.itemsize


def _prefers_dot(plan: MatmulPlan) -> bool:
    m, n, is_long = plan.m, plan.n, plan.depth >= LONG_DOT
    if plan.transpose_right and m <= FEW:
        is_large = min(n, plan.depth) >= few_rows.MIN_SIDE
        if m > few_rows.MAX_ROWS and is_large and few_rows.multiplies_bytes(plan):
            return False
        return is_long or n <= FEW
    if plan.transpose_left or (m <= gemv_axpy.MAX_ROWS and n > 1):
        return False
    is_narrow = 2 * n <= current_target().lanes(FLOAT32)
    return n == 1 or (is_narrow and (is_long or (n <= 4 and plan.left.dtype != plan.accumulator)))


def _prefers_small(plan: MatmulPlan) -> bool:
    m, depth, elements = plan.m, plan.depth, plan.depth * plan.n
    if plan.transpose_right and depth >= LONG_DOT:
        return False
    if depth > small_gemm.MAX_DEPTH or (m <= 2 and not plan.transpose_right):
        return False
    if plan.left.dtype != Operands.of(plan).lane:
        is_tiny = elements <= _cached_elements() and m * depth <= FEW_CONVERSIONS
        # The blocked product requantizes in its registers, but stores bare sums through a buffer.
        stores_sums = plan.is_exact and plan.out_dtype == plan.accumulator
        return is_tiny or depth <= (FEW if stores_sums else FEW // 2)
    if m <= gemv_axpy.MAX_ROWS:
        return elements <= _cached_elements() or depth <= FEW
    is_near = elements * plan.right.dtype.itemsize <= current_tuning().caches.l2 // 4
    return m <= FEW_ROWS or depth <= SHORT_SUM or is_near


def _prefers_blas(plan: MatmulPlan) -> bool:
    if plan.depth > (BLAS_DEPTH if plan.is_plain_floats else MAX_DEPTH):
        return True
    is_staged = plan.transpose_left and plan.m * plan.depth > _cached_elements()
    is_large = min(plan.m, plan.n, plan.depth) >= BLAS_SIDE
    is_usual = not is_staged and plan.depth * plan.n * FLOAT32.itemsize <= MAX_PACKED_AHEAD
    ours_is_faster = current_target().beats_blas and (plan.accumulator == FLOAT64 or is_usual)
    return plan.is_plain_floats and (is_staged or is_large) and not ours_is_faster


def _blas_runs_along_rows(plan: MatmulPlan) -> bool:
    """Whether BLAS wins by spreading its lanes over the rows, which no kernel here does."""
    products, target = plan.m * plan.n * plan.depth, current_target()
    is_matrix = plan.n > 1 and min(plan.m, plan.depth) > FEW // 2
    if not (plan.is_plain_floats and is_matrix) or products * math.prod(plan.batch) < WORTH_BLAS:
        return False
    if plan.transpose_left and plan.n <= FEW:
        return True
    if not target.blas_is_tuned_for_small or products > BLAS_SMALL:
        return False
    if plan.transpose_right:
        return plan.transpose_left
    return 4 <= plan.n < target.lanes(plan.accumulator)


def _supports_axpy(plan: MatmulPlan) -> bool:
    return plan.m <= gemv_axpy.MAX_ROWS and not plan.transpose_right


def _prepare_gemm(plan: MatmulPlan, pairing: Pairing, threads: int) -> Write | None:
    """The left matrix is an image of one row, with a pixel for each of its rows."""
    images = Images(
        1, plan.depth, 1, WindowAxis.pointwise(1), WindowAxis.pointwise(plan.m), plan.transpose_left
    )
    matrices = Matrices(math.prod(plan.right_batch), 1, plan.depth, plan.n, plan.transpose_right)
    arithmetic = bfloat16_pairs(plan, plan.depth) or arithmetic_of(plan)
    gemm = Gemm(plan, arithmetic, images, matrices, as_stored, threads, pairing=pairing)
    return gemm.write if gemm.fits else None


def _supports_few_rows(plan: MatmulPlan) -> bool:
    return few_rows.gains_by_packing(plan, plan.m, plan.n)


def _prepare_few_rows(plan: MatmulPlan, pairing: Pairing, threads: int) -> Write:
    plain = gemv_dot.prepare if plan.transpose_right else gemv_axpy.prepare
    arguments = plan, pairing, threads
    return few_rows.ByPacking(partial(_prepare_gemm, *arguments), partial(plain, *arguments)).write


def _prepare_small(plan: MatmulPlan, pairing: Pairing, threads: int) -> Write:
    """A large matrix is read faster from its panels, if it is prepacked."""
    arguments, dtype = (plan, pairing, threads), plan.accumulator
    is_plain = not plan.is_exact and plan.left.dtype == plan.right.dtype == dtype
    if not is_plain or plan.depth * plan.n * dtype.itemsize <= current_tuning().caches.l2 // 2:
        return small_gemm.prepare(*arguments)
    blocked = partial(_prepare_gemm, *arguments)
    return few_rows.ByPacking(blocked, partial(small_gemm.prepare, *arguments)).write


def _paired(
    prepare: Callable[[MatmulPlan, Pairing, int], Write | None], plan: MatmulPlan, threads: int
) -> Write | None:
    pairing = pairing_of(plan.left_batch, plan.right_batch)
    return pairing and prepare(plan, pairing, threads)


ALGORITHMS: tuple[Algorithm[MatmulPlan], ...] = (
    Algorithm("tiny_gemm", tiny_gemm.supports, always, partial(_paired, tiny_gemm.prepare)),
    Algorithm("blas", always, _blas_runs_along_rows, None),
    Algorithm("few_rows", _supports_few_rows, always, partial(_paired, _prepare_few_rows)),
    Algorithm("narrow", as_conv.supports_narrow, as_conv.prefers_narrow, as_conv.prepare_narrow),
    Algorithm("gemv_dot", always, _prefers_dot, partial(_paired, gemv_dot.prepare)),
    Algorithm("fip", as_conv.supports_fip, as_conv.prefers_fip, as_conv.prepare_fip),
    Algorithm("small_gemm", always, _prefers_small, partial(_paired, _prepare_small)),
    Algorithm("gemv_axpy", _supports_axpy, always, partial(_paired, gemv_axpy.prepare)),
    Algorithm("blas", always, _prefers_blas, None),
    Algorithm("gemm", always, always, partial(_paired, _prepare_gemm)),
)
