"""The gradient times the convolution's patches, on cuBLAS, a chunk at a time.

Each run "r" of pixels "k" is a matrix of a batch, with output channels "m" and weights "n".
"""

import math
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from megarray.arrays import FLOAT64, Array, DType
from megarray.cuda.conv.patches import Chunk, Unfolder, chunks, float_patches, packed_patches
from megarray.cuda.memory import dense
from megarray.cuda.products.blas import Gemm
from megarray.cuda.products.layouts import Layout
from megarray.cuda.products.sums import float_operand_type
from megarray.cuda.weight_grad.runs import Runs
from megarray.plans.adjoints import WeightGradPlan, as_slice
from megarray.plans.base import Kernel
from megarray.plans.products import MAX_FLOAT_TERMS, ConvPlan
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div

MIN_PLANE = 256  # Smaller NCHW planes are packed one after another, so that runs stay long.


class Stage(NamedTuple):
    cut: slice
    unfolders: list[Unfolder]
    gemms: list[Gemm]
    runs: Runs


def _layers(plan: WeightGradPlan) -> tuple[ConvPlan, ConvPlan]:
    """The convolutions whose patches are the gradient's pixels, and the images' windows."""
    rows, cols = (WindowAxis.pointwise(axis.outputs) for axis in (plan.rows, plan.cols))
    channels, depth = plan.out_channels, math.prod(plan.out_shape[1:])
    grads = replace(plan, in_channels=channels, depth=channels // plan.groups, rows=rows, cols=cols)
    return grads, replace(plan, depth=depth)


def _by_runs(patches: Layout, free: str, length: int) -> Layout:
    steps = {axis: patches.step(axis) for axis in "gi"}
    steps |= {free: patches.step("k"), "k": patches.step("m"), "r": length * patches.step("m")}
    return Layout(steps, patches.start)


def _stage(plan: WeightGradPlan, dtype: DType, chunk: Chunk, total: DType) -> Stage:
    layers, planar = _layers(plan), plan.format == "NCHW"
    by_image = planar and (len(chunk.windows) >= MIN_PLANE or len(chunk.images) == 1)
    make = packed_patches if planar and not by_image else float_patches
    (grads, left), (patches, right) = (make(layer, dtype, chunk) for layer in layers)
    images, pixels = (len(chunk.images), len(chunk.windows)) if by_image else (1, chunk.rows)
    length = min(pixels, MAX_FLOAT_TERMS)
    (whole, rest), count = divmod(pixels, length), ceil_div(pixels, length)
    sizes = {"g": plan.groups, "i": images, "m": layers[0].depth, "n": layers[1].depth}
    sums = Layout.dense(sizes | {"r": count}, "irgmn")
    layouts = _by_runs(left, "m", length), _by_runs(right, "n", length), sums
    gemms = [
        Gemm(
            dtype, plan.accumulator, sizes | {"r": r, "k": k}, *(x.moved(r=first) for x in layouts)
        )
        for first, r, k in ((0, whole, length), (whole, 1, rest))
        if k
    ]
    runs = Runs.of(plan, images * count, plan.accumulator, total)
    return Stage(as_slice(chunk.images), [grads, patches], gemms, runs)


def _sum(stage: Stage, operands: list[Array], out: Array) -> Array:
    left, right = (unfold(x, 0) for unfold, x in zip(stage.unfolders, operands, strict=True))
    sums = stage.runs.empty()
    for gemm in stage.gemms:
        gemm(left, right, sums)
    stage.runs.add(out, sums)
    return out


class ChunkedGradient(NamedTuple):
    dtype: DType  # The operands are read as this.
    stages: list[Stage]
    totals: Runs | None  # With several chunks, one float64 run collects them.

    def write(self, out: Array, _: QParams, images: Array, grads: Array) -> None:
        total, totals = None, self.totals
        for cut, stages in groupby(self.stages, lambda stage: stage.cut):
            operands = [dense(x[cut], self.dtype) for x in (grads, images)]
            for stage in stages:
                part = _sum(stage, operands, totals.empty() if totals else out)
                total = part if total is None else total + part
        if totals:
            totals.add(out, total)


def prepare(plan: WeightGradPlan) -> Kernel:
    dtype, weights = float_operand_type(plan), math.prod(plan.out_shape)
    depth = weights // plan.out_channels
    elements = plan.groups * (depth + 16) + plan.out_channels + weights // MIN_PLANE
    if plan.left.dtype != dtype:  # Each chunk's images are converted.
        elements += ceil_div(plan.operand_sizes[0], plan.depth)
    cuts = list(chunks(plan, elements * plan.accumulator.itemsize))
    totals = Runs.of(plan, 1, FLOAT64, plan.out_dtype) if len(cuts) > 1 else None
    stages = [_stage(plan, dtype, chunk, FLOAT64 if totals else plan.out_dtype) for chunk in cuts]
    return Kernel("cuda.weight_grad.float", ChunkedGradient(dtype, stages, totals).write)
