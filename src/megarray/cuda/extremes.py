"""The minimum and the maximum, as two reductions."""

from megarray.cuda import reduce
from megarray.generic.extremes import stacked
from megarray.plans.base import Kernel
from megarray.plans.reduce import ExtremesPlan


def prepare(plan: ExtremesPlan, threads: int) -> Kernel | None:
    low, high = (reduce.prepare(side, threads) for side in plan.sides)
    return Kernel("cuda.extremes", stacked([low.run, high.run])) if low and high else None
