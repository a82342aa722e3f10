"""What ``resize`` and the warps tell their kernels about filters and chroma."""

import numpy as np

from megarray.arrays import Array
from megarray.cuda.arguments import struct
from megarray.formulas.resampling import RADII
from megarray.formulas.yuv import chroma_map
from megarray.plans.resampling import YUV, ResamplingPlan

MAX_FLOAT32_TAPS = 64  # Longer sums are made in float64, so that their round-off does not grow.


def most_step(plan: ResamplingPlan, taps: int = MAX_FLOAT32_TAPS) -> float:
    """How many times the plan's filter can be widened before it has more than ``taps``."""
    return taps / (2 * RADII.get(plan.interpolation, 0.5))


def chroma_maps(plan: ResamplingPlan) -> dict[str, Array]:
    """The ``ChromaMap`` of each axis, as fields of a struct."""
    maps = [chroma_map(plan.yuv, axis) if plan.yuv else (1, 0) for axis in range(2)]
    down, across = (struct(scale=np.float32(a), shift=np.float32(b)) for a, b in maps)
    return {"chroma_y": down, "chroma_x": across}


def coding(yuv: YUV) -> tuple[str, bool]:
    """The template arguments of ``to_rgb``."""
    return f"Standard::{yuv.standard}", yuv.full_range
