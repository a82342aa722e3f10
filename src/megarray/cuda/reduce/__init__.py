"""``reduce`` over any axes, in up to a few passes whose order of arithmetic is fixed."""

import math
from collections.abc import Iterator

from megarray import generic
from megarray.arrays import Array, is_float
from megarray.cuda.arguments import Policy, by_value
from megarray.cuda.launch import BLOCK_THREADS, Launch, where_it_fits
from megarray.cuda.memory import Flag, dense, empty
from megarray.cuda.reduce.passes import Extents, next_pass
from megarray.cuda.reduce.rows import rows_pass
from megarray.cuda.reduce.steps import converting, keeping, steps, total_type
from megarray.cuda.sources import instance
from megarray.formulas.reduction import ReduceScales
from megarray.generic.reduce import exactly
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.reduce import ReducePlan


def _policies(plan: ReducePlan, qparams: QParams, first: bool, last: bool) -> tuple[Policy, Policy]:
    """How a pass combines its elements, and how it stores their totals."""
    scales = ReduceScales.of(plan, qparams)
    return steps(plan, scales, first), converting(plan, scales) if last else keeping(plan)


def _launches(plan: ReducePlan, extents: Extents | None) -> Iterator[tuple[Launch, int]]:
    """Each pass, with the number of totals that it leaves for the next."""
    dtype, first, is_exact = plan.dtype, True, not is_float(total_type(plan))
    while extents:
        own = rows_pass(extents, dtype, is_exact) or next_pass(extents, dtype)
        kernel, variant, blocks, shape, extents = own
        step, finish = _policies(plan, QParams(), first, last=not extents)
        name = instance(kernel, dtype, *variant, step.name, finish.name)
        launch = Launch("reduce.cu", name, blocks * BLOCK_THREADS, shape)
        yield launch, math.prod(extents.sizes) if extents else 0
        dtype, first = total_type(plan), False


class Reduction:
    def __init__(self, plan: ReducePlan, extents: Extents) -> None:
        self._plan, self._passes = plan, list(_launches(plan, extents))
        self._exact = exactly(plan, lambda part: (prepare(part, 1) or generic.prepare(part)).write)

    def _arguments(self, qparams: QParams) -> list[list[Array]]:
        return [
            [by_value(own.value) for own in _policies(self._plan, qparams, i == 0, not totals)]
            for i, (_, totals) in enumerate(self._passes)
        ]

    def write(self, out: Array, qparams: QParams, inp: Array) -> None:
        plan, arguments = self._plan, qparams.derived(self._arguments)
        x, overflowed = dense(inp), Flag(plan.must_fit or plan.may_wrap)
        for (launch, totals), policies in zip(self._passes, arguments, strict=True):
            target = empty((totals,), total_type(plan)) if totals else out
            launch(x, target, overflowed.array, *policies)
            x = target
        if overflowed.is_set():
            if not plan.may_wrap:
                raise plan.overflow_error()
            self._exact(out, qparams, inp)


@where_it_fits
def prepare(plan: ReducePlan) -> Kernel | None:
    extents = Extents.of(plan)
    return extents and Kernel("cuda.reduce", Reduction(plan, extents).write)
