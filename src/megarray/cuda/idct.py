"""``idct_channel_select``."""

import numpy as np

from megarray.arrays import INT32
from megarray.cuda.blocks import MAX_BLOCK, MAX_WHOLE_BLOCK, basis, block_launch, line_launch
from megarray.cuda.launch import OnePass, where_it_fits
from megarray.cuda.memory import Table
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.dct import InverseDctPlan


@where_it_fits
def prepare(plan: InverseDctPlan) -> Kernel | None:
    if plan.block > MAX_BLOCK:
        return None
    origins = Table(np.array(plan.origins, INT32))
    variant = plan.dtype, plan.compute_dtype, plan.out_dtype, plan.block
    if plan.block <= MAX_WHOLE_BLOCK:
        kernel = OnePass(block_launch(plan, instance("idct", *variant)), [origins])
    else:
        launch = line_launch(plan, instance("idct_line", *variant))
        kernel = OnePass(launch, [Table(basis(plan)), origins])
    return Kernel("cuda.idct", kernel.write)
