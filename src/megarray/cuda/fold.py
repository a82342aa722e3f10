"""``col2im``."""

import math

from megarray.arrays import UINT64, Array
from megarray.cuda.arguments import divisor, guard, narrow, struct
from megarray.cuda.launch import Launch, where_it_fits
from megarray.cuda.memory import Flag, dense, empty
from megarray.cuda.sources import instance
from megarray.generic.fold import prepare as exactly
from megarray.plans.base import Kernel
from megarray.plans.encoding import real_dtype
from megarray.plans.windows import FoldPlan, Sweep


def _axis(sweep: Sweep) -> Array:
    narrow(sweep.size + sweep.padding)
    return struct(
        size=divisor(sweep.size),
        stride=divisor(sweep.stride),
        dilation=divisor(sweep.dilation),
        kernel=sweep.kernel,
        padding=sweep.padding,
        span=sweep.span,
        outputs=sweep.outputs,
    )


@where_it_fits
def prepare(plan: FoldPlan) -> Kernel:
    total = real_dtype(plan.dtype) if plan.dtype.kind == "f" else UINT64  # which may wrap
    may_wrap, threads = plan.may_wrap, math.prod(plan.out_shape)
    name = instance("col2im", plan.dtype, total, plan.out_dtype, may_wrap)
    limits = guard(plan.dtype, plan.safe_magnitude if may_wrap else 0)
    launch = Launch("fold.cu", name, threads, _axis(plan.rows), _axis(plan.cols), limits, threads)

    def run(columns: Array) -> Array:
        out, unsafe = empty(plan.out_shape, plan.out_dtype), Flag(may_wrap)
        launch(dense(columns), out, unsafe.array)
        return exactly(plan)(columns) if unsafe.is_set() else out

    return Kernel("cuda.fold", run)
