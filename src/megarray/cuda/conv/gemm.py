"""``conv2d`` as patches times weights."""

from typing import NamedTuple

from megarray.arrays import Array, DType
from megarray.cuda.conv.patches import Chunk, Unfolder, chunks, float_patches, int8_patches
from megarray.cuda.memory import dense
from megarray.cuda.products.epilogue import EpiloguePolicy
from megarray.cuda.products.finish import OutputPart
from megarray.cuda.products.layouts import Layout
from megarray.cuda.products.packing import Form, Matrices, dense_form, int8_form
from megarray.cuda.products.sums import (
    Product,
    float_operand_type,
    float_product,
    int8_matrices,
    int8_product,
    suits_int8,
)
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams


def _target(plan: ConvPlan, chunk: Chunk) -> OutputPart:
    outputs, axes = plan.out_channels // plan.groups, "ignm" if plan.format == "NCHW" else "imgn"
    whole = {"g": plan.groups, "n": outputs, "m": plan.rows.outputs * plan.cols.outputs}
    layout = Layout.dense(whole, axes).moved(i=chunk.images.start, m=chunk.windows.start)
    sizes = whole | {"i": len(chunk.images), "m": len(chunk.windows)}
    return OutputPart({axis: sizes[axis] for axis in axes}, layout, Layout({"g": outputs, "n": 1}))


def _float_stage(
    plan: ConvPlan, epilogue: EpiloguePolicy, chunk: Chunk
) -> tuple[Unfolder, Product]:
    patches, left = float_patches(plan, float_operand_type(plan), chunk)
    right = Layout.dense({"n": plan.out_channels // plan.groups, "k": plan.depth}, "gnk")
    return patches, float_product(plan, epilogue, _target(plan, chunk), left, right)


def _int8_filters(plan: ConvPlan) -> Matrices:
    return int8_matrices(plan, plan.right, plan.groups, plan.out_channels // plan.groups)


def _int8_stage(plan: ConvPlan, epilogue: EpiloguePolicy, chunk: Chunk) -> tuple[Unfolder, Product]:
    (patches, a), b = int8_patches(plan, chunk), _int8_filters(plan)
    sizes = {"g": plan.groups, "m": a.padded_rows, "n": b.padded_rows, "k": a.padded_columns}
    left, right = Layout.dense(sizes, "gmk"), Layout.dense(sizes, "gnk")
    return patches, int8_product(plan, epilogue, _target(plan, chunk), sizes, left, right)


class ChunkedConv(NamedTuple):
    dtype: DType  # The images are read as this.
    filters_of: Form
    epilogue: EpiloguePolicy
    stages: list[tuple[slice, Unfolder, Product]]

    def write(
        self, out: Array, qparams: QParams, images: Array, weight: Array, *addends: Array
    ) -> None:
        images, filters = dense(images, self.dtype), self.filters_of(weight)
        with self.epilogue.arguments(qparams, *addends) as arguments:
            for cut, unfold, product in self.stages:
                product(unfold(images[cut], qparams.zero_point), filters, out, arguments)


def prepare(plan: ConvPlan) -> Kernel | None:
    if suits_int8(plan):
        name, dtype, stage = "cuda.conv.int8", plan.left.dtype, _int8_stage
        filters_of = int8_form(plan.right.dtype, _int8_filters(plan))
    elif not plan.is_exact:
        name, dtype, stage = "cuda.conv.float", float_operand_type(plan), _float_stage
        filters_of = dense_form(dtype)
    else:
        return None
    epilogue = EpiloguePolicy(plan)
    window_bytes = plan.groups * (plan.depth * dtype.itemsize + 16) + plan.out_channels * 4
    stages = [
        (slice(chunk.images.start, chunk.images.stop), *stage(plan, epilogue, chunk))
        for chunk in chunks(plan, window_bytes)
    ]
    return Kernel(name, ChunkedConv(dtype, filters_of, epilogue, stages).write)
