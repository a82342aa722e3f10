"""The minimum and the maximum in the array API."""

from collections.abc import Sequence
from functools import partial

from megarray.arrays import Array
from megarray.generic import reduce
from megarray.generic.tiling import result_of
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.reduce import ExtremesPlan


def write_sides(
    plan: ExtremesPlan, writes: Sequence[Write], out: Array, qparams: QParams, x: Array
) -> None:
    """Fill a result by one of ``writes`` for each of the plan's ``sides``."""
    for index, (side, write) in enumerate(zip(plan.sides, writes, strict=True)):
        out[index, ...] = result_of(side, write, qparams, x)


def prepare(plan: ExtremesPlan) -> Write:
    return partial(write_sides, plan, [reduce.prepare(side) for side in plan.sides])
