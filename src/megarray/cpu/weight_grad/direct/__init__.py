"""A weight's gradient by sliding windows, for groups with few inputs or few outputs.

Small groups share a register of inputs, and a shuffle puts each one's gradient under them. A block
of NCHW is transposed into scratch. NHWC is read in place, unless it would be read many times.
"""

import math
from functools import partial

from megarray.arrays import Array, Shape
from megarray.cpu.common.buffers import CACHE_LINE, odd_lines
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.sliding import axis_params
from megarray.cpu.gemm.patches import cut_pixels
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Launch, Work, lay_out
from megarray.cpu.targets import current_target, current_tuning
from megarray.cpu.weight_grad.direct.kernel import grad_direct
from megarray.cpu.weight_grad.direct.params import (
    DirectBuffers,
    DirectParams,
    ResultStrides,
    Strides,
)
from megarray.cpu.weight_grad.direct.variant import Choice, choose
from megarray.cpu.weight_grad.gemm import packer
from megarray.cpu.weight_grad.splits import cut, in_splits, parts_of_result, splits_of
from megarray.plans.adjoints import WeightGradPlan
from megarray.plans.base import Write
from megarray.plans.products import MAX_FLOAT_TERMS
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div, even_part, round_up

FEWEST_PIXELS = 64
SHORT_RUN = 16
CROWDED_BYTES = 256


def cost(plan: WeightGradPlan) -> float:
    """The time for one pixel of the gradient, in multiply-adds of a register."""
    return choose(plan).cost


def _is_crowded(plan: WeightGradPlan, choice: Choice) -> bool:
    """Whether one vector of many pixels, read in place, would fall into too few sets of a cache.

    Rows are then taken in short runs, and only the next vectors are prefetched. Operands that come
    from memory need more notice than that.
    """
    pixel = plan.in_channels * plan.left.dtype.itemsize
    pixels = plan.batch * plan.rows.size * plan.cols.size + plan.depth
    is_near = pixels * pixel <= current_tuning().caches.l3 // 2
    return choice.variant.is_in_place and pixel % CROWDED_BYTES == 0 and is_near


def _strides(plan: WeightGradPlan, shape: Shape, rows: int, pitch: int, pack: int) -> Strides[int]:
    """Of (C, H, W) images. What lies so many ``rows`` on is prefetched, or else the next lines."""
    (channels, height, width), image = shape, math.prod(shape)
    if plan.format == "NCHW":
        return Strides(image, height * width, width, 1, pitch, pack, 0)
    ahead = rows * width * channels or 2 * CACHE_LINE // plan.accumulator.itemsize
    return Strides(image, 1, width * channels, channels, pitch, pack, ahead)


def _block(plan: WeightGradPlan, is_crowded: bool) -> tuple[int, int, int]:
    """A block lies in one image. In NHWC all its channels should stay cached, with the next's."""
    rows, cols, count = plan.rows, plan.cols, MAX_FLOAT_TERMS
    if plan.format == "NHWC":
        read = plan.in_channels * plan.left.dtype.itemsize * rows.stride * cols.stride
        read += plan.out_channels * plan.right.dtype.itemsize
        count = min(max(current_tuning().caches.l2 // 8 // read, FEWEST_PIXELS), count)
    if is_crowded:
        width = even_part(cols.outputs, SHORT_RUN)
        return 1, even_part(rows.outputs, count // width), width
    return cut_pixels((1, rows.outputs, cols.outputs), count)


def _covered(axis: WindowAxis, outputs: int) -> int:
    return min((outputs - 1) * axis.stride + axis.span, axis.size)


def _write(launch: Launch, out: Array, _: QParams, images: Array, grads: Array) -> None:
    launch.run(out, contiguous(images), contiguous(grads))


def _pitches(plan: WeightGradPlan, choice: Choice) -> tuple[int, int]:
    """The elements of a pixel in scratch, for the images and the gradient. In place it is 0."""
    variant, lanes = choice.variant, current_target().lanes(plan.accumulator)
    if variant.spread:
        sides = (plan.in_channels, plan.left.dtype), (plan.out_channels, plan.right.dtype)
        images, grads = (odd_lines(channels, dtype.itemsize) for channels, dtype in sides)
        return images, grads
    if not variant.staged:
        return 0, 0
    shuffled = round_up(variant.groups * choice.passes, lanes) if variant.groups > 1 else 0
    return (0, lanes) if variant.by_outputs else (lanes, shuffled)


def _result_strides(plan: WeightGradPlan, choice: Choice) -> ResultStrides[int]:
    size, inputs = math.prod(plan.out_shape), plan.in_channels // plan.groups
    taps = plan.rows.kernel * plan.cols.kernel
    each_input, tap = (taps, 1) if plan.format == "NCHW" else (1, inputs)
    steps = (
        (inputs * taps, each_input) if choice.variant.by_outputs else (each_input, inputs * taps)
    )
    return ResultStrides(size, size // plan.groups, *steps, tap)


def prepare(plan: WeightGradPlan, threads: int) -> Write | None:
    choice, rows, cols, size = choose(plan), plan.rows, plan.cols, plan.accumulator.itemsize
    variant, lanes = choice.variant, current_target().lanes(plan.accumulator)
    grid, planar = (plan.batch, rows.outputs, cols.outputs), plan.format == "NCHW"
    is_crowded = _is_crowded(plan, choice)
    _, height, width = block = _block(plan, is_crowded)
    work = Work.in_boxes(grid, block, plan.depth * choice.cost / 6)
    blocks = splits_of(work.units, plan.depth, choice.vectors if planar else 1)
    vector_sums = choice.tiles * variant.passes * variant.height * variant.width * lanes
    fitting = current_tuning().caches.l2 // 4 // (vector_sums * size)
    share = ceil_div(choice.vectors, parts_of_result(work, blocks, threads))
    vectors, across = cut(choice.vectors, min(fitting, share)), _covered(cols, width)

    pitch, grad_pitch = _pitches(plan, choice)
    pack_images = variant.staged and pitch and packer(plan, plan.left.dtype, pitch, planar)
    pack_grads = (
        variant.staged and grad_pitch and packer(plan, plan.right.dtype, grad_pitch, planar)
    )
    stored_pixel = 1 if planar else plan.in_channels
    sizes = DirectBuffers(
        zeros=across * (pitch or stored_pixel) * size,
        images=(_covered(rows, height) * across + lanes) * pitch * size,
        grads=(height * width + lanes) * grad_pitch * size,
        sums=vectors.most * vector_sums * size,
    )
    buffers, scratch = lay_out(sizes)
    if scratch > MAX_SCRATCH_BYTES:
        return None
    shape, ahead = (plan.in_channels, rows.size, cols.size), 0 if is_crowded else height
    params = DirectParams(
        rows=axis_params(rows),
        cols=axis_params(cols),
        images=_strides(plan, shape, min(ahead * rows.stride, rows.size), pitch, pack_images),
        grads=_strides(plan, (plan.out_channels, *grid[1:]), ahead, grad_pitch, pack_grads),
        out=_result_strides(plan, choice),
        groups=plan.groups,
        channels=choice.channels,
        passes=choice.passes,
        group_vectors=ceil_div(choice.channels, lanes),
        blocks=blocks,
        vectors=vectors,
        vector_sums=vector_sums,
        buffers=buffers,
    )
    work = work._replace(units=blocks.parts * vectors.parts)

    def bound(stored: WeightGradPlan) -> Write:
        program = grad_direct(variant._replace(out=stored.out_dtype))
        return partial(_write, program.bind(params, work, threads, scratch))

    return in_splits(plan, blocks.parts, bound, threads)
