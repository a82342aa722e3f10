"""The exact sums of a matrix product, as digits."""

from collections.abc import Callable

from megarray.arrays import Array, empty_beside, namespace
from megarray.generic.matmul import tile_sums
from megarray.plans.products import DigitsPlan
from megarray.prepacked import unpacked


def prepare(plan: DigitsPlan) -> Callable[..., Array]:
    sums = tile_sums(plan)

    def run(left: Array, right: Array) -> Array:
        xp, out = namespace(left), empty_beside(left, plan.out_shape, plan.out_dtype)
        left, right = plan.left_matrices(xp, left), plan.right_matrices(xp, unpacked(right))
        for tile, digits in sums(left, right):
            out[(slice(None), *tile)] = digits
        return out

    return run
