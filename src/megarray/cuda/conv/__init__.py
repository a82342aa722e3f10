"""``conv2d``: a direct kernel for narrow groups, and patches times weights on cuBLAS otherwise."""

from megarray.cuda.arguments import narrow
from megarray.cuda.conv import direct, gemm
from megarray.cuda.launch import where_it_fits
from megarray.generic.magnitudes import by_magnitudes
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan


@where_it_fits
def _choose(plan: ConvPlan) -> Kernel | None:
    narrow(plan.in_channels * plan.rows.size * plan.cols.size)
    narrow(plan.out_channels * plan.rows.outputs * plan.cols.outputs)
    if direct.is_preferred(plan):
        return direct.prepare(plan)
    return gemm.prepare(plan)


def prepare(plan: ConvPlan, threads: int) -> Kernel | None:
    return by_magnitudes(plan, _choose(plan, threads), threads)
