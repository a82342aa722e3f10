"""The products of each input pixel with each tap, a tile at a time.

They are the sums of a pointwise convolution whose outputs "n" are the taps of all output channels.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from megarray.arrays import FLOAT32, INT32, INT64, Array, DType
from megarray.cuda.arguments import Policy, narrow, struct
from megarray.cuda.conv.patches import Chunk, Unfolder, float_patches, int8_patches
from megarray.cuda.conv_transpose.tiles import Tile, fold_launch, tiles, weight_steps
from megarray.cuda.launch import Launch
from megarray.cuda.memory import dense, empty
from megarray.cuda.products.blas import Gemm
from megarray.cuda.products.epilogue import EpiloguePolicy
from megarray.cuda.products.layouts import Layout
from megarray.cuda.products.packing import (
    INT8,
    Form,
    Matrices,
    dense_form,
    int8_form,
    signed_offset,
)
from megarray.cuda.products.sums import CHUNK_BYTES, float_operand_type, int8_matrices, suits_int8
from megarray.cuda.sources import instance
from megarray.plans.adjoints import ConvTransposePlan, as_slice
from megarray.plans.base import Kernel
from megarray.plans.products import MAX_FLOAT_TERMS, ConvPlan
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis


class Sums(NamedTuple):
    """How a tile's products are made, and where they then are."""

    unfold: Unfolder
    gemm: Gemm
    size: int
    layout: Layout


def _pointwise(plan: ConvTransposePlan, height: int, width: int) -> ConvPlan:
    return replace(
        plan,
        rows=WindowAxis.pointwise(height),
        cols=WindowAxis.pointwise(width),
        out_channels=plan.out_channels * plan.rows.kernel * plan.cols.kernel,
        depth=plan.in_channels // plan.groups,
    )


def _float_sums(layer: ConvPlan, chunk: Chunk) -> Sums:
    dtype, outputs = float_operand_type(layer), layer.out_channels // layer.groups
    sizes = {"g": layer.groups, "i": len(chunk.images), "m": len(chunk.windows), "n": outputs}
    unfold, left = float_patches(layer, dtype, chunk)
    right = Layout.dense({"k": layer.depth, "n": outputs}, "gkn")
    sums = Layout.dense(sizes, "ignm" if layer.format == "NCHW" else "imgn")
    most = MAX_FLOAT_TERMS if layer.out_dtype == layer.accumulator == FLOAT32 else None
    layouts = left, right, sums
    gemm = Gemm(dtype, layer.accumulator, sizes | {"k": layer.depth}, *layouts, max_depth=most)
    return Sums(unfold, gemm, math.prod(sizes.values()), sums)


def _int8_filters(layer: ConvPlan) -> Matrices:
    return int8_matrices(layer, layer.right, layer.groups, layer.out_channels // layer.groups)


def _int8_sums(layer: ConvPlan, chunk: Chunk) -> Sums:
    (unfold, a), b = int8_patches(layer, chunk), _int8_filters(layer)
    sizes = {"g": layer.groups, "m": a.padded_rows, "n": b.padded_rows, "k": a.padded_columns}
    left, right, sums = (
        Layout.dense(sizes, axes)
        for axes in ("gmk", "gnk", "gnm" if layer.format == "NCHW" else "gmn")
    )
    gemm = Gemm(INT8, INT32, sizes, left, right, sums)
    by_image = Layout({**sums.steps, "i": len(chunk.windows) * sums.step("m")})
    return Sums(unfold, gemm, layer.groups * a.padded_rows * b.padded_rows, by_image)


def _sum_type(plan: ConvPlan) -> DType:
    return INT32 if plan.is_exact else plan.accumulator


class Stage(NamedTuple):
    cut: tuple[slice, ...]  # The tile reads this part of the images.
    sums: Sums
    fold: Launch


def _stage(plan: ConvTransposePlan, epilogue: EpiloguePolicy, tile: Tile) -> Stage:
    images, (_, down), (_, across) = tile
    layer = _pointwise(plan, len(down), len(across))
    chunk = Chunk(range(len(images)), range(len(down) * len(across)))
    sums = (_int8_sums if plan.is_exact else _float_sums)(layer, chunk)
    narrow(sums.size)
    step, (output_step, tap_step) = sums.layout.step, weight_steps(plan)
    terms = struct(
        image_step=step("i"),
        pixel_step=step("m"),
        group_step=step("g"),
        output_step=output_step * step("n"),
        tap_step=tap_step * step("n"),
        left_sums=layer.out_channels // plan.groups * step("n"),
        right_sums=chunk.rows * step("m"),
        left_shift=signed_offset(plan.left.dtype),
        right_shift=signed_offset(plan.right.dtype),
        depth=layer.depth,
    )
    name = instance("Products", _sum_type(plan), INT64 if plan.is_exact else plan.accumulator)
    ranges = {"N": images, "C": range(plan.in_channels), "H": down, "W": across}
    cut = tuple(as_slice(ranges[axis]) for axis in plan.format)
    return Stage(cut, sums, fold_launch(plan, epilogue, tile, Policy(name, terms)))


class TiledTranspose(NamedTuple):
    dtype: DType  # The images are read as this.
    sum_dtype: DType
    filters_of: Form
    epilogue: EpiloguePolicy
    stages: list[Stage]

    def write(
        self, out: Array, qparams: QParams, images: Array, weight: Array, *addends: Array
    ) -> None:
        filters = self.filters_of(weight)
        with self.epilogue.arguments(qparams, *addends) as arguments:
            for cut, (unfold, gemm, size, _), fold in self.stages:
                products = empty(size, self.sum_dtype)
                gemm(unfold(dense(images[cut], self.dtype), 0), filters, products)
                fold(products, None, out, *arguments)
                del products  # The next tile takes the same memory.


def prepare(plan: ConvTransposePlan) -> Kernel | None:
    layer = _pointwise(plan, 1, 1)
    if suits_int8(layer):
        name, dtype = "cuda.conv_transpose.int8", plan.left.dtype
        filters_of = int8_form(plan.right.dtype, _int8_filters(layer), transposed=True)
    elif not plan.is_exact:
        name, dtype = "cuda.conv_transpose.float", float_operand_type(plan)
        filters_of = dense_form(dtype)
    else:
        return None
    pixel_bytes = (layer.out_channels + plan.in_channels) * _sum_type(plan).itemsize
    epilogue = EpiloguePolicy(plan)
    stages = [_stage(plan, epilogue, tile) for tile in tiles(plan, CHUNK_BYTES // pixel_bytes)]
    kernel = TiledTranspose(dtype, _sum_type(plan), filters_of, epilogue, stages)
    return Kernel(name, kernel.write) if stages else None
