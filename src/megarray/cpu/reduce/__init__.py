"""``reduce`` in one pass over an array of any strides."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from megarray.arrays import INT64, Array, Shape
from megarray.cpu.common.guard import guard_numbers
from megarray.cpu.common.strided import Run, by_strides
from megarray.cpu.common.transposed import in_source_order
from megarray.cpu.reduce.arithmetic import Arithmetic
from megarray.cpu.reduce.kernel import reduce_blocks, reduce_directly
from megarray.cpu.reduce.schedule import Schedule, schedule
from megarray.cpu.reduce.totals import ARRIVALS, STATUS
from megarray.cpu.runtime import Launch
from megarray.cpu.runtime.results import allocator
from megarray.formulas.reduction import ReduceScales
from megarray.generic.reduce import exactly
from megarray.plans.base import Kernel
from megarray.plans.reduce import ReducePlan

NANOSECONDS_PER_BYTE = 0.01


def _for_view(plan: ReducePlan, strides: Shape, threads: int) -> Run:
    def for_box(order: Shape, shape: Shape, strides: Shape) -> Run:
        box = replace(plan, axes=tuple(sorted(map(order.index, plan.axes))))
        return _in_one_pass(box.of_part(shape), strides, threads)

    run = in_source_order(plan.shape, strides, plan.kept_shape, plan.out_dtype, threads, for_box)
    if run is None:
        return _in_one_pass(plan, strides, threads)
    return lambda x: run(x).reshape(plan.out_shape)


def _bound(
    plan: ReducePlan, strides: Shape, threads: int, careful: bool
) -> tuple[Schedule, Launch]:
    how, *_ = hows = tuple(Arithmetic.of(side, careful) for side in plan.sides)
    work = schedule(plan, strides, how)
    kernel = partial(reduce_directly, how) if work.direct else partial(reduce_blocks, hows)
    return work, kernel(work.loop, work.step).bind(
        tasks=work.tasks,
        nanoseconds=work.cost * NANOSECONDS_PER_BYTE,
        threads=1 if how.in_order and work.shared_tiles else threads,
        scratch=work.scratch,
        **work.parameters,
        **ReduceScales.of(plan)._asdict(),
        elements=plan.count,
        **guard_numbers(plan.safe_magnitude if how.checks_elements else 0),
    )


def _in_one_pass(plan: ReducePlan, strides: Shape, threads: int, careful: bool = False) -> Run:
    work, launch = _bound(plan, strides, threads, careful)
    empty, kept, reduced = allocator(plan.out_shape, plan.out_dtype), work.kept, work.reduced
    words, partial_bytes = ARRIVALS + work.shared_tiles, work.partial_bytes

    @cache
    def carefully() -> Run:
        if plan.may_wrap:
            return exactly(plan, lambda part: prepare(part, threads).run)
        return _in_one_pass(plan, strides, threads, careful=True)

    def run(x: Array) -> Array:
        out, signals = empty(), np.zeros(words, INT64)
        partials = np.empty(partial_bytes, np.uint8) if partial_bytes else signals
        launch(x, out, kept, reduced, signals, partials)
        if not signals.item(STATUS):
            return out
        if plan.must_fit and not plan.may_wrap:
            raise plan.overflow_error()
        del out
        return carefully()(x)

    alarm = np.zeros(1, INT64)

    def run_small(x: Array) -> Array:
        """Calls share one status until any of them sets it. It is never cleared."""
        if not alarm:
            launch(x, out := empty(), kept, reduced, alarm, alarm)
            if not alarm:
                return out
        return run(x)

    return run_small if work.tasks == 1 else run


def prepare(plan: ReducePlan, threads: int) -> Kernel:
    return Kernel("cpu.reduce", by_strides(lambda strides: _for_view(plan, strides, threads)))
