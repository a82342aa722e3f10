"""``reduce`` in one pass over an array of any strides."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from megarray.arrays import INT64, UINT64, Array, DType, Shape
from megarray.cpu import permute
from megarray.cpu.reduce.arithmetic import Arithmetic
from megarray.cpu.reduce.kernel import reduce_blocks, reduce_directly
from megarray.cpu.reduce.schedule import schedule
from megarray.cpu.reduce.totals import ARRIVALS, DOES_NOT_FIT, STATUS
from megarray.cpu.results import allocator
from megarray.cpu.strided import MAX_VIEWS
from megarray.formulas.reduction import Numbers, convert_digits
from megarray.plans.base import Kernel
from megarray.plans.convert import PermutePlan
from megarray.plans.reduce import ReducePlan

NANOSECONDS_PER_BYTE = 0.01
# Sums by digits and rearranged results take temporaries as large as the result.
MAX_DIGIT_SUMS = 1 << 20
REARRANGED_RESULTS = range(1 << 12, 1 << 23)

Run = Callable[[Array], Array]


def _any_view(plan: ReducePlan, threads: int) -> Run:
    @lru_cache(maxsize=MAX_VIEWS)
    def for_view(strides: Shape) -> Run:
        return _rearranged(plan, strides, threads) or _in_one_pass(plan, strides, threads)

    return lambda x: for_view(x.strides)(x)


def _in_one_pass(plan: ReducePlan, strides: Shape, threads: int, careful: bool = False) -> Run:
    how = Arithmetic.of(plan, careful)
    work = schedule(plan, strides, how)
    launch = (reduce_directly if work.direct else reduce_blocks)(how, work.loop, work.step).bind(
        tasks=work.tasks,
        nanoseconds=work.cost * NANOSECONDS_PER_BYTE,
        threads=threads,
        scratch=work.scratch,
        **work.parameters,
        **Numbers.of(plan)._asdict(),
    )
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

    return run


def _rearranged(plan: ReducePlan, strides: Shape, threads: int) -> Run | None:
    """For a transposed view with many results: make them in its order, then move them."""
    kept = [axis for axis, size in enumerate(plan.shape) if size > 1 and axis not in plan.axes]
    lying = sorted(kept, key=lambda axis: -abs(strides[axis]))
    if lying[-1:] == kept[-1:] or math.prod(plan.out_shape) not in REARRANGED_RESULTS:
        return None
    order = [*lying, *(axis for axis in range(len(strides)) if axis not in kept)]
    shape, moved = (tuple(numbers[axis] for axis in order) for numbers in (plan.shape, strides))
    split, axes = shape[: len(kept)], tuple(range(len(kept), len(order)))
    first = _in_one_pass(replace(plan, shape=shape, axes=axes, out_shape=split), moved, threads)
    back = PermutePlan(plan.out_shape, plan.out_dtype, split, tuple(map(lying.index, kept)))
    second = permute.mover(back, threads)
    return lambda x: second(first(x.transpose(order)))


def _by_digits(plan: ReducePlan, threads: int) -> Run:
    """A total that may pass 64 bits, from the sums of the elements' two halves."""

    def digit(wide: DType, place: int) -> Run:
        half, index = np.dtype(f"{wide.kind}4"), place if sys.byteorder == "little" else 1 - place
        summing = replace(plan, mode="sum", dtype=half, accumulator=wide, out_type=wide)
        total = _any_view(summing, threads)
        return lambda x: total(x[..., None].view(half)[..., index]).reshape(-1)

    high, low = digit(plan.dtype, 1), digit(UINT64, 0)

    @np.errstate(all="ignore")
    def run(x: Array) -> Array:
        return convert_digits(np, plan, high(x), low(x)).reshape(plan.out_shape)

    return run


def prepare(plan: ReducePlan, threads: int) -> Kernel | None:
    if plan.needs_wide_mean and math.prod(plan.out_shape) > MAX_DIGIT_SUMS:
        return None
    return Kernel("cpu.reduce", _any_view(plan, threads))
