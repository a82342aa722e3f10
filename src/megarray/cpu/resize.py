"""``resize``: the separable sampler."""

from megarray.arrays import FLOAT32
from megarray.cpu.sample.separable.driver import MAX_SIDE, Resizer
from megarray.plans.base import Kernel
from megarray.plans.resize import ResizePlan


def prepare(plan: ResizePlan, threads: int) -> Kernel | None:
    is_wide = plan.compute_dtype != FLOAT32 and not plan.copies
    if is_wide or max(plan.out_size) > MAX_SIDE or (plan.alpha and plan.channels not in (2, 4)):
        return None
    return Kernel("cpu.resize", Resizer(plan, threads).write)
