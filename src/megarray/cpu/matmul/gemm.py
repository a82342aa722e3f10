"""Matrices in the blocked product. The left one is an image of one row, with a pixel for each."""

import math

from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.gemm.arithmetic import arithmetic_of
from megarray.cpu.gemm.driver import Gemm
from megarray.cpu.gemm.pairing import Pairing
from megarray.cpu.gemm.panels import Matrices
from megarray.cpu.gemm.patches import Images, pointwise
from megarray.plans.base import Kernel
from megarray.plans.products import MatmulPlan


def prepare(plan: MatmulPlan, pairing: Pairing, threads: int) -> Kernel | None:
    arithmetic = arithmetic_of(plan)
    images = Images(1, plan.depth, 1, pointwise(1), pointwise(plan.m), plan.transpose_left)
    matrices = Matrices(math.prod(plan.right_batch), 1, plan.depth, plan.n, plan.transpose_right)
    gemm = Gemm(plan, arithmetic, images, matrices, contiguous, threads, pairing=pairing)
    return Kernel("cpu.matmul.gemm", gemm.run) if gemm.fits else None
