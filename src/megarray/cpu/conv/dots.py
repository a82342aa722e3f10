"""NHWC layers with few outputs to a group, as dot products whose lanes are input channels."""

import math
from functools import partial
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import INT32, Array
from megarray.cpu.common import runs
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.sums import RunningSums, in_rows, is_long
from megarray.cpu.conv.implicit_gemm import images_of, in_whole_words
from megarray.cpu.epilogue import FIRST_ARRAY, EpilogueSpec, ProductLaunch, Store, left_zero_point
from megarray.cpu.gemm.arithmetic import Arithmetic, arithmetic_of, levels_fit_int8
from megarray.cpu.gemm.blocks import BlockBuffers, Blocks, PatchParams, Steps
from megarray.cpu.gemm.driver import TASKS_PER_THREAD
from megarray.cpu.gemm.patches import Patches
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import lane_sums
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Call, Work, lay_out, program
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import derived
from megarray.sizes import ceil_div, even_part

IMAGES, FILTERS, FILTER_SUMS = range(FIRST_ARRAY, FIRST_ARRAY + 3)
MAX_PIXELS = 8  # Each pixel of a tile takes a pointer.


class DotTile(NamedTuple):
    """The sums that are in registers together."""

    pixels: int
    outputs: int
    has_all_outputs: bool

    @staticmethod
    def of(plan: ConvPlan) -> "DotTile":
        registers, outputs = current_target().registers, plan.out_channels
        across = even_part(outputs // plan.groups, 4 if registers > 16 else 3)
        pixels = min(MAX_PIXELS, (registers - across - 2) // across)
        return DotTile(pixels, across, across == outputs)


class DotBuffers(NamedTuple, Generic[Int]):
    blocks: BlockBuffers[Int]
    sums: Int


class DotParams(NamedTuple, Generic[Int]):
    """A patch is so many ``runs`` of neighbouring words."""

    left: PatchParams[Int]
    runs: Int
    run_words: Int
    outputs: Int
    groups: Int
    group_outputs: Int
    left_shift: Int
    buffers: DotBuffers[Int]


class Sums:
    """A block's sums, in a buffer and in the order of the result."""

    def __init__(
        self, xp: Lanes, call: Call, p: DotParams[Value], arithmetic: Arithmetic, long: bool
    ) -> None:
        self.long = long
        self.xp, self.call, self.p, self.arithmetic = xp, call, p, arithmetic
        self.blocks = Blocks(xp, call, p.left, p.buffers.blocks)

    def _buffer(self) -> Pointer:
        return self.call.buffer(self.p.buffers.sums).view(self.arithmetic.lane)

    def _dots(self, patches: list[Pointer], filters: list[Pointer]) -> list[Value]:
        """A register of partial sums for each patch and filter."""
        xp, lane, multiply_add = self.xp, self.arithmetic.lane, self.arithmetic.multiply_add
        lanes, offsets, length = xp.lanes(lane), self.blocks.word_offsets, preload(self.p.run_words)
        running = RunningSums(
            xp, [xp.constant(0, lane, lanes)] * (len(patches) * len(filters)), self.long
        )
        totals = in_rows(running.totals, len(filters))
        with xp.loop(0, preload(self.p.runs)) as run:
            offset = offsets.load(run)
            for k, count in runs.vectors(xp, length, lanes):
                at, in_filter = opaque(offset + k * lane.itemsize), opaque(run * length + k)
                weights = [line.load(in_filter, lanes, count=count) for line in filters]
                for patch, sums in zip(patches, totals, strict=True):
                    words = (patch + at).view(lane).load(0, lanes, count=count)
                    for total, weight in zip(sums, weights, strict=True):
                        total.value = opaque(multiply_add(xp, total.value, words, weight))
                running.end_step()
        return running.values()

    def add_group(self, tile: DotTile, source: Pointer, group: Value, count: Value) -> None:
        """Make one group's sums for ``count`` pixels."""
        xp, p, sums, offsets = self.xp, self.p, self._buffer(), self.blocks.patch_offsets
        weights = self.call.array(FILTERS, self.arithmetic.lane)
        outputs, filter_words, width = preload(p.outputs), p.runs * p.run_words, tile.outputs
        start, stop = group * p.group_outputs, (group + 1) * p.group_outputs
        with xp.loop(0, count, tile.pixels) as first, xp.loop(start, stop, width) as column:
            pixels = (xp.minimum(first + i, count - 1) for i in range(tile.pixels))
            patches = [opaque(source + offsets.load(pixel)) for pixel in pixels]
            channel = xp.minimum(column, stop - width)
            filters = [opaque(weights + (channel + j) * filter_words) for j in range(width)]
            totals = lane_sums(self._dots(patches, filters))
            if tile.has_all_outputs:
                sums.store(first * outputs, totals)
            else:
                for i in range(tile.pixels):
                    sums.store((first + i) * outputs + channel, totals[i * width : (i + 1) * width])

    def write(self, store: Store, pixel: Value, count: Value) -> None:
        """Finish ``count`` pixels as one flat run, along which the channels repeat."""
        xp, sums, outputs = self.xp, self._buffer(), preload(self.p.outputs)
        lanes, channel = xp.lanes(sums.dtype), xp.variable(0)
        first, advance = pixel * outputs, xp.index(lanes) % outputs
        kept_zero = xp.astype(left_zero_point(xp, self.call) + self.p.left_shift, INT32)
        for x, present in runs.vectors(xp, count * outputs, lanes):
            total = sums.load(x, lanes)
            if self.arithmetic.keeps_zero_points:
                total -= self.call.array(FILTER_SUMS, INT32).load(channel.value, lanes) * kept_zero
            store(first + x, total, store.channels(channel.value, lanes), present)
            moved = channel.value + advance
            channel.value = xp.where(moved < outputs, moved, moved - outputs)


@program(DotParams[int], quick=True)
def convolve(
    xp: Lanes,
    call: Call,
    p: DotParams[Value],
    spec: EpilogueSpec,
    arithmetic: Arithmetic,
    tile: DotTile,
    long: bool,
) -> None:
    store, sums = Store(xp, call, spec), Sums(xp, call, p, arithmetic, long)
    with call.tasks() as task:
        images, rows, cols = block = call.box(task, 3)
        count = images.count * rows.count * cols.count
        source = sums.blocks.open(task, call.array(IMAGES, xp.uint8), block)
        with xp.loop(0, p.groups) as group:
            sums.add_group(tile, source + group * p.left.group_step, group, count)
        sums.write(store, sums.blocks.first_pixel(block), count)


def _arithmetic(plan: ConvPlan) -> Arithmetic:
    return arithmetic_of(plan, bytes=levels_fit_int8(plan.right))


def _vectors(plan: ConvPlan, arithmetic: Arithmetic) -> int:
    """The registers that one filter fills."""
    run = images_of(plan).run()
    return plan.depth // run * ceil_div(run, current_target().lanes(arithmetic.left))


def supports(plan: ConvPlan) -> bool:
    return _arithmetic(plan).limbs == 1


def cost(plan: ConvPlan) -> float:
    """The time for one output pixel of an NHWC layer, as ``Costs`` counts."""
    tile, vectors = DotTile.of(plan), _vectors(plan, _arithmetic(plan))
    passes = plan.groups * ceil_div(plan.out_channels // plan.groups, tile.outputs)
    each_pass = vectors * (tile.outputs + 0.8) + current_tuning().costs.transpose * tile.outputs
    return passes * each_pass


class Dots:
    """An NHWC layer that this kernel ``supports``."""

    def __init__(self, plan: ConvPlan, threads: int) -> None:
        arithmetic, images, outputs = _arithmetic(plan), images_of(plan), plan.out_channels
        self._plan, self._arithmetic, run = plan, arithmetic, images.run()
        tasks = TASKS_PER_THREAD * (threads - 1) + 1
        left = Patches(images, plan.left.dtype, arithmetic, plan.out_pixels // tasks)
        pixels = math.prod(left.block) + 2 * MAX_PIXELS
        sizes = left.buffer_sizes(plan.depth // run, pixels)
        buffers, self.scratch = lay_out(
            DotBuffers(sizes, pixels * outputs * arithmetic.lane.itemsize)
        )
        down, across, _ = left.params.word_loops  # Only where each run starts is listed.
        self.params = DotParams(
            left=left.params._replace(word_loops=(down, across, Steps(1, 0))),
            runs=plan.depth // run,
            run_words=ceil_div(run, arithmetic.word),
            outputs=outputs,
            groups=plan.groups,
            group_outputs=outputs // plan.groups,
            left_shift=arithmetic.left_shift(plan.left.dtype),
            buffers=buffers,
        )
        self.work = Work.in_boxes(left.grid, left.block, plan.out_pixels * cost(plan) / 6)
        self._channels = np.arange(outputs + current_target().lanes(arithmetic.lane) - 1) % outputs
        self._arrange = partial(in_whole_words, plan, run, arithmetic.word)
        self._key = f"dots {arithmetic} {run}"
        variant = arithmetic, DotTile.of(plan), is_long(plan, _vectors(plan, arithmetic))
        self._launch = ProductLaunch(
            plan,
            lambda spec: convolve(spec, *variant),
            self.params,
            self.work,
            threads,
            self.scratch,
            self._channels,
        )

    def _pack(self, weight: Array, qparams: QParams) -> tuple[Array, Array]:
        """A weight's levels, and the sums that cancel the images' zero point."""
        plan, arithmetic, levels = self._plan, self._arithmetic, self._arrange(weight, qparams)
        if levels.dtype != arithmetic.right or plan.right.zero_point != 0:
            zeros = np.reshape(qparams.weight_zero_point, (-1, 1, 1))
            levels = np.subtract(levels, zeros, dtype=arithmetic.right, casting="unsafe")
        if not arithmetic.keeps_zero_points:
            return levels, None
        return levels, levels.sum((1, 2), INT32).take(self._channels)

    def write(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
    ) -> None:
        filters, sums = derived(weight, self._key, self._pack, qparams)
        self._launch.run(out, qparams, bias, residual, contiguous(images), filters, sums)


def prepare(plan: ConvPlan, threads: int) -> Write | None:
    layer = Dots(plan, threads)
    return layer.write if layer.scratch <= MAX_SCRATCH_BYTES else None
