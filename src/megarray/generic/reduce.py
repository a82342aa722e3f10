"""``reduce`` in the array API."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from megarray.arrays import FLOAT64, Array, Shape, namespace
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
from megarray.generic.tiling import Tile, assemble, budget
from megarray.locks import SETUP_LOCK
from megarray.plans.reduce import ReducePlan

Run = Callable[[Array], Array]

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


def _direct_total(plan: ReducePlan, x: Array) -> Array:
    xp, mode, qtype = namespace(x), plan.mode, plan.qtype
    scale, zero = (qtype.scale, qtype.zero_point) if qtype else (None, None)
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


def total(plan: ReducePlan, x: Array) -> Array:
    """The totals of ``x``, with the reduced axes kept. Large inputs are halved."""
    axis = next((axis for axis in plan.axes if x.shape[axis] > 1), None)
    if axis is None or math.prod(x.shape) <= budget(x):
        return _direct_total(plan, x)
    xp, half = namespace(x), x.shape[axis] // 2
    a, b = (total(plan, x[along(axis, cut)]) for cut in (slice(half), slice(half, None)))
    if plan.accumulator.kind == "b":
        return a & b if plan.mode == "min" else a | b
    return combine(xp, plan.mode, a, b)


def finished(plan: ReducePlan, totals: Array | Wide) -> Array:
    """The stored result for ``totals``, which are ``Wide`` if the plan ``may_wrap``."""
    if isinstance(totals, Wide):
        xp = namespace(totals.low)
        if plan.must_fit and xp.any(totals.outside(xp, plan.out_dtype)):
            raise plan.overflow_error()
        return convert_wide(xp, plan, totals)
    xp = namespace(totals)
    totals = xp.asarray(totals)
    if plan.must_fit and xp.any(outside(xp, totals, plan.out_dtype)):
        raise plan.overflow_error()
    return convert(xp, Conversion.of(plan), totals, plan.count, ReduceScales.of(plan))


def behind(plan: ReducePlan, x: Array, tile: Tile) -> Array:
    """The elements that make a tile of the results."""
    cuts = (slice(None) if axis in plan.axes else cut for axis, cut in enumerate(tile))
    return x[(*cuts, ...)]


def _by_tiles(plan: ReducePlan, totals: Callable[[Array], Array], cost: int) -> Run:
    def run(x: Array) -> Array:
        def compute(*tile: slice) -> Array:
            return finished(plan, totals(behind(plan, x, tile)))

        results = assemble(x, plan.kept_shape, plan.out_dtype, compute, cost)
        return namespace(x).reshape(results, plan.out_shape)

    return run


def exactly(plan: ReducePlan, prepare: Callable[[ReducePlan], Run]) -> Run:
    """Run a plan that ``may_wrap`` as two that do not, on the backend that ``prepare`` is of."""

    @cache
    def runs(shape: Shape) -> list[Run]:
        with SETUP_LOCK:
            return [prepare(part.of_part(shape)) for part in plan.wide_parts]

    def totals(x: Array) -> Wide:
        return Wide(*[run(x) for run in runs(tuple(x.shape))])

    return np.errstate(all="ignore")(_by_tiles(plan, totals, WIDE_TEMPORARIES))


def prepare(plan: ReducePlan) -> Run:
    if plan.may_wrap:
        return exactly(plan, prepare)
    # Where the last axis is kept, wide tiles read whole rows; ``total`` cuts them by height.
    cost = plan.count if len(plan.shape) - 1 in plan.axes else min(plan.count, PAIRWISE_RUN)
    return _by_tiles(plan, partial(total, plan), cost)
