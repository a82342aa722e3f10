"""``reduce`` in the array API."""

import math
from collections.abc import Callable
from dataclasses import replace

from megarray.arrays import FLOAT64, UINT64, Array, namespace
from megarray.formulas.reduction import Conversion, Numbers, combine, convert, convert_digits, lift
from megarray.formulas.rounding import outside_int32
from megarray.generic.patches import along
from megarray.generic.tiling import Tile, assemble, budget
from megarray.plans.reduce import ReducePlan

# A library's own sum may add one element after another; so few lose no accuracy.
PAIRWISE_RUN = 16


def _pairwise_sum(x: Array, axis: int) -> Array:
    xp = namespace(x)
    while (size := x.shape[axis]) > PAIRWISE_RUN:
        half = size // 2
        pairs = x[along(axis, slice(0, half))] + x[along(axis, slice(half, 2 * half))]
        x = (
            xp.concat([pairs, x[along(axis, slice(size - 1, size))]], axis=axis)
            if size % 2
            else pairs
        )
    return xp.sum(x, axis=axis, keepdims=True)


def _direct_total(plan: ReducePlan, x: Array) -> Array:
    xp, mode, qtype = namespace(x), plan.mode, plan.qtype
    scale, zero = (qtype.scale, qtype.zero_point) if qtype else (None, None)
    x = lift(xp, x, mode, plan.accumulator, scale, zero)
    if plan.dtype == FLOAT64 and mode in ("sum", "sum_sqr", "mean"):
        for axis in plan.axes:
            x = _pairwise_sum(x, axis)
        return x
    if plan.dtype.kind == "b" and mode in ("min", "max"):
        reducer = xp.all if mode == "min" else xp.any
    else:
        reducer = {"min": xp.min, "max": xp.max, "product": xp.prod}.get(mode, xp.sum)
    return reducer(x, axis=plan.axes, keepdims=True) if plan.axes else x


def total(plan: ReducePlan, x: Array, digit: Callable[[Array], Array] = lambda x: x) -> Array:
    """The totals of ``digit(x)``, with the reduced axes kept. Large inputs are halved."""
    axis = next((axis for axis in plan.axes if x.shape[axis] > 1), None)
    if axis is None or math.prod(x.shape) <= budget(x):
        return _direct_total(plan, digit(x))
    xp, half = namespace(x), x.shape[axis] // 2
    a, b = (total(plan, x[along(axis, cut)], digit) for cut in (slice(half), slice(half, None)))
    if plan.accumulator.kind == "b":
        return a & b if plan.mode == "min" else a | b
    return combine(xp, plan.mode, a, b)


def _digit_sums(plan: ReducePlan, x: Array) -> tuple[Array, Array]:
    """The sums of the high and of the low 32 bits of 64-bit integers, which cannot wrap."""
    summing = replace(plan, mode="sum")
    high = total(replace(summing, accumulator=plan.dtype), x, lambda part: part >> 32)
    low = total(replace(summing, accumulator=UINT64), x, lambda part: part & 0xFFFFFFFF)
    return high, low


def finished(plan: ReducePlan, totals: Array, low: Array = None) -> Array:
    """The stored result for ``totals``, or for the two digit sums of a wide mean."""
    xp = namespace(totals)
    if low is not None:
        return convert_digits(xp, plan, totals, low)
    totals = xp.asarray(totals)
    if plan.must_fit and xp.any(outside_int32(xp, totals)):
        raise plan.overflow_error()
    return convert(xp, Conversion.of(plan), totals, Numbers.of(plan))


def behind(plan: ReducePlan, x: Array, tile: Tile) -> Array:
    """The elements that make a tile of the results."""
    cuts = (slice(None) if axis in plan.axes else cut for axis, cut in enumerate(tile))
    return x[(*cuts, ...)]


def prepare(plan: ReducePlan) -> Callable[..., Array]:
    # Where the last axis is kept, wide tiles read whole rows; ``total`` cuts them by height.
    cost = plan.count if len(plan.shape) - 1 in plan.axes else min(plan.count, PAIRWISE_RUN)

    def run(x: Array) -> Array:
        xp = namespace(x)

        def compute(*tile: slice) -> Array:
            part = behind(plan, x, tile)
            if plan.needs_wide_mean:
                return finished(plan, *_digit_sums(plan, part))
            return finished(plan, total(plan, part))

        results = assemble(x, plan.kept_shape, plan.out_dtype, compute, cost)
        return xp.reshape(results, plan.out_shape)

    return run
