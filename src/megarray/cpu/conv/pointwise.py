"""Float 1 x 1 layers, on the kernels of ``matmul`` that pack nothing."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial

import numpy as np

from megarray.arrays import Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.gemm import gemv_axpy, gemv_dot, small_gemm
from megarray.cpu.gemm.pairing import ONE_PAIR, BatchLoop, Pairing
from megarray.cpu.gemm.unpacked import RowsAsChannels
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan, MatmulPlan, ProductPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import derived
from megarray.sizes import round_up

FEW_PIXELS = 4
FEW_OUTPUTS = 2  # So few only wait for memory, which is quickest a few planes at a time.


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


def supports_gemv(plan: ConvPlan) -> bool:
    is_channels_last = plan.format == "NHWC" or plan.out_pixels == plan.batch
    return _is_a_product(plan) and is_channels_last and plan.groups == 1


def has_few_pixels(plan: ConvPlan) -> bool:
    """Whether reading the filters is all the work."""
    return plan.out_pixels <= FEW_PIXELS


def as_gemv(plan: ConvPlan, threads: int) -> Write:
    """Each pixel's dot product with each filter."""
    product = _as_product(MatmulPlan, plan, plan.out_pixels, plan.out_channels)
    multiply = gemv_dot.prepare(replace(product, transpose_right=True), ONE_PAIR, threads)
    return partial(_pixels_times_filters, multiply)


def _pixels_times_filters(
    multiply: Write, out: Array, qparams: QParams, images: Array, weight: Array, *addends: Array
) -> None:
    multiply(out, qparams, contiguous(images), derived(weight, "contiguous", contiguous), *addends)


def supports_planes(plan: ConvPlan) -> bool:
    return plan.format == "NCHW" and _is_a_product(plan) and plan.depth <= small_gemm.MAX_DEPTH


def prefers_planes(plan: ConvPlan) -> bool:
    """Whether ``as_planes`` beats the product whose lanes are output channels."""
    lanes = current_target().lanes(plan.accumulator)
    pixels, depth = plan.rows.size * plan.cols.size, plan.depth
    outputs = plan.out_channels // plan.groups
    moves = 3 * current_tuning().costs.transpose * (depth + outputs)
    usual = pixels * (round_up(outputs, lanes) * depth + moves)
    is_depthwise = plan.in_channels == plan.groups > 1
    return not is_depthwise and round_up(pixels, lanes) * outputs * depth < usual


def as_planes(plan: ConvPlan, threads: int) -> Write:
    """The filters times each image's planes, so that NCHW needs no transposing."""
    batch, groups, dtype = plan.batch, plan.groups, plan.accumulator
    product = replace(
        _as_product(RowsAsChannels, plan, plan.out_channels // groups, plan.out_pixels // batch),
        left=plan.right._replace(dtype=dtype),
        right=plan.left,
        batch=(batch, groups),
        left_batch=(1, groups),
        right_batch=(batch, groups),
    )
    pairing = Pairing(inner=BatchLoop(groups, 1, 1), outer=BatchLoop(batch, 0, groups))
    prepare = small_gemm.prepare if product.m > FEW_OUTPUTS else gemv_axpy.prepare
    widen = partial(np.ascontiguousarray, dtype=dtype)
    multiply = prepare(product, pairing, threads)
    return partial(_filters_times_planes, multiply, f"planes {dtype.char}", widen)


def _filters_times_planes(
    multiply: Write,
    key: str,
    widen: Callable[[Array], Array],
    out: Array,
    qparams: QParams,
    images: Array,
    weight: Array,
    *addends: Array,
) -> None:
    multiply(out, qparams, derived(weight, key, widen), contiguous(images), *addends)
