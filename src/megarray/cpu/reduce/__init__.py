"""``reduce`` in one pass over an array of any strides."""

import sys
from dataclasses import replace
from functools import cache, partial

import numpy as np

from megarray.arrays import INT64, UINT64, Array, DType, Shape
from megarray.cpu.common.strided import Run, by_strides
from megarray.cpu.common.transposed import in_source_order
from megarray.cpu.reduce.arithmetic import Arithmetic
from megarray.cpu.reduce.kernel import reduce_blocks, reduce_directly
from megarray.cpu.reduce.schedule import Schedule, schedule
from megarray.cpu.reduce.totals import ARRIVALS, DOES_NOT_FIT, STATUS
from megarray.cpu.runtime import Launch
from megarray.cpu.runtime.results import allocator
from megarray.formulas.reduction import Numbers, convert_digits
from megarray.generic.reduce import behind
from megarray.generic.tiling import assemble
from megarray.plans.base import Kernel
from megarray.plans.reduce import ReducePlan

NANOSECONDS_PER_BYTE = 0.01
DIGIT_TEMPORARIES = 16  # about as many arrays as it takes to join the sums of digits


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
        **Numbers.of(plan)._asdict(),
    )


def _in_one_pass(plan: ReducePlan, strides: Shape, threads: int, careful: bool = False) -> Run:
    work, launch = _bound(plan, strides, threads, careful)
    empty, kept, reduced = allocator(plan.out_shape, plan.out_dtype), work.kept, work.reduced
    words, partial_bytes = ARRIVALS + work.shared_tiles, work.partial_bytes

    @cache
    def carefully() -> Run:
        if plan.needs_wide_mean:
            return _by_digits(plan, threads)
        return _in_one_pass(plan, strides, threads, careful=True)

    def run(x: Array) -> Array:
        out, signals = empty(), np.zeros(words, INT64)
        partials = np.empty(partial_bytes, np.uint8) if partial_bytes else signals
        launch(x, out, kept, reduced, signals, partials)
        if not (status := signals.item(STATUS)):
            return out
        if status == DOES_NOT_FIT:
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


def _by_digits(plan: ReducePlan, threads: int) -> Run:
    """A total that may pass 64 bits, from the sums of the elements' two halves."""

    @cache
    def summer(wide: DType, half: DType, shape: Shape) -> Run:
        summing = replace(plan, mode="sum", dtype=half, accumulator=wide, out_type=wide)
        return prepare(summing.of_part(shape), threads).run

    def digit_sums(x: Array, wide: DType, place: int) -> Array:
        half, index = np.dtype(f"{wide.kind}4"), place if sys.byteorder == "little" else 1 - place
        return summer(wide, half, x.shape)(x[..., None].view(half)[..., index]).reshape(-1)

    @np.errstate(all="ignore")
    def run(x: Array) -> Array:
        def compute(*tile: slice) -> Array:
            part = behind(plan, x, tile)
            high, low = digit_sums(part, plan.dtype, 1), digit_sums(part, UINT64, 0)
            return convert_digits(np, plan, high, low).reshape(plan.of_part(part.shape).out_shape)

        results = assemble(x, plan.kept_shape, plan.out_dtype, compute, DIGIT_TEMPORARIES)
        return results.reshape(plan.out_shape)

    return run


def prepare(plan: ReducePlan, threads: int) -> Kernel:
    return Kernel("cpu.reduce", by_strides(lambda strides: _for_view(plan, strides, threads)))
