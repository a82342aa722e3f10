"""``conv2d_weight_grad`` on the CPU: the choice of algorithm, by the shape alone."""

from megarray.cpu.algorithms import Algorithm, always, choose
from megarray.cpu.common.sliding import is_countable
from megarray.cpu.weight_grad import direct, gemm
from megarray.plans.adjoints import WeightGradPlan
from megarray.plans.base import Kernel


def _supports(plan: WeightGradPlan) -> bool:
    return is_countable(plan.rows, plan.cols, plan.in_channels)


def _prefers_direct(plan: WeightGradPlan) -> bool:
    return direct.cost(plan) < gemm.cost(plan)


ALGORITHMS: tuple[Algorithm[WeightGradPlan], ...] = (
    Algorithm("direct", _supports, _prefers_direct, direct.prepare),
    Algorithm("gemm", _supports, always, gemm.prepare),
)


def prepare(plan: WeightGradPlan, threads: int) -> Kernel | None:
    choice = choose(ALGORITHMS, plan, threads)
    return choice and Kernel(f"cpu.weight_grad.{choice.name}", choice.write)
