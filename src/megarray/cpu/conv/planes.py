"""A float 1 x 1 layer in NCHW, as its filters times each image's planes. Nothing is transposed."""

from dataclasses import fields

import numpy as np

from megarray.arrays import Array
from megarray.cpu.contiguous import contiguous
from megarray.cpu.gemm.pairing import Loop, Pairing
from megarray.cpu.matmul import rows, tiles
from megarray.cpu.matmul.unpacked import RowsAsChannels
from megarray.cpu.simd import current_target
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan, ProductPlan
from megarray.prepacked import derived
from megarray.sizes import round_up

FEW_OUTPUTS = 2  # these only wait for memory, which is quickest a few planes at a time
TRANSPOSING = 12  # moving an element to or from NHWC takes as long as so many multiply-adds


def is_preferred(plan: ConvPlan) -> bool:
    """Whether this applies, and beats the product whose lanes are output channels."""
    if plan.format != "NCHW" or plan.is_exact or plan.groups > 1 or not plan.is_pointwise:
        return False
    lanes = current_target().vector_bytes // plan.accumulator.itemsize
    pixels, depth, outputs = plan.rows.size * plan.cols.size, plan.depth, plan.out_channels
    usual = pixels * (round_up(outputs, lanes) * depth + TRANSPOSING * (depth + outputs))
    return depth <= tiles.MAX_DEPTH and round_up(pixels, lanes) * outputs * depth < usual


def prepare(plan: ConvPlan, threads: int) -> Kernel:
    """For a plan that ``is_preferred``."""
    shared = {field.name: getattr(plan, field.name) for field in fields(ProductPlan)}
    shared["left"], shared["right"] = plan.right._replace(dtype=plan.accumulator), plan.left
    swapped = RowsAsChannels(
        **shared,
        batch=(plan.batch,),
        left_batch=(1,),
        right_batch=(plan.batch,),
        m=plan.out_channels,
        n=plan.rows.size * plan.cols.size,
        transpose_left=False,
        transpose_right=False,
    )
    algorithm = tiles if swapped.m > FEW_OUTPUTS else rows
    multiply = algorithm.prepare(swapped, Pairing(Loop(plan.batch, 0, 1)), threads).run

    def widened(weight: Array) -> Array:
        return np.ascontiguousarray(weight, plan.accumulator)

    def run(images: Array, weight: Array, bias: Array, residual: Array) -> Array:
        filters = derived(weight, f"planes {plan.accumulator.char}", widened)
        return multiply(filters, contiguous(images), bias, residual)

    return Kernel("cpu.conv.planes", run)
