"""``reduce`` in the array API."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from megarray.arrays import FLOAT64, Array, Shape, namespace, reshaped_view
from megarray.formulas.reduction import (
    EXTREMES,
    SUMS,
    Conversion,
    ReduceScales,
    combine,
    convert,
    convert_wide,
    lift,
)
from megarray.formulas.rounding import outside
from megarray.formulas.wide import Wide
from megarray.generic.patches import along
from megarray.generic.tiling import Tile, budget, result_of, tiles_of
from megarray.locks import SETUP_LOCK
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.reduce import ReducePlan

# A library's own sum may add one element after another; so few lose no accuracy.
PAIRWISE_RUN = 16
WIDE_TEMPORARIES = 8  # Converting a wide total takes about so many arrays.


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


def _direct_total(plan: ReducePlan, qparams: QParams, x: Array) -> Array:
    xp, mode = namespace(x), plan.mode
    scale, zero = ReduceScales.of(plan, qparams)[:2] if plan.scheme else (None, None)
    x = lift(xp, x, mode, plan.accumulator, scale, zero)
    has_spare_bits = plan.dtype.itemsize < 8 or plan.accumulator != FLOAT64
    if not has_spare_bits and mode in SUMS:
        for axis in plan.axes:
            x = _pairwise_sum(x, axis)
        return x
    if plan.dtype.kind == "b" and mode in EXTREMES:
        reducer = xp.all if mode == "min" else xp.any
    else:
        reducer = {"min": xp.min, "max": xp.max, "product": xp.prod}.get(mode, xp.sum)
    return reducer(x, axis=plan.axes, keepdims=True) if plan.axes else x


def total(plan: ReducePlan, qparams: QParams, x: Array) -> Array:
    """The totals of ``x``, with the reduced axes kept. Large inputs are halved."""
    axis = next((axis for axis in plan.axes if x.shape[axis] > 1), None)
    if axis is None or math.prod(x.shape) <= budget(x):
        return _direct_total(plan, qparams, x)
    xp, half = namespace(x), x.shape[axis] // 2
    a, b = (total(plan, qparams, x[along(axis, cut)]) for cut in (slice(half), slice(half, None)))
    if plan.accumulator.kind == "b":
        return a & b if plan.mode == "min" else a | b
    return combine(xp, plan.mode, a, b)


def finished(plan: ReducePlan, qparams: QParams, totals: Array | Wide) -> Array:
    """The stored result for ``totals``, which are ``Wide`` if the plan ``may_wrap``."""
    scales = ReduceScales.of(plan, qparams)
    if isinstance(totals, Wide):
        xp = namespace(totals.low)
        if plan.must_fit and xp.any(totals.outside(xp, plan.out_dtype)):
            raise plan.overflow_error()
        return convert_wide(xp, plan, totals, scales)
    xp = namespace(totals)
    totals = xp.asarray(totals)
    if plan.must_fit and xp.any(outside(xp, totals, plan.out_dtype)):
        raise plan.overflow_error()
    return convert(xp, Conversion.of(plan), totals, plan.count, scales)


def behind(plan: ReducePlan, x: Array, tile: Tile) -> Array:
    """The elements that make a tile of the results."""
    cuts = (slice(None) if axis in plan.axes else cut for axis, cut in enumerate(tile))
    return x[(*cuts, ...)]


def _write(
    plan: ReducePlan,
    totals: Callable[[QParams, Array], Array | Wide],
    cost: int,
    out: Array,
    qparams: QParams,
    x: Array,
) -> None:
    out = reshaped_view(out, plan.kept_shape)
    for tile in tiles_of(out, cost):
        out[(*tile, ...)] = finished(plan, qparams, totals(qparams, behind(plan, x, tile)))


def exactly(plan: ReducePlan, prepare: Callable[[ReducePlan], Write]) -> Write:
    """Run a plan that ``may_wrap`` as two that do not, on the backend that ``prepare`` is of."""

    @cache
    def parts(shape: Shape) -> list[tuple[ReducePlan, Write]]:
        plans = [part.of_part(shape) for part in plan.wide_parts]
        with SETUP_LOCK:
            return [(part, prepare(part)) for part in plans]

    def totals(qparams: QParams, x: Array) -> Wide:
        return Wide(*[result_of(*part, qparams, x) for part in parts(tuple(x.shape))])

    return np.errstate(all="ignore")(partial(_write, plan, totals, WIDE_TEMPORARIES))


def prepare(plan: ReducePlan) -> Write:
    if plan.may_wrap:
        return exactly(plan, prepare)
    # Where the last axis is kept, wide tiles read whole rows; ``total`` cuts them by height.
    cost = plan.count if len(plan.shape) - 1 in plan.axes else min(plan.count, PAIRWISE_RUN)
    return partial(_write, plan, partial(total, plan), cost)
