"""``reduce`` over any axes, in up to a few passes whose order of arithmetic is fixed."""

import math
from collections.abc import Iterator

from megarray.arrays import Array, DType, Shape
from megarray.cuda.arguments import Policy
from megarray.cuda.launch import BLOCK_THREADS, Launch, where_it_fits
from megarray.cuda.memory import Flag, dense, empty
from megarray.cuda.reduce.passes import Extents, next_pass
from megarray.cuda.reduce.steps import converting, keeping, steps, total_type
from megarray.cuda.sources import instance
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
    extents, last = Extents.of(plan), converting(plan)
    if plan.needs_wide_mean or extents is None or last is None:
        return None
    launches = list(_launches(plan, extents, last))

    def run(x: Array) -> Array:
        x, overflowed = dense(x), Flag(plan.must_fit)
        for launch, shape, dtype in launches:
            totals = empty(shape, dtype)
            launch(x, totals, overflowed.array)
            x = totals
        if overflowed.is_set():
            raise plan.overflow_error()
        return x

    return Kernel("cuda.reduce", run)
