"""``add``."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from megarray.arrays import Array
from megarray.cuda.arguments import VECTOR_BYTES, by_value, narrow, struct
from megarray.cuda.launch import Launch, where_it_fits
from megarray.cuda.memory import dense
from megarray.cuda.products.epilogue import epilogue_name, epilogue_value
from megarray.cuda.sources import instance
from megarray.plans.add import AddPlan
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.runtimes import ARITHMETIC
from megarray.sizes import ceil_div


def _factors(plan: AddPlan, qparams: QParams) -> Array:
    number = ARITHMETIC[str(plan.runtime)].type
    return by_value(struct(**{k: number(v) for k, v in plan.factors(qparams)._asdict().items()}))


def _epilogue(plan: AddPlan, qparams: QParams) -> Array:
    return epilogue_value(plan.epilogue, qparams)[1]


def _write(
    launch: Launch,
    numbers: Callable[[QParams], Array],
    out: Array,
    qparams: QParams,
    a: Array,
    b: Array,
) -> None:
    launch(dense(a), dense(b), out, qparams.derived(numbers))


@where_it_fits
def prepare(plan: AddPlan) -> Kernel:
    if plan.runtime:
        policy, numbers = instance("RuntimeSum", plan.out_dtype, ARITHMETIC[plan.runtime]), _factors
    else:
        policy, numbers = instance("RealSum", epilogue_name(plan.epilogue)), _epilogue
    size, dtypes = math.prod(plan.out_shape), (plan.dtype, np.dtype(plan.epilogue.residual))
    length = VECTOR_BYTES // max(dtype.itemsize for dtype in (*dtypes, plan.out_dtype))
    name, threads = instance("add", *dtypes, length, policy), narrow(ceil_div(size, length))
    launch = Launch("add.cu", name, threads, np.int64(size))
    return Kernel("cuda.add", partial(_write, launch, partial(numbers, plan)))
