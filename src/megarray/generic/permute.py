"""``relayout`` in the array API."""

from collections.abc import Callable

from megarray.arrays import Array, empty_beside, namespace
from megarray.plans.convert import PermutePlan


def prepare(plan: PermutePlan) -> Callable[..., Array]:
    def run(x: Array) -> Array:
        xp = namespace(x)
        view = xp.permute_dims(xp.reshape(x, plan.split), plan.axes)
        out = empty_beside(x, view.shape, plan.out_dtype)
        out[...] = view
        return xp.reshape(out, plan.out_shape)

    return run
