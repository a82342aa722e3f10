"""The minimum and the maximum, as two reductions."""

from functools import partial

from megarray.cuda import reduce
from megarray.generic.extremes import write_sides
from megarray.plans.base import Kernel
from megarray.plans.reduce import ExtremesPlan


def prepare(plan: ExtremesPlan, threads: int) -> Kernel | None:
    low, high = (reduce.prepare(side, threads) for side in plan.sides)
    return (
        low
        and high
        and Kernel("cuda.extremes", partial(write_sides, plan, [low.write, high.write]))
    )
