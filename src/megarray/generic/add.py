"""``add`` in the array API."""

from functools import partial

from megarray.arrays import Array, namespace
from megarray.formulas.addition import real_sum
from megarray.formulas.epilogue import Scales
from megarray.formulas.runtimes import added
from megarray.generic.tiling import tiles_of
from megarray.plans.add import AddPlan
from megarray.plans.base import Write
from megarray.plans.qparams import QParams

TEMPORARIES = 4


def _write(plan: AddPlan, out: Array, qparams: QParams, a: Array, b: Array) -> None:
    xp, epilogue = namespace(a), plan.epilogue
    for tile in tiles_of(out, TEMPORARIES):
        parts = a[(*tile, ...)], b[(*tile, ...)]
        out[(*tile, ...)] = (
            added(xp, *parts, epilogue.encoding, plan.factors(qparams))
            if plan.runtime
            else real_sum(xp, epilogue, *parts, qparams.zero_point, Scales.of(qparams))
        )


def prepare(plan: AddPlan) -> Write:
    return partial(_write, plan)
