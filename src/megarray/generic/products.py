"""What matmul and conv2d share in the array API: exact products on BLAS, and the epilogue."""

from collections.abc import Iterator

from megarray.arrays import FLOAT32, FLOAT64, INT64, Array, Namespace, Shape, cast, namespace
from megarray.formulas.epilogue import Scales, finish, overflows, store
from megarray.generic.tiling import Constant, Tile, broadcast_part, tiles
from megarray.plans.products import Factor, ProductPlan

# Products of two limbs leave room in a float64 for sums of 512.
LIMB_BITS = 22


def _limbs(xp: Namespace, x: Array, factor: Factor) -> Iterator[Array]:
    """Digits of ``x`` in base 2^LIMB_BITS, lowest first. The last carries the sign."""
    if factor.magnitude >= 1 << LIMB_BITS:
        x = cast(xp, x, INT64)
        for _ in range(8 * factor.dtype.itemsize // LIMB_BITS):
            yield x & ((1 << LIMB_BITS) - 1)
            x = x >> LIMB_BITS
    yield x


def multiply(plan: ProductPlan, left: Array, right: Array, right_zero: Array) -> Array:
    """``(left - zero) @ (right - right_zero)``, summed in the plan's accumulator.

    Integers go through float BLAS in runs short enough for every partial sum to be exact.
    """
    xp = namespace(left)
    if not plan.is_exact:
        return cast(xp, left, plan.accumulator) @ cast(xp, right, plan.accumulator)
    largest = min(plan.left.magnitude, 1 << LIMB_BITS) * min(plan.right.magnitude, 1 << LIMB_BITS)
    real, exact_up_to = (FLOAT32, 2**24) if largest <= 2**16 else (FLOAT64, 2**53)
    if not isinstance(right_zero, int | float):
        right_zero = cast(xp, right_zero, real)
    lefts = [cast(xp, x, real) - plan.left.zero_point for x in _limbs(xp, left, plan.left)]
    rights = [cast(xp, x, real) - right_zero for x in _limbs(xp, right, plan.right)]
    runs = [cut for (cut,) in tiles(left.shape[-1:], exact_up_to // largest)] or [slice(0, 0)]
    total = None
    for i, a in enumerate(lefts):
        for j, b in enumerate(rights[: 64 // LIMB_BITS + 1 - i]):  # the rest is lost to wrapping
            for cut in runs:
                part = cast(xp, a[..., cut] @ b[..., cut, :], INT64)
                part = part << (LIMB_BITS * (i + j)) if i + j else part
                total = part if total is None else total + part
    return total


class Finisher:
    """Applies a plan's epilogue to tiles of an output whose channels span ``channel_shape``."""

    def __init__(self, plan: ProductPlan, channel_shape: Shape) -> None:
        self._plan = plan
        real = FLOAT32 if plan.epilogue.real is None else plan.epilogue.real
        self._scales = [Constant(number, real, channel_shape) for number in Scales.of(plan)]

    def __call__(
        self, total: Array, tile: Tile, bias: Array = None, residual: Array = None
    ) -> Array:
        xp, plan, epilogue = namespace(total), self._plan, self._plan.epilogue
        scales = Scales(*(broadcast_part(scale.beside(total), tile) for scale in self._scales))
        bias, residual = broadcast_part(bias, tile), broadcast_part(residual, tile)
        value = finish(xp, epilogue, total, bias, residual, scales)
        if epilogue.overflow == "raise" and xp.any(overflows(xp, epilogue, value, scales)):
            raise plan.overflow_error()
        return store(xp, epilogue, value, scales)
