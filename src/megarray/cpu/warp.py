"""``warp_affine``: the sampler, with affine coordinates."""

from megarray.cpu.sample.affine import AffineCoordinates
from megarray.cpu.sample.driver import MAX_SIDE, Sampler
from megarray.plans.base import Kernel
from megarray.plans.warp import WarpPlan


def prepare(plan: WarpPlan, threads: int) -> Kernel | None:
    if plan.yuv or plan.antialias or plan.coordinates != "affine":
        return None
    if any(max(source.height, source.width) > MAX_SIDE for source in plan.sources):
        return None
    return Kernel("cpu.warp", Sampler(plan, AffineCoordinates, threads).write)
