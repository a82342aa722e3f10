"""``col2im``."""

import math

from megarray.arrays import UINT64, Array
from megarray.cuda.arguments import divisor, narrow, struct
from megarray.cuda.launch import Launch, one_pass, where_it_fits
from megarray.cuda.sources import instance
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
    name, threads = instance("col2im", plan.dtype, total, plan.out_dtype), math.prod(plan.out_shape)
    launch = Launch("fold.cu", name, threads, _axis(plan.rows), _axis(plan.cols), threads)
    return Kernel("cuda.fold", one_pass(plan, launch))
