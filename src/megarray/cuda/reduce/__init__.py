"""``reduce`` over any axes, in up to a few passes whose order of arithmetic is fixed."""

import math
from collections.abc import Iterator

from megarray import generic
from megarray.arrays import Array, DType, Shape
from megarray.cuda.arguments import Policy
from megarray.cuda.launch import BLOCK_THREADS, Launch, where_it_fits
from megarray.cuda.memory import Flag, dense, empty
from megarray.cuda.reduce.passes import Extents, next_pass
from megarray.cuda.reduce.steps import converting, keeping, steps, total_type
from megarray.cuda.sources import instance
from megarray.generic.reduce import exactly
from megarray.plans.base import Kernel
from megarray.plans.reduce import ReducePlan


def _launches(
    plan: ReducePlan, extents: Extents | None, last: Policy
) -> Iterator[tuple[Launch, Shape, DType]]:
    """Each pass, with the shape and dtype of what it writes."""
    dtype, step = plan.dtype, steps(plan, first=True)
    while extents:
        length, along, blocks, shape, extents = next_pass(extents, dtype)
        finish = keeping(plan) if extents else last
        name = instance("reduce", dtype, length, along, step.name, finish.name)
        launch = Launch("reduce.cu", name, blocks * BLOCK_THREADS, shape, step.value, finish.value)
        dtype, step = total_type(plan), steps(plan, first=False)
        if extents:
            yield launch, (math.prod(extents.sizes),), dtype
        else:
            yield launch, plan.out_shape, plan.out_dtype


@where_it_fits
def prepare(plan: ReducePlan) -> Kernel | None:
    if (extents := Extents.of(plan)) is None:
        return None
    launches = list(_launches(plan, extents, converting(plan)))
    exact = exactly(plan, lambda part: (prepare(part, 1) or generic.prepare(part)).run)

    def run(inp: Array) -> Array:
        x, overflowed = dense(inp), Flag(plan.must_fit or plan.may_wrap)
        for launch, shape, dtype in launches:
            totals = empty(shape, dtype)
            launch(x, totals, overflowed.array)
            x = totals
        if not overflowed.is_set():
            return x
        if plan.may_wrap:
            return exact(inp)
        raise plan.overflow_error()

    return Kernel("cuda.reduce", run)
