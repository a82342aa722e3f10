"""Float 1 x 1 layers, on the kernels of ``matmul`` that pack nothing."""

from dataclasses import fields, replace

import numpy as np

from megarray.arrays import Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.gemm.pairing import ONE_PAIR, BatchLoop, Pairing
from megarray.cpu.matmul import dots, rows, tiles
from megarray.cpu.matmul.unpacked import RowsAsChannels
from megarray.cpu.targets import current_target
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan, MatmulPlan, ProductPlan
from megarray.prepacked import derived
from megarray.sizes import round_up

FEW_PIXELS = 4
FEW_OUTPUTS = 2  # these only wait for memory, which is quickest a few planes at a time
TRANSPOSING = 12  # moving an element to or from NHWC takes as long as so many multiply-adds


def _is_a_product(plan: ConvPlan) -> bool:
    return plan.is_pointwise and not plan.is_exact


def _as_product(kind: type[MatmulPlan], plan: ConvPlan, m: int, n: int) -> MatmulPlan:
    """One product of plain matrices, with the layer's types and epilogue."""
    shared = {field.name: getattr(plan, field.name) for field in fields(ProductPlan)}
    return kind(
        **shared,
        batch=(),
        left_batch=(),
        right_batch=(),
        m=m,
        n=n,
        transpose_left=False,
        transpose_right=False,
    )


def has_few_pixels(plan: ConvPlan) -> bool:
    """Whether ``as_vectors`` applies, and reading the filters is all the work."""
    is_channels_last = plan.format == "NHWC" or plan.out_pixels == plan.batch
    is_few = plan.groups == 1 and plan.out_pixels <= FEW_PIXELS
    return _is_a_product(plan) and is_channels_last and is_few


def as_vectors(plan: ConvPlan, threads: int) -> Kernel:
    """Each pixel's dot product with each filter."""
    product = _as_product(MatmulPlan, plan, plan.out_pixels, plan.out_channels)
    multiply = dots.prepare(replace(product, transpose_right=True), ONE_PAIR, threads).run

    def run(images: Array, weight: Array, bias: Array, residual: Array) -> Array:
        return multiply(
            contiguous(images), derived(weight, "contiguous", contiguous), bias, residual
        )

    return Kernel("cpu.conv.vectors", run)


def suits_planes(plan: ConvPlan) -> bool:
    """Whether ``as_planes`` applies, and beats the product whose lanes are output channels."""
    if plan.format != "NCHW" or not _is_a_product(plan) or plan.in_channels == plan.groups > 1:
        return False
    lanes = current_target().vector_bytes // plan.accumulator.itemsize
    pixels, depth = plan.rows.size * plan.cols.size, plan.depth
    outputs = plan.out_channels // plan.groups
    usual = pixels * (round_up(outputs, lanes) * depth + TRANSPOSING * (depth + outputs))
    return depth <= tiles.MAX_DEPTH and round_up(pixels, lanes) * outputs * depth < usual


def as_planes(plan: ConvPlan, threads: int) -> Kernel:
    """The filters times each image's planes, so that NCHW needs no transposing."""
    batch, groups = plan.batch, plan.groups
    product = replace(
        _as_product(RowsAsChannels, plan, plan.out_channels // groups, plan.out_pixels // batch),
        left=plan.right._replace(dtype=plan.accumulator),
        right=plan.left,
        batch=(batch, groups),
        left_batch=(1, groups),
        right_batch=(batch, groups),
    )
    pairing = Pairing(inner=BatchLoop(groups, 1, 1), outer=BatchLoop(batch, 0, groups))
    multiply = (tiles if product.m > FEW_OUTPUTS else rows).prepare(product, pairing, threads).run

    def widened(weight: Array) -> Array:
        return np.ascontiguousarray(weight, plan.accumulator)

    def run(images: Array, weight: Array, bias: Array, residual: Array) -> Array:
        filters = derived(weight, f"planes {plan.accumulator.char}", widened)
        return multiply(filters, contiguous(images), bias, residual)

    return Kernel("cpu.conv.planes", run)
