"""Depthwise layers in NHWC that sum many channels in float32, a tile of pixels at a time.

A tile's sums for one register of channels stay in registers, so each load serves all its windows.
The channels are the innermost loop, which keeps to the order of memory.
"""

from functools import partial
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, Array, DType, is_float
from megarray.cpu.common.buffers import CACHE_LINE, odd_lines
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv.direct.weights import LinePacker
from megarray.cpu.conv.direct.words import Words
from megarray.cpu.epilogue import FIRST_ARRAY, EpilogueSpec, ProductLaunch, Store
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.opaque import accumulate, opaque
from megarray.cpu.runtime import Call, Work, program
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.prepacked import derived
from megarray.sizes import ceil_div, even_part, round_up

IMAGES, WEIGHTS = range(FIRST_ARRAY, FIRST_ARRAY + 2)
WIDTHS = (7, 8, 4)  # A tile has so many columns.
MAX_SIDE, MAX_STRIDE = 7, 2
TASK_COLUMNS = 512
MAX_WASTE, FEW_REGISTERS, SMALL_SIDE, FEW_COLUMNS = 1.2, 7, 14, 64


class TileAxis(NamedTuple):
    """A tile has so many ``outputs`` along an axis."""

    outputs: int
    kernel: int
    stride: int

    @property
    def inputs(self) -> int:
        return (self.outputs - 1) * self.stride + self.kernel

    def windows(self, place: int) -> list[tuple[int, int]]:
        """Each output whose window holds an input, with its tap."""
        taps = ((output, place - output * self.stride) for output in range(self.outputs))
        return [(output, tap) for output, tap in taps if 0 <= tap < self.kernel]


class ImageAxis(NamedTuple, Generic[Int]):
    size: Int
    before: Int
    outputs: Int


class ChannelwiseParams(NamedTuple, Generic[Int]):
    rows: ImageAxis[Int]
    cols: ImageAxis[Int]
    channels: Int
    weight_pitch: Int
    prefetches: Int


class Tiles:
    def __init__(
        self,
        xp: Lanes,
        call: Call,
        p: ChannelwiseParams[Value],
        rows: TileAxis,
        cols: TileAxis,
        dtype: DType,
        spec: EpilogueSpec,
    ) -> None:
        self.xp, self.p, self.rows, self.cols = xp, p, rows, cols
        self.store, self.lanes = Store(xp, call, spec), xp.lanes(FLOAT32)
        self.weights, self.zeros = (
            call.array(WEIGHTS, FLOAT32).aligned(),
            xp.stack(dtype, self.lanes),
        )
        self.zeros.store(0, xp.constant(0, dtype, self.lanes))
        self.pixel = preload(p.channels) * dtype.itemsize
        self.pitch = preload(p.weight_pitch) * FLOAT32.itemsize

    def _filter_row(self, first: Pointer) -> tuple[list[Value], Pointer]:
        row = []
        for _ in range(self.cols.kernel):
            row.append(first.load(0, self.lanes))
            first = opaque(first.skip(self.pitch))
        return row, first

    def _sums(self, corner: Pointer, top: Value, left: Value, channel: Value) -> list[list[Value]]:
        xp, p, rows, cols, edge = self.xp, self.p, self.rows, self.cols, self.cols.kernel // 2
        sums = [[xp.constant(0, FLOAT32, self.lanes)] * cols.outputs for _ in range(rows.outputs)]
        filters, weights = [], self.weights + channel
        for i in range(rows.inputs):
            if i < rows.kernel:
                row, weights = self._filter_row(weights)
                filters.append(row)
            has_row = _is_below(opaque(top) + i, p.rows.size)
            at = corner.skip(i * p.cols.size * self.pixel).where(has_row, self.zeros)
            step = xp.where(has_row, self.pixel, 0)
            for j in range(cols.inputs):
                source = at = opaque(at.skip(step) if j else at)
                if not edge <= j < cols.inputs - edge:
                    source = at.where(_is_below(opaque(left) + j, p.cols.size), self.zeros)
                pixels = xp.astype(source.load(0, self.lanes), FLOAT32)
                for y, down in rows.windows(i):
                    for x, across in cols.windows(j):
                        sums[y][x] = accumulate(sums[y][x], pixels, filters[down][across])
        return sums

    def _prefetch(self, inputs: Pointer, out: Value, done: Value) -> None:
        """Ask for a share of the next band's rows, in order. A row has ``done`` so many outputs."""
        height, count = self.rows.outputs, self.rows.outputs * self.cols.outputs * self.lanes
        strides = self.rows.stride * self.cols.stride
        inputs, out = opaque(inputs + done * height * strides), opaque(out + done * height)
        for at in range(0, count * strides, CACHE_LINE // inputs.dtype.itemsize):
            inputs.prefetch(at, level=2)
        for at in range(0, count, CACHE_LINE // self.store.out.dtype.itemsize):
            self.store.prefetch(out + at, level=2)

    def run(self, image: Pointer, first_row: Value, y: Value, x: Value) -> None:
        """Make the tile at (y, x) of an image, whose outputs start at ``first_row`` of all."""
        xp, p, channels = self.xp, self.p, preload(self.p.channels)
        top, left = y * self.rows.stride - p.rows.before, x * self.cols.stride - p.cols.before
        corner = image.skip((top * p.cols.size + left) * self.pixel)
        first = ((first_row + y) * p.cols.outputs + x) * channels
        below = image.skip((top + self.rows.inputs) * p.cols.size * self.pixel)
        next_out = (first_row + y + self.rows.outputs) * p.cols.outputs * channels
        with xp.loop(0, channels, self.lanes) as start:
            channel = xp.minimum(start, channels - self.lanes)  # The last ones overlap.
            with xp.when(p.prefetches != 0):
                self._prefetch(below, next_out, x * channels + start * self.cols.outputs)
            sums = self._sums(corner + channel, top, left, channel)
            numbers = self.store.channels(channel, self.lanes)
            for i, row in enumerate(sums):
                with xp.when(y + i < p.rows.outputs, likely=True):
                    at = first + channel + i * p.cols.outputs * channels
                    for total in row:
                        self.store(at, total, numbers)
                        at = opaque(at + channels)


def _is_below(place: Value, size: Value) -> Value:
    """Whether ``0 <= place < size``."""
    return place.view(place.xp.uint64) < size.view(place.xp.uint64)


@program(ChannelwiseParams[int], quick=True)
def convolve(
    xp: Lanes,
    call: Call,
    p: ChannelwiseParams[Value],
    rows: TileAxis,
    cols: TileAxis,
    dtype: DType,
    spec: EpilogueSpec,
) -> None:
    tiles = Tiles(xp, call, p, rows, cols, dtype, spec)
    with call.boxes(3) as (number, band, chunk):
        image = call.array(IMAGES, dtype).skip(
            number.start * p.rows.size * p.cols.size * tiles.pixel
        )
        with xp.loop(chunk.start, chunk.start + chunk.count, cols.outputs) as start:
            x = xp.minimum(start, p.cols.outputs - cols.outputs)  # The last tiles overlap.
            tiles.run(image, number.start * p.rows.outputs, band.start, x)


def _suits(axis: WindowAxis) -> bool:
    is_small = axis.kernel <= MAX_SIDE and axis.stride <= MAX_STRIDE and axis.dilation == 1
    return is_small and max(axis.before, axis.after) <= axis.kernel // 2


def supports(plan: ConvPlan) -> bool:
    return (
        plan.format == "NHWC"
        and is_float(plan.left.dtype)
        and plan.accumulator == FLOAT32
        and plan.in_channels == plan.out_channels == plan.groups >= current_target().lanes(FLOAT32)
        and _suits(plan.rows)
        and _suits(plan.cols)
        and plan.cols.outputs >= min(WIDTHS)
    )


def _width(cols: WindowAxis) -> int:
    widths = (n for n in WIDTHS if n <= cols.outputs)
    return min(widths, key=lambda n: ceil_div(cols.outputs, n) * (n + 2))


def preferred(plan: ConvPlan) -> bool:
    """Direct convolution's flat rows waste no lane, and stay on cache lines at any width.

    It also takes large filters in taller tiles, and streams wide images from memory faster.
    """
    lanes, channels, cols = current_target().lanes(FLOAT32), plan.groups, plan.cols
    made = round_up(channels, lanes) * round_up(cols.outputs, _width(cols))
    is_light = cols.stride == 1 and plan.depth <= 9
    straddles = is_light and channels % lanes != 0 and channels < FEW_REGISTERS * lanes
    is_square = min(plan.rows.kernel, cols.kernel) > 2
    is_large = max(plan.rows.outputs, cols.outputs) > SMALL_SIDE
    is_heavy = plan.depth > 25 and is_large
    has_long_rows = plan.depth <= 9 and cols.size > FEW_COLUMNS
    is_full = made < MAX_WASTE * channels * cols.outputs
    return is_square and is_full and not (straddles or is_heavy or has_long_rows)


class Channelwise:
    """A layer that this kernel ``supports``."""

    def __init__(self, plan: ConvPlan, threads: int) -> None:
        rows, cols, channels = plan.rows, plan.cols, plan.groups
        shares_rows = rows.kernel > rows.stride + 1 and current_target().registers > 16
        height, width = 2 if shares_rows else 1, _width(cols)
        tile = TileAxis(height, rows.kernel, rows.stride), TileAxis(width, cols.kernel, cols.stride)
        pitch = odd_lines(channels, FLOAT32.itemsize)
        self._packer = LinePacker(plan, Words.of(plan), plan.depth, np.arange(channels), pitch)
        down, across = (ImageAxis(axis.size, axis.before, axis.outputs) for axis in (rows, cols))
        registers = plan.out_pixels * channels / current_target().lanes(FLOAT32)
        work = Work.in_boxes(
            (plan.batch, rows.outputs, cols.outputs),
            (1, height, even_part(cols.outputs, TASK_COLUMNS, width)),
            registers * (1 + 0.16 * plan.depth),
        )
        image_bytes = rows.size * cols.size * channels * plan.left.dtype.itemsize
        is_far = plan.batch * image_bytes > current_tuning().caches.far
        params = ChannelwiseParams(
            down, across, channels, pitch, is_far and cols.outputs <= TASK_COLUMNS
        )
        self._launch = ProductLaunch(
            plan, partial(convolve, *tile, plan.left.dtype), params, work.grouped(), threads
        )

    def write(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
    ) -> None:
        lines = derived(weight, self._packer.key, self._packer.pack, qparams)
        self._launch.run(out, qparams, bias, residual, contiguous(images), lines)


def prepare(plan: ConvPlan, threads: int) -> Write:
    return Channelwise(plan, threads).write
