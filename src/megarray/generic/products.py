"""What matmul and conv2d share in the array API: exact products on BLAS, and the epilogue."""

from megarray.arrays import FLOAT32, FLOAT64, INT64, Array, Shape, cast, namespace
from megarray.formulas.epilogue import Scales, finish, overflows, overflows_by_step, store
from megarray.formulas.wide import DIGIT_BITS, Wide, carried, low_bits, split
from megarray.generic.tiling import Tile, Vectors, broadcast_part, budget, tiles
from megarray.plans.products import ProductPlan
from megarray.plans.qparams import QParams

DIGIT_COST = 4  # Tiles of sums in digits are so many times smaller.


def tile_limit(plan: ProductPlan, like: Array) -> int:
    """How many elements a tile of operands or of sums may have."""
    return max(1, budget(like) // (DIGIT_COST if plan.may_wrap else 1))


def channel_vectors(plan: ProductPlan, channel_shape: Shape) -> Vectors:
    """The form of a call's numbers for a result whose channels span ``channel_shape``."""
    return Vectors(
        FLOAT32 if plan.epilogue.compute_dtype is None else plan.epilogue.compute_dtype,
        channel_shape,
    )


def multiply(
    plan: ProductPlan, left: Array, right: Array, left_zero: int, right_zero: Array
) -> Array:
    """``(left - left_zero) @ (right - right_zero)``, summed in the plan's accumulator.

    Integers go through float BLAS in runs short enough for every partial sum to be exact. If
    the plan ``may_wrap``, the sums are digits along a new first axis. Those can be added freely.
    """
    xp = namespace(left)
    if not plan.is_exact:
        return cast(xp, left, plan.accumulator) @ cast(xp, right, plan.accumulator)
    a_max, b_max = (min(x.magnitude, 1 << DIGIT_BITS) for x in (plan.left, plan.right))
    compute_dtype, exact_up_to = (FLOAT32, 2**24) if max(a_max, b_max) <= 2**8 else (FLOAT64, 2**53)
    if not isinstance(right_zero, int | float):
        right_zero = cast(xp, right_zero, compute_dtype)
    lefts = [cast(xp, x, compute_dtype) - left_zero for x in split(left, plan.left.magnitude)]
    rights = [cast(xp, x, compute_dtype) - right_zero for x in split(right, plan.right.magnitude)]
    digits: list[Array] = []
    for (cut,) in list(tiles(left.shape[-1:], exact_up_to // (a_max * b_max))) or [(slice(0, 0),)]:
        for i, a in enumerate(lefts):
            for place, b in enumerate(rights, i):
                part = cast(xp, a[..., cut] @ b[..., cut, :], INT64)
                digits[place : place + 1] = [digits[place] + part if place < len(digits) else part]
        digits = carried(digits) if plan.may_wrap else digits
    return xp.stack(digits) if plan.may_wrap else low_bits(digits)


def finished(
    plan: ProductPlan,
    qparams: QParams,
    total: Array,
    tile: Tile,
    bias: Array = None,
    residual: Array = None,
) -> Array:
    """The stored results of a tile, from sums as ``multiply`` gives them."""
    xp, epilogue = namespace(total), plan.epilogue
    scales = Scales(*(broadcast_part(numbers, tile) for numbers in Scales.of(qparams)))
    bias, residual = broadcast_part(bias, tile), broadcast_part(residual, tile)
    if total.ndim > len(tile):
        total = Wide.of_digits(xp, total)
    value = finish(xp, epilogue, total, bias, residual, scales)
    checks = epilogue.must_fit if isinstance(total, Wide) else epilogue.checks_range
    if checks and xp.any(outside := overflows(xp, epilogue, value, scales)):
        steps = overflows_by_step(xp, epilogue, total, bias, residual, scales)
        raise plan.overflow_error(next(i for i, early in steps if xp.any(early & outside)))
    return store(xp, epilogue, value, scales)
