"""``matmul`` on tensor cores: 8-bit integers and 16-bit floats.

Bare float32 and float64 products are left to the array API path, which is one call of cuBLAS.
"""

import math
from functools import partial

from megarray.arrays import Array, Shape
from megarray.cuda.launch import where_it_fits
from megarray.cuda.products.epilogue import EpiloguePolicy
from megarray.cuda.products.finish import OutputPart
from megarray.cuda.products.layouts import Layout, Sizes
from megarray.cuda.products.packing import Form, dense_form, int8_form
from megarray.cuda.products.sums import (
    Product,
    float_operand_type,
    float_product,
    int8_matrices,
    int8_product,
    suits_int8,
)
from megarray.generic.magnitudes import by_magnitudes
from megarray.plans.base import Kernel
from megarray.plans.products import MatmulPlan
from megarray.plans.qparams import QParams

Parts = tuple[Product, Form, Form]


def _batch_sizes(batch: Shape) -> dict[str, int]:
    return {f"b{axis:02}": size for axis, size in enumerate(batch)}


def _layout(batch: Shape, sizes: Sizes, axes: str) -> Layout:
    """Dense matrices, which repeat along batch axes of size 1."""
    own = {axis: size for axis, size in _batch_sizes(batch).items() if size > 1}
    return Layout.dense({**sizes, **own}, [*own, *axes])


def _float_parts(plan: MatmulPlan, epilogue: EpiloguePolicy, target: OutputPart) -> Parts:
    sizes = {"m": plan.m, "n": plan.n, "k": plan.depth}
    left = _layout(plan.left_batch, sizes, "km" if plan.transpose_left else "mk")
    right = _layout(plan.right_batch, sizes, "nk" if plan.transpose_right else "kn")
    form = dense_form(float_operand_type(plan))
    return float_product(plan, epilogue, target, left, right), form, form


def _int8_parts(plan: MatmulPlan, epilogue: EpiloguePolicy, target: OutputPart) -> Parts:
    a = int8_matrices(plan, plan.left, math.prod(plan.left_batch), plan.m)
    b = int8_matrices(plan, plan.right, math.prod(plan.right_batch), plan.n)
    sizes = {**target.sizes, "m": a.padded_rows, "n": b.padded_rows, "k": a.padded_columns}
    left, right = _layout(plan.left_batch, sizes, "mk"), _layout(plan.right_batch, sizes, "nk")
    return (
        int8_product(plan, epilogue, target, sizes, left, right),
        int8_form(plan.left.dtype, a, plan.transpose_left),
        int8_form(plan.right.dtype, b, not plan.transpose_right),
    )


def _write(
    epilogue: EpiloguePolicy,
    parts: Parts,
    out: Array,
    qparams: QParams,
    left: Array,
    right: Array,
    *addends: Array,
) -> None:
    product, left_form, right_form = parts
    with epilogue.arguments(qparams, *addends) as arguments:
        product(left_form(left), right_form(right), out, arguments)


@where_it_fits
def _on_tensor_cores(plan: MatmulPlan) -> Kernel | None:
    if suits_int8(plan):
        name, parts = "cuda.matmul.int8", _int8_parts
    elif (dtype := float_operand_type(plan)).itemsize == 2:
        name, parts = f"cuda.matmul.{dtype}", _float_parts
    elif not (plan.is_exact or plan.epilogue.is_bare):
        name, parts = "cuda.matmul.float", _float_parts
    else:
        return None
    epilogue, sizes = EpiloguePolicy(plan), {**_batch_sizes(plan.batch), "m": plan.m, "n": plan.n}
    target = OutputPart(sizes, Layout.dense(sizes, sizes), Layout({"n": 1}))
    return Kernel(name, partial(_write, epilogue, parts(plan, epilogue, target)))


def prepare(plan: MatmulPlan, threads: int) -> Kernel | None:
    return by_magnitudes(plan, _on_tensor_cores(plan, threads), threads)
