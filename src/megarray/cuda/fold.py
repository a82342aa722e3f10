"""``col2im``."""

import math
from functools import partial

from megarray import generic
from megarray.arrays import UINT64, Array, is_float
from megarray.cuda.arguments import divisor, guard, narrow, struct
from megarray.cuda.launch import Launch, where_it_fits
from megarray.cuda.memory import Flag, dense
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.encoding import compute_dtype_of
from megarray.plans.qparams import QParams
from megarray.plans.windows import FoldPlan, WindowAxis


def _axis(window: WindowAxis) -> Array:
    narrow(window.size + window.before)
    return struct(
        size=divisor(window.size),
        stride=divisor(window.stride),
        dilation=divisor(window.dilation),
        kernel=window.kernel,
        before=window.before,
        span=window.span,
        outputs=window.outputs,
    )


def _write(plan: FoldPlan, launch: Launch, out: Array, qparams: QParams, columns: Array) -> None:
    unsafe = Flag(plan.may_wrap)
    launch(dense(columns), out, unsafe.array)
    if unsafe.is_set():
        generic.prepare(plan).write(out, qparams, columns)


@where_it_fits
def prepare(plan: FoldPlan) -> Kernel:
    total = compute_dtype_of(plan.dtype) if is_float(plan.dtype) else UINT64
    may_wrap, threads = plan.may_wrap, math.prod(plan.out_shape)
    name = instance("col2im", plan.dtype, total, plan.out_dtype, may_wrap)
    limits = guard(plan.dtype, plan.safe_magnitude if may_wrap else 0)
    launch = Launch("fold.cu", name, threads, _axis(plan.rows), _axis(plan.cols), limits, threads)
    return Kernel("cuda.fold", partial(_write, plan, launch))
