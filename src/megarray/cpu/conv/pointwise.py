"""1 x 1 layers, on the kernels of ``matmul`` that pack nothing."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial

import numpy as np

from megarray.arrays import Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv import implicit_gemm
from megarray.cpu.gemm import few_rows, gemv_axpy, gemv_dot, small_gemm, tiny_gemm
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
    return plan.is_pointwise and is_channels_last and plan.groups == 1


def _gains_by_packing(plan: ConvPlan) -> bool:
    """A lone pixel counts as two, since a prepacked layer is then no slower than a dot product."""
    return few_rows.gains_by_packing(plan, max(plan.out_pixels, 2), plan.out_channels)


def has_few_pixels(plan: ConvPlan) -> bool:
    """Whether reading the filters is all the work."""
    is_worth_it = not plan.is_exact or _gains_by_packing(plan)
    return plan.out_pixels <= FEW_PIXELS and is_worth_it


def _pixels_by_filters(plan: ConvPlan) -> MatmulPlan:
    product = _as_product(MatmulPlan, plan, plan.out_pixels, plan.out_channels)
    return replace(product, transpose_right=True)


def _as_dots(plan: ConvPlan, threads: int) -> Write:
    multiply = gemv_dot.prepare(_pixels_by_filters(plan), ONE_PAIR, threads)
    return partial(_pixels_times_filters, multiply)


def as_gemv(plan: ConvPlan, threads: int) -> Write:
    """Each pixel's dot product with each filter."""
    if not _gains_by_packing(plan):
        return _as_dots(plan, threads)
    blocked = partial(implicit_gemm.prepare, plan, threads)
    return few_rows.ByPacking(blocked, partial(_as_dots, plan, threads)).write


def supports_tiny(plan: ConvPlan) -> bool:
    return supports_gemv(plan) and tiny_gemm.supports(_pixels_by_filters(plan))


def prefers_tiny(plan: ConvPlan) -> bool:
    """Direct convolution shuffles less with one input or one output, or whole words of bytes."""
    has_words = plan.is_exact and plan.depth == tiny_gemm.MAX_DEPTH
    return plan.format == "NHWC" and min(plan.depth, plan.out_channels) > 1 and not has_words


def as_tiny(plan: ConvPlan, threads: int) -> Write:
    """Several pixels to a register, as for a colour matrix."""
    multiply = tiny_gemm.prepare(_pixels_by_filters(plan), ONE_PAIR, threads)
    return partial(_pixels_times_filters, multiply)


def _pixels_times_filters(
    multiply: Write, out: Array, qparams: QParams, images: Array, weight: Array, *addends: Array
) -> None:
    multiply(out, qparams, contiguous(images), derived(weight, "contiguous", contiguous), *addends)


def supports_planes(plan: ConvPlan) -> bool:
    is_a_product = plan.is_pointwise and not plan.is_exact
    return plan.format == "NCHW" and is_a_product and plan.depth <= small_gemm.MAX_DEPTH


def prefers_planes(plan: ConvPlan) -> bool:
    """Whether ``as_planes`` beats the product whose lanes are output channels."""
    lanes = current_target().lanes(plan.accumulator)
    pixels, depth = plan.rows.size * plan.cols.size, plan.depth
    outputs = plan.out_channels // plan.groups
    moves = 3 * current_tuning().costs.transpose * (depth + outputs)
    words = depth / implicit_gemm.arithmetic_for(plan).word
    usual = pixels * (round_up(outputs, lanes) * words + moves)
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
