"""``quantize`` and ``dequantize`` in one pass over an array of any strides."""

import math
from dataclasses import replace

import numpy as np

from megarray.arrays import FLOAT32, Array, Shape
from megarray.cpu.common.buffers import CACHE_LINE, aligned_empty
from megarray.cpu.common.strided import (
    ANY_STEP,
    Axis,
    Run,
    by_strides,
    dense_strides,
    merged,
    nest_table,
    share_out,
    step_of,
)
from megarray.cpu.common.transposed import in_source_order
from megarray.cpu.convert.kernel import BIAS, FRACTION_BITS, KINDS, convert_rows
from megarray.cpu.runtime.results import allocator
from megarray.plans.base import Kernel
from megarray.plans.convert import ConvertPlan
from megarray.plans.encoding import Encoding
from megarray.sizes import floor_power, round_up

SAFE_SCALE = 2.0**100  # up to here either way, a scale's inverse is as accurate as any float32
SPAN = 4096  # the elements of one turn
# Runs of one scale that are shorter than a key get a scale for each element, up to so many in all.
MAX_REPEATED = {32: 1 << 16, 128: 1 << 13}
SHORT_ROW = 256
NANOSECONDS_PER_ELEMENT, NANOSECONDS_PER_GATHERED = 0.06, 0.5


def _numbers(plan: ConvertPlan) -> tuple[Array, Shape]:
    """A row of numbers for each of ``KINDS``, and each axis's stride along the rows."""
    qtype, shape = plan.qtype, plan.out_shape
    inverse = 1 / np.clip(qtype.scale, 1 / SAFE_SCALE, SAFE_SCALE)
    offset = np.add(qtype.zero_point, BIAS + 0.5 + 2 * 2.0**-FRACTION_BITS)
    numbers = np.array([qtype.scale, qtype.zero_point, inverse, offset], FLOAT32).reshape(
        len(KINDS), -1
    )
    covered = [1] * len(shape)
    if qtype.axis is not None:
        axis = qtype.axis % len(shape)
        covered[axis], run = shape[axis], math.prod(shape[axis + 1 :])
        if any(run < short and shape[axis] * run <= most for short, most in MAX_REPEATED.items()):
            numbers, covered[axis:] = np.repeat(numbers, run, 1), shape[axis:]
    return numbers, tuple(s * (n > 1) for n, s in zip(covered, dense_strides(covered), strict=True))


def _rows(axes: list[Axis], numbers: Array) -> tuple[Axis, int, Array]:
    """Remove the innermost loop from ``axes``. Returns it, its span, and the numbers for it."""
    row = axes.pop(0)
    follows = axes and axes[0].source == row.size * row.source
    if not (follows and row.other and row.size == numbers.shape[1] < SHORT_ROW):
        return row, SPAN, numbers
    # Short rows are joined, and their numbers repeated to fill whole vectors.
    repeats = floor_power(SPAN // 2 // row.size)
    joined = Axis(row.size * axes.pop(0).size, row.source, 1)
    return joined, repeats * row.size, np.tile(numbers, repeats)


def _padded(numbers: Array) -> Array:
    """A copy whose rows start on cache lines, with room to load a vector from any place."""
    count, lanes = numbers.shape[1], CACHE_LINE // FLOAT32.itemsize
    padded = aligned_empty((len(numbers), round_up(count, lanes) + lanes), FLOAT32)
    padded[:, :count], padded[:, count:] = numbers, 1
    return padded


def _in_one_pass(plan: ConvertPlan, strides: Shape, threads: int) -> Run:
    shape, empty = plan.out_shape, allocator(plan.out_shape, plan.out_dtype)
    out, safe = Encoding.of(plan.out_type), np.abs(np.log2(plan.qtype.scale)) < np.log2(SAFE_SCALE)
    estimates = out.dtype.itemsize == 1 and bool(safe.all())
    numbers, channel_strides = _numbers(plan)
    axes = [*map(Axis, shape, strides, dense_strides(shape), channel_strides)]
    axes = merged(reversed(axes)) or [Axis(1, plan.dtype.itemsize, 1)]
    per_lane = bool(axes[0].other)
    row, span, numbers = _rows(axes, numbers)
    numbers = _padded(numbers)
    table = nest_table([(*row.pieces(span), span), *((*axis, 0) for axis in axes)])
    step = step_of(row.source, plan.dtype.itemsize)
    each = NANOSECONDS_PER_GATHERED if step == ANY_STEP else NANOSECONDS_PER_ELEMENT
    launch = convert_rows(
        plan.dtype, plan.real, out, step, per_lane, estimates, plan.must_fit
    ).bind(
        **share_out(table, math.prod(shape) * each),
        threads=threads,
        stride=row.source,
        extent=row.size,
        span=span,
    )

    def run(x: Array) -> Array:
        launch(x, result := empty(), table, numbers)
        return result

    def run_checked(x: Array) -> Array:
        launch(x, result := empty(), table, numbers, overflowed := np.zeros(1, bool))
        if overflowed:
            raise plan.overflow_error()
        return result

    return run_checked if plan.must_fit else run


def prepare(plan: ConvertPlan, threads: int) -> Kernel:
    shape, qtype = plan.out_shape, plan.qtype
    axis = None if qtype.axis is None else qtype.axis % len(shape)

    def for_box(order: Shape, shape: Shape, strides: Shape) -> Run:
        moved = qtype if axis is None else replace(qtype, axis=order.index(axis))
        return _in_one_pass(replace(plan, out_shape=shape, qtype=moved), strides, threads)

    def for_view(strides: Shape) -> Run:
        boxed = in_source_order(shape, strides, shape, plan.out_dtype, threads, for_box, axis)
        return boxed or _in_one_pass(plan, strides, threads)

    return Kernel("cpu.convert", by_strides(for_view))
