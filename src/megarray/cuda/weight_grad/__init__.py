"""``conv2d_weight_grad``: short runs of pixels are summed apart, and then added in float64."""

from megarray.cuda.arguments import narrow
from megarray.cuda.launch import where_it_fits
from megarray.cuda.weight_grad import direct, gemm
from megarray.plans.adjoints import WeightGradPlan
from megarray.plans.base import Kernel


@where_it_fits
def prepare(plan: WeightGradPlan) -> Kernel:
    narrow(plan.in_channels * plan.rows.size * plan.cols.size)
    narrow(plan.out_channels * plan.rows.outputs * plan.cols.outputs)
    return (direct if direct.is_preferred(plan) else gemm).prepare(plan)
