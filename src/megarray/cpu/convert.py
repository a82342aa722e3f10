"""``quantize`` and ``dequantize`` in one pass over an array of any strides."""

import math
import operator
from dataclasses import replace

import numpy as np

from megarray.arrays import FLOAT32, Array, DType, Shape
from megarray.cpu.buffers import CACHE_LINE, aligned_empty
from megarray.cpu.results import allocator
from megarray.cpu.simd import Call, Lanes, Value, traced_quickly
from megarray.cpu.simd.opaque import opaque
from megarray.cpu.simd.shuffles import concatenate
from megarray.cpu.simd.squares import halved
from megarray.cpu.strided import (
    ANY_STEP,
    Axis,
    Run,
    Spaced,
    by_strides,
    dense_strides,
    merged,
    nest_table,
    share_out,
    step_of,
    walk_tasks,
)
from megarray.cpu.transposed import in_source_order
from megarray.formulas.rounding import clamp, decode, encode
from megarray.plans.base import Kernel
from megarray.plans.convert import ConvertPlan
from megarray.plans.encoding import Encoding
from megarray.sizes import floor_power, round_up

SOURCE, RESULT, NEST, NUMBERS = range(4)
KINDS = SCALE, ZERO_POINT, INVERSE, OFFSET = range(4)
BIAS, FRACTION_BITS = 768, 14  # every level plus BIAS is a float32 with so many bits to spare
SAFE_SCALE = 2.0**100  # up to here either way, a scale's inverse is as accurate as any float32
UNROLL = 4
SPAN = 4096  # the elements of one turn
SHORT_RUN, MAX_REPEATED = 128, 1 << 13  # short runs of one scale get a scale for each element
SHORT_ROW = 256
NANOSECONDS_PER_ELEMENT, NANOSECONDS_PER_GATHERED = 0.06, 0.5


def _estimated(
    xp: Lanes, x: Value, inverse: Value, offset: Value, out: Encoding
) -> tuple[Value, Value]:
    """8-bit levels without a division, and whether any is so near a tie that it may be wrong.

    ``offset`` turns the quotient into fixed point, with the level just above ``FRACTION_BITS``. Its
    error is at most 1.25 units of the last place, so 2 on each side of a tie are in doubt.
    """
    fixed = xp.fma(x, inverse, offset)
    bits, lanes = fixed.view(xp.int32), xp.lanes(FLOAT32)
    nearest = halved(bits & (1 << FRACTION_BITS) - 4, xp.minimum, lanes)
    doubtful = xp.isnan(halved(fixed, operator.add, lanes)) | (nearest == 0)
    # Out of range the bits are no longer fixed point, but still on the right side of the levels.
    levels = (bits >> FRACTION_BITS) - (int(np.float32(BIAS).view("i4")) >> FRACTION_BITS)
    # LLVM would move the subtraction past the clamp, and then miss the saturating instructions.
    levels = concatenate([opaque(levels[k : k + lanes]) for k in range(0, x.size, lanes)])
    return xp.astype(clamp(xp, levels, out.low, out.high), out.dtype), xp.any(doubtful)


@traced_quickly
def convert_rows(
    xp: Lanes,
    call: Call,
    dtype: DType,
    real: DType,
    out: Encoding,
    step: int,
    per_lane: bool,
    estimates: bool,
) -> None:
    source = Spaced(call.array(SOURCE, dtype), call.integer("stride"), step)
    result = call.array(RESULT, out.dtype)
    tables = [call.array(NUMBERS, FLOAT32) + k * call.extent(NUMBERS, 1) for k in KINDS]
    extent, span = call.integers("extent span")
    lanes, wide = xp.lanes(FLOAT32), UNROLL * xp.lanes(FLOAT32)
    with walk_tasks(xp, call, NEST, 4) as (offset, out_offset, channel, position):
        row, length = source.skip(offset), xp.minimum(extent - position, span)
        shared = [table.load(channel) for table in tables]

        def number(kind: int, at: Value, lanes: int) -> Value:
            return tables[kind].load(channel + at, lanes) if per_lane else shared[kind]

        def convert(at: Value, lanes: int, count: Value | None = None) -> None:
            x = row.load(at, lanes, count)
            scale, zero = (xp.astype(number(k, at, lanes), real) for k in (SCALE, ZERO_POINT))
            if out.scaled:
                x = encode(xp, xp.astype(x, real), out, scale, zero)
            else:
                x = decode(xp, x, scale, zero)
            result.store(out_offset + at, x, count=count)

        def estimate(at: Value) -> None:
            row.prefetch(at, wide)  # a surprising branch would otherwise stall the reading
            x = xp.astype(row.load(at, wide), FLOAT32)
            levels, in_doubt = _estimated(
                xp, x, number(INVERSE, at, wide), number(OFFSET, at, wide), out
            )
            result.store(out_offset + at, levels)
            with xp.when(in_doubt, likely=False), xp.loop(at, at + wide, lanes) as again:
                convert(again, lanes)

        with xp.loop(0, length & -wide, wide) as at:
            if estimates:
                estimate(at)
            else:
                convert(at, wide)
        with xp.branch(length >= lanes) as (long, short):
            with long, xp.loop(length & -wide, length, lanes) as at:
                convert(xp.minimum(at, length - lanes), lanes)  # the last overlaps the one before
            with short:
                convert(xp.index(0), lanes, length)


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
        if run < SHORT_RUN and shape[axis] * run <= MAX_REPEATED:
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
    launch = convert_rows(plan.dtype, plan.real, out, step, per_lane, estimates).bind(
        **share_out(table, math.prod(shape) * each),
        threads=threads,
        stride=row.source,
        extent=row.size,
        span=span,
    )

    def run(x: Array) -> Array:
        launch(x, result := empty(), table, numbers)
        return result

    return run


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
