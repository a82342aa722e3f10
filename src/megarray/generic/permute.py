"""``relayout`` in the array API."""

from functools import partial

from megarray.arrays import Array, namespace, reshaped_view
from megarray.plans.base import Write
from megarray.plans.convert import PermutePlan
from megarray.plans.qparams import QParams


def _write(plan: PermutePlan, out: Array, _: QParams, x: Array) -> None:
    xp = namespace(x)
    view = xp.permute_dims(xp.reshape(x, plan.split), plan.axes)
    reshaped_view(out, view.shape)[...] = view


def prepare(plan: PermutePlan) -> Write:
    return partial(_write, plan)
