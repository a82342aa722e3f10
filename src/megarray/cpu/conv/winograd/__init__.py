"""float32 3 x 3 convolution at stride 1, as one product for each point of a Winograd tile.

The transforms would spread NaN and infinity over a tile, so a call that meets either is done
again as plain sums.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from megarray.arrays import FLOAT32, Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv import gemm
from megarray.cpu.conv.winograd.filters import ARITHMETIC, SIZE, filter_numbers, transformer
from megarray.cpu.conv.winograd.kernel import block_numbers, convolve, memory, tile_counts
from megarray.cpu.gemm.blocked import LARGEST_COPY, by_packing
from megarray.cpu.gemm.writing import writing_numbers
from megarray.cpu.runtime.launch import MAX_SCRATCH_BYTES
from megarray.cpu.targets import current_target
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan
from megarray.prepacked import Prepacked, derived
from megarray.sizes import ceil_div, round_up

MEMORY_BOUND_TILES = 12  # reading a filter takes as long as multiplying so many tiles by it
TRANSFORM_CHANNELS = 6  # transforming a point takes as long as multiplying it so many times


def _multiply_adds(plan: ConvPlan, tile: int) -> int:
    """The time that a call takes, in multiply-adds."""
    batch, down, across = tile_counts(plan, tile)
    inputs, outputs = plan.in_channels, plan.out_channels
    lanes = current_target().vector_bytes // SIZE
    transforms = TRANSFORM_CHANNELS * (round_up(inputs, lanes) + round_up(outputs, lanes))
    tiles = batch * down * across
    products = max(tiles, MEMORY_BOUND_TILES) * inputs * round_up(outputs, lanes)
    return (tile + 2) ** 2 * (products + tiles * transforms)


def best_tile(plan: ConvPlan) -> int | None:
    """The tile size that is fastest for ``plan``, if any applies and beats plain sums."""
    windows = {(sweep.kernel, sweep.stride, sweep.dilation) for sweep in (plan.rows, plan.cols)}
    dtypes = {plan.left.dtype, plan.right.dtype, plan.accumulator}
    if windows != {(3, 1, 1)} or dtypes != {FLOAT32} or plan.groups > 1:
        return None
    tile = min(2, 4, key=lambda tile: _multiply_adds(plan, tile))
    lanes = current_target().vector_bytes // SIZE
    plain = (
        max(plan.out_pixels, MEMORY_BOUND_TILES) * plan.depth * round_up(plan.out_channels, lanes)
    )
    return tile if _multiply_adds(plan, tile) < 0.85 * plain else None


def cost(plan: ConvPlan) -> float:
    """The time for one output pixel, in the units of ``gemm.cost``."""
    tile, lanes = best_tile(plan), current_target().vector_bytes // SIZE
    return 1.7 * _multiply_adds(plan, tile) / (lanes * plan.out_pixels) if tile else math.inf


def prepare(plan: ConvPlan, threads: int, tile: int) -> Kernel | None:
    """For a plan that has a ``best_tile``."""
    planar, out_pixels = plan.format == "NCHW", plan.rows.outputs * plan.cols.outputs
    n = filter_numbers(plan, tile)
    transformed = transformer(n, threads)
    n = n | block_numbers(plan, tile, n["pitch"], ceil_div(4 * threads - 3, n["panels"]))
    n |= writing_numbers(FLOAT32, plan.out_channels, out_pixels, planar) | memory(n)
    if n["scratch"] > MAX_SCRATCH_BYTES:
        return None
    blocks = ceil_div(n["tiles"], n["block_tiles"])
    n |= {"tasks": blocks * n["panels"], "threads": threads}
    n["nanoseconds"] = ARITHMETIC.nanoseconds(_multiply_adds(plan, tile))

    product = by_packing(plan, lambda ending: convolve(ending, planar), n)

    @cache
    def plain_sums() -> Callable[..., Array]:
        kernel = gemm.prepare(plan, threads)
        assert kernel is not None, "it needs less scratch than this"
        return kernel.run

    key = f"winograd {tile} {plan.format} {plan.flip}"
    packs_ahead = blocks > 1 and n["filter_bytes"] <= LARGEST_COPY

    def run(images: Array, weight: Array, bias: Array, residual: Array) -> Array:
        is_packed, not_finite = packs_ahead or type(weight) is Prepacked, np.zeros(1, np.uint8)
        filters = derived(weight, key, transformed) if is_packed else contiguous(weight)
        out = product(is_packed)(bias, residual, contiguous(images), filters, not_finite)
        return plain_sums()(images, weight, bias, residual) if not_finite[0] else out

    return Kernel(f"cpu.conv.winograd{tile}", run)
