"""``resize``: the separable sampler, or the warps' for whole images that are only interpolated."""

from dataclasses import fields
from functools import lru_cache

import numpy as np

from megarray.arrays import FLOAT32, Array
from megarray.cpu.sample.separable.driver import MAX_SIDE, Resizer
from megarray.locks import setup_property
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.resampling import ResamplingPlan
from megarray.plans.resize import ResizePlan
from megarray.plans.warp import WarpPlan

MAX_WARPED_SIDE = 2**24  # The warps' fast kernels take coordinates up to four times this.
MAX_SIZES = 16


class Interpolator:
    """A linear resize without antialiasing.

    The warps' sampler reads only the columns under its taps and transposes nothing, which is twice
    as fast. It has no rule for outputs beyond an image, so boxes are left to the separable one.
    """

    def __init__(self, plan: ResizePlan, threads: int) -> None:
        # Most resizes need none of the warps' modules, which take long to import.
        from megarray.cpu.sample import affine, driver, pixels

        self._plan, self._threads, self._size_of = plan, threads, pixels.size_of
        common = {field.name: getattr(plan, field.name) for field in fields(ResamplingPlan)}
        warp = WarpPlan(
            **common,
            sources=(),
            shared_matrix=plan.sources == 1,
            border="replicate",
            antialias=False,
        )
        self._warp = driver.Sampler(warp, affine.AffineCoordinates, threads).write
        self._matrices = lru_cache(MAX_SIZES)(self._stretches)

    @setup_property
    def _resizer(self) -> Resizer:
        return Resizer(self._plan, self._threads)

    def _stretches(self, *sizes: tuple[int, int]) -> Array | None:
        """A matrix for an image of each size, unless one is too large."""
        if max(map(max, sizes)) > MAX_WARPED_SIDE:
            return None
        height, width = self._plan.out_size
        steps = ((w / width, h / height) for h, w in sizes)
        return np.array([(x, 0, x / 2 - 0.5, 0, y, y / 2 - 0.5) for x, y in steps])

    def write(
        self, out: Array, qparams: QParams, boxes: Array, indices: Array, *images: Array
    ) -> None:
        sizes = [self._size_of(self._plan, image) for image in images]
        if boxes is not None or (matrices := self._matrices(*sizes)) is None:
            return self._resizer.write(out, qparams, boxes, indices, *images)
        is_each = indices is not None and len(images) > 1
        self._warp(out, qparams, matrices[indices] if is_each else matrices, indices, *images)


def prepare(plan: ResizePlan, threads: int) -> Kernel | None:
    is_wide = plan.compute_dtype != FLOAT32 and not plan.copies
    if is_wide or max(plan.out_size) > MAX_SIDE or (plan.alpha and plan.channels not in (2, 4)):
        return None
    is_warp = plan.interpolation == "linear" and not plan.antialias
    is_warp &= not (plan.yuv or plan.alpha or plan.letterbox)
    return Kernel("cpu.resize", (Interpolator if is_warp else Resizer)(plan, threads).write)
