"""The outer loops of the direct kernel::

task: one split of the pixels, times some vectors of channels
  for each block of the split, and each vector       stage what they cover
    for each pass, and each tile of taps
      add the block's terms to the tile's sums
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from megarray.arrays import DType
from megarray.cpu.common.sliding import AxisParams
from megarray.cpu.gemm.packing import pack_columns
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, Span, program
from megarray.cpu.weight_grad.direct.params import DirectParams, Strides
from megarray.cpu.weight_grad.direct.tiles import Pixels, Reach, Tiles
from megarray.cpu.weight_grad.direct.variant import DirectVariant
from megarray.cpu.weight_grad.splits import part

OUT, IMAGES, GRADS = range(3)


class Vector(NamedTuple):
    """So many ``channels``, from the ``first`` of ``group`` on."""

    group: Value
    first: Value
    channels: Value


def _reach(xp: Lanes, axis: AxisParams[Value], outputs: Span) -> Reach:
    """What some outputs read of the image."""
    first = outputs.start * axis.stride - axis.before
    stop = first + (outputs.count - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1
    first = xp.maximum(first, 0)
    return Reach(first, xp.maximum(xp.minimum(stop, axis.size) - first, 0))


class DirectNest:
    """The steps of one thread's tasks."""

    def __init__(
        self, xp: Lanes, call: Call, p: DirectParams[Value], variant: DirectVariant
    ) -> None:
        self.xp, self.call, self.p, self.variant = xp, call, p, variant
        self.lanes, self.zeros = xp.lanes(variant.total), call.buffer(p.buffers.zeros)
        self.tiles = Tiles(xp, p, variant, self.zeros)
        self.clear(self.zeros, p.buffers.images - p.buffers.zeros)

    def clear(self, first: Pointer, count: Value) -> None:
        lanes = self.xp.lanes(first.dtype)
        with self.xp.loop(0, count, lanes) as at:
            first.store(at, self.xp.constant(0, first.dtype, lanes))

    def run(self, task: Value) -> None:
        xp, p = self.xp, self.p
        split, (first, stop) = task // p.vectors.parts, part(xp, p.vectors, task % p.vectors.parts)
        sums = self.call.buffer(p.buffers.sums).view(self.variant.total)
        self.clear(sums, (stop - first) * p.vector_sums)
        with xp.loop(*part(xp, p.blocks, split)) as number:
            block = self.call.box(number, 3)
            with xp.loop(first, stop) as i:
                self.add_block(sums + (i - first) * p.vector_sums, self.vector(i), *block)
        with xp.loop(first, stop) as i:
            self.write(sums + (i - first) * p.vector_sums, self.vector(i), split)

    def vector(self, number: Value) -> Vector:
        xp, p, shared = self.xp, self.p, self.variant.groups
        if shared > 1:
            count = xp.minimum(p.groups - number * shared, shared) * p.channels
            return Vector(number * shared, xp.index(0), count)
        first = number % p.group_vectors * self.lanes
        return Vector(number // p.group_vectors, first, xp.minimum(p.channels - first, self.lanes))

    def stored(
        self, place: int, dtype: DType, p: Strides[Value], start: Value, *box: Reach
    ) -> Pixels:
        """A box of (channels, rows, columns) in the image at element ``start``."""
        channels, rows, cols = box
        start += channels.start * p.channel + rows.start * p.row + cols.start * p.pixel
        first = self.call.array(place, dtype) + start
        return Pixels(first, rows, cols, p.row, p.pixel, p.channel, channels.size)

    def staged(self, source: Pixels, p: Strides[Value], buffer: Value, pitch: Value) -> Pixels:
        """Stage a rectangle of ``source``. Whole rows are moved as one run."""
        xp, total, height, width = self.xp, self.variant.total, source.rows.size, source.cols.size
        first, is_flat = self.call.buffer(buffer).view(total), width * p.pixel == p.row
        with xp.loop(0, xp.where(is_flat, 1, height)) as y:
            pack_columns.call(
                xp,
                p.pack,
                panel=first + y * width * pitch,
                pitch=pitch * total.itemsize,
                source=source.first + y * p.row,
                stride=xp.maximum(p.channel, p.pixel) * source.first.dtype.itemsize,
                columns=source.channels,
                depth=xp.where(is_flat, height * width, width),
                zeros=self.zeros,
                sums_columns=xp.index(0),
            )
        return source._replace(
            first=first, row_step=width * pitch, step=pitch, channel_step=xp.index(1)
        )

    @contextmanager
    def each_tile(self, sums: Pointer) -> Iterator[tuple[Pointer, Value, Value, Value]]:
        """Loop over a vector's tiles, as their sums, their first pass and their first tap."""
        xp, p, variant, tile = self.xp, self.p, self.variant, self.xp.variable(sums)
        with (
            xp.loop(0, p.passes, variant.passes) as number,
            xp.loop(0, p.rows.kernel, variant.height) as i,
        ):
            with xp.loop(0, p.cols.kernel, variant.width) as j:
                yield tile.value, number, i, j
                tile.value += variant.passes * variant.height * variant.width * self.lanes

    def add_block(self, sums: Pointer, vector: Vector, image: Span, rows: Span, cols: Span) -> None:
        xp, p, variant = self.xp, self.p, self.variant
        along = Reach(vector.group * p.channels + vector.first, vector.channels)
        groups = xp.minimum(p.groups - vector.group, variant.groups)
        others = Reach(vector.group * p.passes, groups * p.passes)
        inputs, outputs = (others, along) if variant.by_outputs else (along, others)
        read = inputs, _reach(xp, p.rows, rows), _reach(xp, p.cols, cols)
        images = self.stored(IMAGES, variant.images, p.images, image.start * p.images.image, *read)
        read = outputs, Reach(rows.start, rows.count), Reach(cols.start, cols.count)
        grads = self.stored(GRADS, variant.grads, p.grads, image.start * p.grads.image, *read)
        if variant.staged and not variant.by_outputs:
            images = self.staged(images, p.images, p.buffers.images, xp.index(self.lanes))
        if variant.staged and (variant.by_outputs or variant.groups > 1):
            grads = self.staged(grads, p.grads, p.buffers.grads, p.grad_pitch)
        with self.each_tile(sums) as (tile, number, i, j):
            if variant.by_outputs:
                self.tiles.add(tile, images.from_channel(number), grads, i, j)
            else:
                self.tiles.add(tile, images, grads.from_channel(number), i, j)

    def write(self, sums: Pointer, vector: Vector, split: Value) -> None:
        """Store each lane's taps where its filter has them."""
        xp, p, variant, lanes = self.xp, self.p, self.variant, self.lanes
        out, places = self.call.array(OUT, variant.out), xp.stack(xp.int64, lanes)
        with xp.loop(0, vector.channels) as lane:
            group, c = (lane // p.channels, lane % p.channels) if variant.groups > 1 else (0, lane)
            start = split * p.out.split + (vector.group + group) * p.out.group
            places.store(lane, start + (vector.first + c) * p.out.lane)
        with self.each_tile(sums) as (tile, number, i, j), xp.loop(0, variant.passes) as n:
            first = out + (number + n) * p.out.each_pass
            with xp.loop(0, xp.minimum(p.rows.kernel - i, variant.height)) as r:
                with xp.loop(0, xp.minimum(p.cols.kernel - j, variant.width)) as k:
                    tap = first + ((i + r) * p.cols.kernel + j + k) * p.out.tap
                    values = tile + ((n * variant.height + r) * variant.width + k) * lanes
                    with xp.loop(0, vector.channels) as lane:
                        tap.store(places.load(lane), xp.astype(values.load(lane), variant.out))


@program(DirectParams[int], quick=True)
def grad_direct(xp: Lanes, call: Call, p: DirectParams[Value], variant: DirectVariant) -> None:
    nest = DirectNest(xp, call, p, variant)
    with call.tasks() as task:
        nest.run(task)
