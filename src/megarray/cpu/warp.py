"""The warps: the sampler, with the source of each one's coordinates."""

from dataclasses import replace

from megarray.arrays import FLOAT32, Array
from megarray.cpu.sample import maps
from megarray.cpu.sample.affine import AffineCoordinates
from megarray.cpu.sample.antialiased.driver import AntialiasedSampler
from megarray.cpu.sample.coordinates import Coordinates
from megarray.cpu.sample.driver import MAX_SIDE, Sampler
from megarray.cpu.sample.perspective import PerspectiveCoordinates
from megarray.cpu.sample.yuv import YUVSampler
from megarray.cpu.targets import current_target
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.warp import PerspectivePlan, RemapPlan, SplitRemapPlan, WarpPlan


def _source(plan: WarpPlan) -> type[Coordinates]:
    if isinstance(plan, SplitRemapPlan):
        is_single = plan.map_dtype == FLOAT32
        return maps.SplitMapCoordinates if is_single else maps.DoubleSplitMapCoordinates
    if isinstance(plan, RemapPlan):
        return maps.MapCoordinates if plan.map_dtype == FLOAT32 else maps.DoubleMapCoordinates
    return PerspectiveCoordinates if isinstance(plan, PerspectivePlan) else AffineCoordinates


def prepare(plan: WarpPlan, threads: int) -> Kernel | None:
    if plan.antialias and (plan.yuv or plan.compute_dtype != FLOAT32):
        return None
    if any(max(source.height, source.width) > MAX_SIDE for source in plan.sources):
        return None
    if plan.antialias:
        return Kernel("cpu.warp", AntialiasedSampler(plan, threads).write)
    coordinates, (height, width) = _source(plan), plan.out_size
    if isinstance(plan, RemapPlan) and width < current_target().lanes(FLOAT32):
        plan = replace(plan, out_size=(1, height * width))  # Its rows may as well be one.
    if not plan.yuv and len(plan.sources) == coordinates.operands == 1:
        return Kernel("cpu.warp", Sampler(plan, coordinates, threads).write_one)
    write = (YUVSampler if plan.yuv else Sampler)(plan, coordinates, threads).write

    def write_split(
        out: Array, qparams: QParams, map_x: Array, indices: Array, map_y: Array, *images: Array
    ) -> None:
        write(out, qparams, map_x, indices, *images, more=coordinates.prepare(map_y)[:1])

    return Kernel("cpu.warp", write_split if coordinates.operands == 2 else write)
