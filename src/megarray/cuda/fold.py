"""``col2im``."""

import math
from functools import partial

from megarray import generic
from megarray.arrays import UINT64, Array, is_float
from megarray.cuda.arguments import divisor, guard, narrow, struct
from megarray.cuda.launch import BLOCK_THREADS, Launch, where_it_fits
from megarray.cuda.memory import Flag, dense
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.encoding import compute_dtype_of
from megarray.plans.qparams import QParams
from megarray.plans.windows import FoldPlan, WindowAxis
from megarray.sizes import ceil_div

MOST_PHASES = 16


def fold_axis(window: WindowAxis) -> Array:
    narrow(window.size + window.before)
    return struct(
        size=divisor(window.size),
        stride=divisor(window.stride),
        dilation=divisor(window.dilation),
        kernel=window.kernel,
        before=window.before,
        span=window.span,
        outputs=window.outputs,
        by_taps=int(window.kernel < min(window.outputs, window.span // window.stride)),
    )


def spread(pixels: int, stride: int) -> tuple[bool, int, Array]:
    """Whether a thread takes several phases of ``stride``, how many threads, and a ``Spread``."""
    phases = min(stride, MOST_PHASES) if stride > 2 else 1
    narrow(pixels + phases * BLOCK_THREADS)
    return phases > 1, ceil_div(pixels, phases), struct(phases=divisor(phases), pixels=pixels)


def _write(plan: FoldPlan, launch: Launch, out: Array, qparams: QParams, columns: Array) -> None:
    unsafe = Flag(plan.may_wrap)
    launch(dense(columns), out, unsafe.array)
    if unsafe.is_set():
        generic.prepare(plan).write(out, qparams, columns)


@where_it_fits
def prepare(plan: FoldPlan) -> Kernel:
    total = compute_dtype_of(plan.dtype) if is_float(plan.dtype) else UINT64
    may_wrap, axes = plan.may_wrap, map(fold_axis, (plan.rows, plan.cols))
    phased, threads, pixels = spread(math.prod(plan.out_shape), plan.cols.stride)
    name = instance("col2im", plan.dtype, total, plan.out_dtype, may_wrap, phased)
    limits = guard(plan.dtype, plan.safe_magnitude if may_wrap else 0)
    launch = Launch("fold.cu", name, threads, *axes, limits, pixels)
    return Kernel("cuda.fold", partial(_write, plan, launch))
