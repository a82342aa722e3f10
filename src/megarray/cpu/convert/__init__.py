"""``quantize`` and ``dequantize`` in one pass over an array of any strides."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from megarray.arrays import FLOAT32, Array, Shape
from megarray.cpu.common import ties
from megarray.cpu.common.buffers import CACHE_LINE, aligned_empty
from megarray.cpu.common.strided import ANY_STEP, nest_table, nest_work, step_of
from megarray.cpu.common.transposed import AnyView
from megarray.cpu.convert.kernel import ConvertParams, ConvertVariant, convert_rows
from megarray.cpu.runtime import Launch
from megarray.cpu.runtime.retry import Step
from megarray.plans.base import Kernel
from megarray.plans.convert import ConvertPlan
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams
from megarray.sizes import floor_power, round_up
from megarray.strides import Axis, broadcast_strides, dense_strides, merged

SAFE_SCALE = 2.0**100  # Up to here either way, a scale's inverse is as accurate as any float32.
SPAN, SHORT_ROW, LINE = 4096, 256, CACHE_LINE // FLOAT32.itemsize  # These sizes count elements.
# Runs of one scale that are shorter than a key get a scale for each element, up to so many in all.
MAX_REPEATED = {32: 1 << 16, 128: 1 << 13}
NANOSECONDS_PER_ELEMENT, NANOSECONDS_PER_GATHERED = 0.06, 0.5


def scale_table(plan: ConvertPlan, channels: Array, qparams: QParams) -> Array:
    """The kernel's ``SCALE_ROWS``, with a column for each channel or for each of ``channels``."""
    scale, zero = plan.levels(qparams)
    if plan.scheme.axis is not None:
        scale, zero = np.array(np.broadcast_arrays(scale, zero), np.float64)
    safe = (scale > 1 / SAFE_SCALE) & (scale < SAFE_SCALE)  # Otherwise every estimate is a tie.
    table = np.array([scale, zero, safe / scale, ties.offset(zero, safe)], FLOAT32)
    if channels is None:
        return table
    return table.take(channels, 1, aligned_empty((len(table), len(channels)), FLOAT32), "clip")


def _run(
    launch: Launch,
    nest: Array,
    table: Callable[[QParams], Array],
    out: Array,
    qparams: QParams,
    x: Array,
) -> int:
    return launch.run(nest, qparams.derived(table), out, x)


def _for_box(plan: ConvertPlan, threads: int, order: Shape, shape: Shape, strides: Shape) -> Step:
    covered, channels, span = [1] * len(shape), None, SPAN
    if plan.scheme.axis is not None:
        axis = order.index(plan.scheme.axis % len(shape))
        covered[axis], run = shape[axis], math.prod(shape[axis + 1 :])
        if any(run < short and shape[axis] * run <= most for short, most in MAX_REPEATED.items()):
            covered[axis:] = shape[axis:]
    axes = [*map(Axis, shape, strides, dense_strides(shape), broadcast_strides(covered))]
    row, *axes = merged(reversed(axes)) or [Axis(1, plan.dtype.itemsize, 1)]
    if row.other:
        period = columns = math.prod(covered)
        if axes and axes[0].source == row.size * row.source and row.size == period < SHORT_ROW:
            # Short rows are joined, and their scales repeated to fill whole vectors.
            row = Axis(row.size * axes.pop(0).size, row.source, 1)
            span = columns = period * floor_power(SPAN // 2 // period)
        # A vector may be loaded from any column.
        channels = np.arange(round_up(columns, LINE) + LINE) % period * shape[axis] // period
    nest = nest_table([(*row.pieces(span), span), *((*axis, 0) for axis in axes)])
    step, out = step_of(row.source, plan.dtype.itemsize), Encoding.of(plan.out_type)
    each = NANOSECONDS_PER_GATHERED if step == ANY_STEP else NANOSECONDS_PER_ELEMENT
    program = convert_rows(
        ConvertVariant(plan.dtype, plan.compute_dtype, out, step, channels is not None)
    )
    work = nest_work(nest, math.prod(shape) * each)
    launch = program.bind(ConvertParams(row.size, row.source, span), work, threads)
    return partial(_run, launch, nest, partial(scale_table, plan, channels))


def prepare(plan: ConvertPlan, threads: int) -> Kernel:
    return Kernel("cpu.convert", AnyView(plan, threads, partial(_for_box, plan, threads)).write)
