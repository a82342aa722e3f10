"""A product from its operands to the finished result: cuBLAS, and at most one more pass."""

import math
from typing import NamedTuple

import cupy
import numpy as np

from megarray.arrays import FLOAT32, INT32, Array, DType, is_bfloat16
from megarray.cuda.arguments import VECTOR_BYTES
from megarray.cuda.launch import Launch
from megarray.cuda.memory import empty
from megarray.cuda.products.blas import Gemm
from megarray.cuda.products.epilogue import EpilogueArguments, EpiloguePolicy
from megarray.cuda.products.finish import OutputPart, Shifts, finish_launch
from megarray.cuda.products.layouts import Layout, Sizes
from megarray.cuda.products.packing import INT8, Matrices, signed_offset
from megarray.plans.products import MAX_FLOAT_TERMS, ConvPlan, GemmOperand, ProductPlan
from megarray.sizes import round_up

FLOAT16 = np.dtype("float16")
BFLOAT16_CAPABILITY = 80  # Older GPUs have no bfloat16 products.
CHUNK_BYTES = 1 << 28  # A product is cut into chunks that take about so much scratch.
MAX_INT8_DEPTH = 2**17  # From here on, a sum of products of int8 may pass 32 bits.
INT8_ROWS = 4  # Integer tensor cores take multiples of so many rows.


class Product(NamedTuple):
    gemm: Gemm
    finish: Launch | None
    scratch: tuple[int, DType] | None  # The sums go here, unless the result can hold them.

    def __call__(self, left: Array, right: Array, out: Array, epilogue: EpilogueArguments) -> None:
        sums = empty(*self.scratch) if self.scratch else out
        self.gemm(left, right, sums)
        if self.finish:
            self.finish(sums, out, *epilogue)


def float_operand_type(plan: ProductPlan) -> DType:
    """What cuBLAS is given. 16-bit floats stay as they are, for the tensor cores."""
    dtype = plan.left.dtype
    if dtype != plan.right.dtype or plan.accumulator != FLOAT32:
        return plan.accumulator
    if is_bfloat16(dtype) and int(cupy.cuda.Device().compute_capability) >= BFLOAT16_CAPABILITY:
        return dtype
    return FLOAT16 if dtype == FLOAT16 else FLOAT32


def float_product(
    plan: ProductPlan, epilogue: EpiloguePolicy, target: OutputPart, left: Layout, right: Layout
) -> Product:
    """Sums are stored in the accumulator's type: cuBLAS may round partial float16 results."""
    dtype, in_place = plan.accumulator, plan.accumulator == plan.out_dtype
    sums = target.layout if in_place else Layout.dense(target.sizes, target.sizes)
    # With the images last among the batch axes, they may merge with the rows.
    sizes = {**dict(sorted(target.sizes.items())), "k": plan.depth}
    operand = float_operand_type(plan)
    max_depth = (
        MAX_FLOAT_TERMS
        if isinstance(plan, ConvPlan) and plan.out_dtype == dtype == FLOAT32
        else None
    )
    gemm = Gemm(operand, dtype, sizes, left, right, sums, max_depth=max_depth)
    if in_place and epilogue.only_converts:
        return Product(gemm, None, None)
    scratch = None if in_place else (math.prod(target.sizes.values()), dtype)
    return Product(gemm, finish_launch(epilogue, dtype, sums, target, Shifts()), scratch)


def suits_int8(plan: ProductPlan) -> bool:
    """Whether ``int8_product`` is exact for ``plan``."""
    one_byte = plan.left.dtype.itemsize == plan.right.dtype.itemsize == 1
    return plan.is_exact and one_byte and plan.depth < MAX_INT8_DEPTH


def _is_shifted(factor: GemmOperand) -> bool:
    return factor.zero_point != signed_offset(factor.dtype)


def int8_matrices(plan: ProductPlan, own: GemmOperand, count: int, rows: int) -> Matrices:
    """The packed shape of one operand. Its zero points need a row of ones."""
    padded_rows = round_up(rows + _is_shifted(own), INT8_ROWS)
    return Matrices(count, rows, plan.depth, padded_rows, round_up(plan.depth, VECTOR_BYTES))


def int8_product(
    plan: ProductPlan,
    epilogue: EpiloguePolicy,
    target: OutputPart,
    sizes: Sizes,
    left: Layout,
    right: Layout,
) -> Product:
    """``sizes`` are those of the packed operands, where images "i" are part of the rows."""
    batch = [axis for axis in sizes if axis not in ("m", "n", "k")]
    axes = [*batch, *(axis for axis in target.sizes if axis in ("m", "n"))]
    sums = Layout.dense(sizes, axes)
    plain = not (_is_shifted(plan.left) or _is_shifted(plan.right)) and epilogue.only_converts
    unpadded = [(axis, sizes[axis]) for axis in axes] == list(target.sizes.items())
    if plain and unpadded and plan.out_dtype == INT32:
        return Product(Gemm(INT8, INT32, sizes, left, right, target.layout), None, None)

    gemm, rows = Gemm(INT8, INT32, sizes, left, right, sums), target.sizes["m"]
    sums = Layout({**sums.steps, "i": rows * sums.step("m")})
    shifts = Shifts(
        left_sums=sums.moved(n=target.sizes["n"]).without("n"),
        right_sums=sums.moved(m=target.sizes.get("i", 1) * rows).without("i", "m"),
        left_shift=signed_offset(plan.left.dtype),
        right_shift=signed_offset(plan.right.dtype),
        depth=plan.depth,
    )
    scratch = math.prod(sizes[axis] for axis in axes), INT32
    return Product(gemm, finish_launch(epilogue, INT32, sums, target, shifts), scratch)
