"""``matmul`` on tensor cores: 8-bit integers and 16-bit floats.

Bare float32 and float64 products are left to the array API path, which is one call of cuBLAS.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from megarray.arrays import Array, Shape
from megarray.cuda.arguments import VECTOR_BYTES
from megarray.cuda.launch import where_it_fits
from megarray.cuda.memory import dense
from megarray.cuda.products.epilogue import EpiloguePolicy
from megarray.cuda.products.finish import OutputPart
from megarray.cuda.products.layouts import Layout, Sizes
from megarray.cuda.products.packing import Form, dense_form, int8_form
from megarray.cuda.products.sums import (
    CHUNK_BYTES,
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
from megarray.sizes import even_cuts

MIN_CHUNK_ROWS = 1024  # Each chunk reads the whole right operand, which fewer rows would not repay.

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


def _target(plan: MatmulPlan, first_row: int = 0) -> OutputPart:
    sizes = {**_batch_sizes(plan.batch), "m": plan.m, "n": plan.n}
    return OutputPart(sizes, Layout.dense(sizes, sizes).moved(m=first_row), Layout({"n": 1}))


def _row_cuts(plan: MatmulPlan) -> list[range]:
    """Runs of rows that bound the scratch, if all rows meet the same right operand."""
    rows = math.prod(plan.batch) * plan.m
    if plan.transpose_left or math.prod(plan.right_batch) > 1:
        return [range(rows)]
    row_bytes = (plan.n + plan.depth) * (4 if plan.is_exact else plan.accumulator.itemsize)
    return even_cuts(rows, max(CHUNK_BYTES // row_bytes, MIN_CHUNK_ROWS), VECTOR_BYTES)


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


class ChunkedMatmul(NamedTuple):
    epilogue: EpiloguePolicy
    depth: int
    right_form: Form
    stages: list[tuple[slice, Product, Form]]

    def write(
        self, out: Array, qparams: QParams, left: Array, right: Array, *addends: Array
    ) -> None:
        rows, right = dense(left).reshape(-1, self.depth), self.right_form(right)
        with self.epilogue.arguments(qparams, *addends) as arguments:
            for cut, product, left_form in self.stages:
                product(left_form(rows[cut]), right, out, arguments)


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
    epilogue, cuts = EpiloguePolicy(plan), _row_cuts(plan)
    if len(cuts) == 1:
        return Kernel(name, partial(_write, epilogue, parts(plan, epilogue, _target(plan))))
    stages = []
    for cut in cuts:
        own = replace(plan, batch=(), left_batch=(), right_batch=(), m=len(cut))
        product, left_form, right_form = parts(own, epilogue, _target(own, cut.start))
        stages.append((slice(cut.start, cut.stop), product, left_form))
    return Kernel(name, ChunkedMatmul(epilogue, plan.depth, right_form, stages).write)


def prepare(plan: MatmulPlan, threads: int) -> Kernel | None:
    return by_magnitudes(plan, _on_tensor_cores(plan, threads), threads)
