"""``idct_channel_select``."""

import numpy as np

from megarray.arrays import INT32
from megarray.cuda.dct import MAX_BLOCK, block_launch
from megarray.cuda.launch import one_pass, where_it_fits
from megarray.cuda.memory import Table
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.dct import InverseDctPlan


@where_it_fits
def prepare(plan: InverseDctPlan) -> Kernel | None:
    if plan.block > MAX_BLOCK:
        return None
    name = instance("idct", plan.dtype, plan.real, plan.out_dtype, plan.block)
    origins = Table(np.array(plan.origins, INT32))
    return Kernel("cuda.idct", one_pass(plan, block_launch(plan, name), origins))
