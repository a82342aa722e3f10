"""``conv2d`` on the CPU: the choice of algorithm, by the shape alone."""

from megarray.cpu import direct
from megarray.cpu.conv import gemm, winograd
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan


def prepare(plan: ConvPlan, threads: int) -> Kernel | None:
    """The first algorithm that suits ``plan`` and can run it."""
    if direct.is_preferred(plan) and (kernel := direct.prepare(plan, threads)):
        return kernel
    if (tile := winograd.best_tile(plan)) and (kernel := winograd.prepare(plan, threads, tile)):
        return kernel
    return gemm.prepare(plan, threads) or direct.prepare(plan, threads)
