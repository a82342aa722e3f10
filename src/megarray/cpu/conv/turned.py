"""An NCHW layer on a kernel for NHWC, between transpositions."""

import math
from collections.abc import Callable
from dataclasses import replace

from megarray.arrays import Array
from megarray.cpu.contiguous import contiguous
from megarray.cpu.simd import current_target
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan
from megarray.prepacked import Prepacked, derived

MAX_COPIED_BYTES = 32 << 20
MOVE = 4  # transposing a register takes as long as so many multiply-adds


def channels_last(plan: ConvPlan) -> ConvPlan:
    """The same layer in NHWC."""
    batch, channels, height, width = plan.out_shape
    return replace(plan, format="NHWC", out_shape=(batch, height, width, channels))


def cost(plan: ConvPlan, own_cost: Callable[[ConvPlan], float]) -> float:
    """An algorithm's ``own_cost`` for one output pixel, with that of the transpositions."""
    read = plan.batch * plan.in_channels * plan.rows.size * plan.cols.size
    moved = read * plan.left.dtype.itemsize + math.prod(plan.out_shape) * plan.out_dtype.itemsize
    if moved > MAX_COPIED_BYTES:
        return math.inf
    moves = moved / current_target().vector_bytes / plan.out_pixels
    return own_cost(channels_last(plan)) + MOVE * moves


def _turned(x: Array) -> Array:
    return x.reshape(-1, *x.shape[-3:]).transpose(0, 2, 3, 1)


def prepare(
    algorithm: Callable[[ConvPlan, int], Kernel | None], plan: ConvPlan, threads: int
) -> Kernel | None:
    if (kernel := algorithm(channels_last(plan), threads)) is None:
        return None

    def run(images: Array, weight: Array, bias: Array, residual: Array) -> Array:
        if type(weight) is Prepacked:
            weight = derived(weight, "channels last", lambda x: Prepacked(_turned(x), None))
        else:
            weight = _turned(weight)
        bias = _turned(bias) if plan.epilogue.full_bias else bias
        residual = None if residual is None else _turned(residual)
        out = kernel.run(_turned(images), weight, bias, residual)
        return contiguous(out.transpose(0, 3, 1, 2))

    return kernel._replace(run=run)
