"""A weight's gradient with input channels in the lanes, for groups that have few outputs.

Small groups share a register, and a shuffle puts each one's gradient under its inputs. NHWC is read
in place. NCHW is transposed a block at a time.
"""

import math
from functools import partial

from megarray.arrays import Array, DType
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.sliding import axis_params, is_countable
from megarray.cpu.gemm.arithmetic import SINGLES
from megarray.cpu.gemm.packing import PackVariant, pack_columns
from megarray.cpu.gemm.patches import cut_pixels
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Launch, Work, lay_out
from megarray.cpu.targets import current_target, current_tuning
from megarray.cpu.weight_grad.direct_kernel import grad_direct
from megarray.cpu.weight_grad.direct_params import (
    DirectBuffers,
    DirectParams,
    DirectVariant,
    ResultStrides,
    Strides,
)
from megarray.cpu.weight_grad.splits import cut, in_splits, parts_of_result, splits_of
from megarray.plans.adjoints import WeightGradPlan
from megarray.plans.base import Write
from megarray.plans.products import MAX_FLOAT_TERMS
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div, even_part, round_up

MAX_SHUFFLED = 4  # A vector's gradient is picked from at most so many registers.
FEWEST_PIXELS = 64
BUSY_SUMS = 8  # Fewer sums than this wait for each other.
SPARE_REGISTERS = 3


def supports(plan: WeightGradPlan) -> bool:
    return is_countable(plan.rows, plan.cols, plan.in_channels)


def _variant(plan: WeightGradPlan) -> DirectVariant:
    target, rows, cols = current_target(), plan.rows, plan.cols
    inputs, outputs = plan.in_channels // plan.groups, plan.out_channels // plan.groups
    lanes, room = target.lanes(plan.accumulator), target.registers - SPARE_REGISTERS
    groups = max(1, min(plan.groups, lanes // inputs, MAX_SHUFFLED * lanes // outputs))
    width = even_part(cols.kernel, room // 2)
    fresh = min(cols.stride, width) if cols.dilation == 1 else width
    height = even_part(rows.kernel, room // (2 * width - fresh))
    return DirectVariant(
        images=plan.left.dtype,
        grads=plan.right.dtype,
        total=plan.accumulator,
        out=plan.out_dtype,
        planar=plan.format == "NCHW",
        picks=tuple(k // inputs * outputs for k in range(groups * inputs)) if groups > 1 else (0,),
        groups=groups,
        height=height,
        width=width,
        fresh=fresh,
        fresh_rows=min(rows.stride, height),
    )


def _vectors(plan: WeightGradPlan, variant: DirectVariant) -> int:
    each = ceil_div(plan.in_channels // plan.groups, current_target().lanes(plan.accumulator))
    return ceil_div(plan.groups, variant.groups) * each


def _tiles(plan: WeightGradPlan, variant: DirectVariant) -> int:
    """A vector has so many tiles of taps, for all outputs of its groups."""
    tiles = ceil_div(plan.rows.kernel, variant.height) * ceil_div(plan.cols.kernel, variant.width)
    return tiles * plan.out_channels // plan.groups


def cost(plan: WeightGradPlan) -> float:
    """The time for one pixel of the gradient, in multiply-adds of a register."""
    variant = _variant(plan)
    step = max(variant.height * variant.width, BUSY_SUMS) + variant.height * variant.fresh
    moved = plan.rows.stride * plan.cols.stride + (variant.groups > 1)
    moves = 2 * current_tuning().costs.transpose * moved * variant.planar
    return _vectors(plan, variant) * (_tiles(plan, variant) * step + moves)


def _strides(
    plan: WeightGradPlan, dtype: DType, shape: tuple[int, int, int], rows: int
) -> Strides[int]:
    """Of (C, H, W) images, of which a block takes so many ``rows``."""
    channels, height, width = shape
    image = math.prod(shape)
    if plan.format == "NHWC":
        row = width * channels
        return Strides(image, 1, row, channels, 0, rows * row)
    transpose = pack_columns.address(PackVariant(SINGLES[plan.accumulator], dtype))
    return Strides(image, height * width, width, 1, transpose, 0)


def _block(plan: WeightGradPlan) -> tuple[int, int, int]:
    """A block lies in one image. In NHWC all its channels should stay cached, with the next's."""
    rows, cols, count = plan.rows, plan.cols, MAX_FLOAT_TERMS
    if plan.format == "NHWC":
        read = plan.in_channels * plan.left.dtype.itemsize * rows.stride * cols.stride
        fitting = (
            current_tuning().caches.l2
            // 8
            // (read + plan.out_channels * plan.right.dtype.itemsize)
        )
        count = min(max(fitting, FEWEST_PIXELS), count)
    return cut_pixels((1, rows.outputs, cols.outputs), count)


def _covered(axis: WindowAxis, outputs: int) -> int:
    return min((outputs - 1) * axis.stride + axis.span, axis.size)


def _write(launch: Launch, out: Array, _: QParams, images: Array, grads: Array) -> None:
    launch.run(out, contiguous(images), contiguous(grads))


def prepare(plan: WeightGradPlan, threads: int) -> Write | None:
    variant, rows, cols, size = _variant(plan), plan.rows, plan.cols, plan.accumulator.itemsize
    lanes, count = current_target().lanes(plan.accumulator), _vectors(plan, variant)
    inputs, taps = plan.in_channels // plan.groups, rows.kernel * cols.kernel
    _, height, width = block = _block(plan)
    grid = plan.batch, rows.outputs, cols.outputs
    work = Work.in_boxes(grid, block, plan.depth * cost(plan) / 6)
    blocks = splits_of(work.units, plan.depth, count if variant.planar else 1)
    vector_sums = _tiles(plan, variant) * variant.height * variant.width * lanes
    fitting = current_tuning().caches.l2 // 4 // (vector_sums * size)
    vectors = cut(count, min(fitting, ceil_div(count, parts_of_result(work, blocks, threads))))
    across, outputs = _covered(cols, width), plan.out_channels // plan.groups
    pixel_bytes = lanes * size if variant.planar else plan.in_channels * plan.left.dtype.itemsize
    grad_pitch = round_up(variant.groups * outputs, lanes) * (variant.groups > 1)
    sizes = DirectBuffers(
        zeros=across * pixel_bytes,
        images=(_covered(rows, height) * across + lanes) * pixel_bytes * variant.planar,
        grads=(height * width + lanes) * grad_pitch * size * variant.planar,
        sums=vectors.most * vector_sums * size,
    )
    buffers, scratch = lay_out(sizes)
    if scratch > MAX_SCRATCH_BYTES:
        return None
    steps = (taps, 1) if variant.planar else (1, inputs)
    params = DirectParams(
        rows=axis_params(rows),
        cols=axis_params(cols),
        images=_strides(
            plan,
            plan.left.dtype,
            (plan.in_channels, rows.size, cols.size),
            min(height * rows.stride, rows.size),
        ),
        grads=_strides(plan, plan.right.dtype, (plan.out_channels, *grid[1:]), height),
        out=ResultStrides(math.prod(plan.out_shape), inputs * taps, *steps),
        groups=plan.groups,
        inputs=inputs,
        outputs=outputs,
        group_vectors=ceil_div(inputs, lanes),
        blocks=blocks,
        vectors=vectors,
        vector_sums=vector_sums,
        grad_pitch=grad_pitch,
        buffers=buffers,
    )
    work = work._replace(units=blocks.parts * vectors.parts)

    def bound(stored: WeightGradPlan) -> Write:
        program = grad_direct(variant._replace(out=stored.out_dtype))
        return partial(_write, program.bind(params, work, threads, scratch))

    return in_splits(plan, blocks.parts, bound, threads)
