"""NHWC layers with few outputs to a group, as dot products whose lanes are input channels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from megarray.arrays import INT32, INT64, Array
from megarray.cpu.common import runs
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv.gemm import images_of, in_whole_words
from megarray.cpu.epilogue import FIRST_ARRAY, Ending, Store, finisher
from megarray.cpu.gemm.arithmetic import INT8, PAIRS, Arithmetic, arithmetic_of
from megarray.cpu.gemm.blocked import TASKS_PER_THREAD
from megarray.cpu.gemm.blocks import Blocks
from megarray.cpu.gemm.numbers import Numbers, buffer, lay_out
from megarray.cpu.gemm.patches import Patches
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import lane_sums
from megarray.cpu.runtime import Call, traced_quickly
from megarray.cpu.runtime.boxes import box_parameters, spans
from megarray.cpu.runtime.launch import MAX_SCRATCH_BYTES
from megarray.cpu.targets import current_target
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan
from megarray.prepacked import derived
from megarray.sizes import ceil_div, even_part

IMAGES, FILTERS, STARTS = range(FIRST_ARRAY, FIRST_ARRAY + 3)
MAX_PIXELS = 8  # of a tile: each takes a pointer
MAX_VECTORS = 4096  # of a filter, as each lane's round-off grows with them


class Tile(NamedTuple):
    """The sums that are in registers together."""

    pixels: int
    outputs: int
    has_all_outputs: bool

    @staticmethod
    def of(plan: ConvPlan) -> "Tile":
        registers, outputs = current_target().registers, plan.out_channels
        across = even_part(outputs // plan.groups, 4 if registers > 16 else 3)
        pixels = min(MAX_PIXELS, (registers - across - 2) // across)
        return Tile(pixels, across, across == outputs)


def _dots(
    xp: Lanes, call: Call, arithmetic: Arithmetic, patches: list[Pointer], filters: list[Pointer]
) -> list[Value]:
    """A register of partial sums for each patch and filter."""
    n, lane, lanes = Numbers(call), arithmetic.lane, xp.lanes(arithmetic.lane)
    totals = [[xp.variable(xp.constant(0, lane, lanes)) for _ in filters] for _ in patches]
    offsets, length = buffer(xp, call, "words").view(INT64), n.run_words
    with xp.loop(0, n.runs) as run:
        offset = offsets.load(run)
        for k, count in runs.vectors(xp, length, lanes):
            at, in_filter = opaque(offset + k * lane.itemsize), opaque(run * length + k)
            weights = [line.load(in_filter, lanes, count=count) for line in filters]
            for patch, sums in zip(patches, totals, strict=True):
                words = (patch + at).view(lane).load(0, lanes, count=count)
                for total, weight in zip(sums, weights, strict=True):
                    total.value = opaque(arithmetic.multiply_add(xp, total.value, words, weight))
    return [total.value for sums in totals for total in sums]


def _sum_group(
    xp: Lanes,
    call: Call,
    arithmetic: Arithmetic,
    tile: Tile,
    source: Pointer,
    group: Value,
    count: Value,
) -> None:
    """Write one group's sums for ``count`` pixels to their buffer, in the order of the result."""
    n, sums = Numbers(call), buffer(xp, call, "sums").view(arithmetic.lane)
    offsets, weights = buffer(xp, call, "patches").view(INT64), call.array(FILTERS, arithmetic.lane)
    outputs, filter_words, width = n.outputs, n.runs * n.run_words, tile.outputs
    start, stop = group * n.group_outputs, (group + 1) * n.group_outputs
    with xp.loop(0, count, tile.pixels) as first, xp.loop(start, stop, width) as column:
        pixels = (xp.minimum(first + i, count - 1) for i in range(tile.pixels))
        patches = [opaque(source + offsets.load(pixel)) for pixel in pixels]
        channel = xp.minimum(column, stop - width)
        filters = [opaque(weights + (channel + j) * filter_words) for j in range(width)]
        totals = lane_sums(_dots(xp, call, arithmetic, patches, filters))
        if tile.has_all_outputs:
            sums.store(first * outputs, totals)
        else:
            for i in range(tile.pixels):
                sums.store((first + i) * outputs + channel, totals[i * width : (i + 1) * width])


def _write_block(
    xp: Lanes, call: Call, arithmetic: Arithmetic, store: Store, first: Value, count: Value
) -> None:
    """Finish ``count`` sums as one flat run, along which the channels repeat."""
    n, lanes, channel = Numbers(call), xp.lanes(arithmetic.lane), xp.variable(0)
    sums, outputs = buffer(xp, call, "sums").view(arithmetic.lane), n.outputs
    advance = xp.index(lanes) % outputs
    for x, present in runs.vectors(xp, count, lanes):
        total = sums.load(x, lanes)
        if arithmetic.keeps_zero_points:
            total += call.array(STARTS, INT32).load(channel.value, lanes)
        store(first + x, total, store.channels(channel.value, lanes), present)
        moved = channel.value + advance
        channel.value = xp.where(moved < outputs, moved, moved - outputs)


@traced_quickly
def convolve(xp: Lanes, call: Call, ending: Ending, arithmetic: Arithmetic, tile: Tile) -> None:
    n, store, blocks = Numbers(call), Store(xp, call, ending), Blocks(xp, call, IMAGES)
    with call.tasks() as task:
        images, rows, cols = block = spans(xp, call, task, 3)
        count = images.count * rows.count * cols.count
        source = blocks.open(task, xp.index(0), block)
        with xp.loop(0, n.groups) as group:
            _sum_group(xp, call, arithmetic, tile, source + group * n.group_step, group, count)
        pixel = images.start * n.out_pixels + rows.start * n.out_cols + cols.start
        _write_block(xp, call, arithmetic, store, pixel * n.outputs, count * n.outputs)


def _arithmetic(plan: ConvPlan) -> Arithmetic:
    """Bytes only where the filters have no zero point to remove."""
    arithmetic = arithmetic_of(plan)
    is_signed = (plan.right.dtype, plan.right.zero_point) == (INT8, 0)
    return PAIRS if arithmetic.keeps_zero_points and not is_signed else arithmetic


def cost(plan: ConvPlan) -> float:
    """``gemm.cost`` for an NHWC layer on this kernel. Infinite if it cannot run."""
    arithmetic, run = _arithmetic(plan), images_of(plan).run()
    if arithmetic.limbs > 1:
        return math.inf
    tile, size = Tile.of(plan), current_target().vector_bytes
    vectors = plan.depth // run * ceil_div(run * arithmetic.left.itemsize, size)
    passes = plan.groups * ceil_div(plan.out_channels // plan.groups, tile.outputs)
    each_pass = vectors * (tile.outputs + 0.8) + 4 * tile.outputs
    return passes * each_pass if vectors <= MAX_VECTORS else math.inf


def _packer(
    plan: ConvPlan, arithmetic: Arithmetic, run: int, channels: Array
) -> tuple[str, Callable[[Array], tuple[Array, Array]]]:
    """A key, and a function for a weight's levels and the sums that cancel the images' zero."""
    arrange = in_whole_words(plan, run, arithmetic.word)
    zeros = np.reshape(plan.right.zero_point, (-1, 1, 1))
    left_zero = arithmetic.kept_zero(plan.left)

    def pack(weight: Array) -> tuple[Array, Array]:
        levels = arrange(weight)
        if levels.dtype != arithmetic.right:
            levels = np.subtract(levels, zeros, dtype=arithmetic.right, casting="unsafe")
        if not arithmetic.keeps_zero_points:
            return levels, None
        return levels, (levels.sum((1, 2), INT32) * -left_zero).take(channels)

    return f"dots {arithmetic} {run} {left_zero}", pack


def prepare(plan: ConvPlan, threads: int) -> Kernel | None:
    """For a plan with a finite ``cost``."""
    arithmetic, images, outputs = _arithmetic(plan), images_of(plan), plan.out_channels
    run, tile, size = images.run(), Tile.of(plan), arithmetic.lane.itemsize
    tasks = TASKS_PER_THREAD * (threads - 1) + 1
    left = Patches(images, plan.left, arithmetic, plan.out_pixels // tasks)
    block_pixels = math.prod(left.block) + 2 * MAX_PIXELS
    numbers = {
        **left.numbers,
        **box_parameters(left.grid, left.block),
        **lay_out(
            words=8 * plan.depth // run,
            patches=8 * block_pixels,
            sums=block_pixels * outputs * size,
            staged=left.nbytes,
        ),
        "word_count2": 1,  # only where each run starts is listed
        "runs": plan.depth // run,
        "run_words": ceil_div(run, arithmetic.word),
        "outputs": outputs,
        "groups": plan.groups,
        "group_outputs": outputs // plan.groups,
        "out_pixels": plan.out_pixels // plan.batch,
        "out_cols": images.cols.outputs,
        "nanoseconds": int(plan.out_pixels * cost(plan) / 6),
        "threads": threads,
    }
    if numbers["scratch"] > MAX_SCRATCH_BYTES:
        return None
    channels = np.arange(outputs + current_target().vector_bytes // size - 1) % outputs
    key, pack = _packer(plan, arithmetic, run, channels)
    finish = finisher(
        plan, lambda e, own: convolve(e, arithmetic, tile).bind(**numbers, **own), channels
    )

    def run_layer(x: Array, weight: Array, bias: Array, residual: Array) -> Array:
        return finish(bias, residual, contiguous(x), *derived(weight, key, pack))

    return Kernel("cpu.conv.dots", run_layer)
