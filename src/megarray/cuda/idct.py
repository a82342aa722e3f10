"""``idct_channel_select``."""

import numpy as np

from megarray.arrays import INT32
from megarray.cuda.blocks import MAX_BLOCK, line_launch
from megarray.cuda.launch import OnePass, where_it_fits
from megarray.cuda.memory import Table
from megarray.plans.base import Kernel
from megarray.plans.dct import InverseDctPlan


@where_it_fits
def prepare(plan: InverseDctPlan) -> Kernel | None:
    if plan.block > MAX_BLOCK:
        return None
    masked = plan.selection is not None
    variant = plan.dtype, plan.compute_dtype, plan.out_dtype, plan.block, masked
    origins = Table(np.array(plan.origins, INT32)) if masked else None
    return Kernel("cuda.idct", OnePass(line_launch(plan, "idct_lines", *variant), [origins]).write)
