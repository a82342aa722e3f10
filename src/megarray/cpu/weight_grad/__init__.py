"""``conv2d_weight_grad`` on the CPU: the choice of algorithm, by the shape alone."""

from functools import partial

from megarray.cpu.algorithms import Algorithm, always, choose
from megarray.cpu.weight_grad import gemm
from megarray.plans.adjoints import WeightGradPlan
from megarray.plans.base import Kernel


def _is_depthwise(plan: WeightGradPlan) -> bool:
    return plan.in_channels == plan.out_channels == plan.groups > 1


ALGORITHMS: tuple[Algorithm[WeightGradPlan], ...] = (
    Algorithm("depthwise", _is_depthwise, always, gemm.prepare_depthwise),
    Algorithm("gemm", always, always, partial(gemm.prepare, depthwise=False)),
)


def prepare(plan: WeightGradPlan, threads: int) -> Kernel | None:
    choice = choose(ALGORITHMS, plan, threads)
    return choice and Kernel(f"cpu.weight_grad.{choice.name}", choice.write)
