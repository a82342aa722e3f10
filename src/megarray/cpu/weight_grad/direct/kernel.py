"""The outer loops of the direct kernel::

task: one split of the pixels, times some vectors of channels
  for each block of the split, and each vector       stage what they cover
    for each pass, and each tile of taps
      add the block's terms to the tile's sums
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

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


def _box(
    array: Pointer, p: Strides[Value], image: Value, channels: Reach, rows: Reach, cols: Reach
) -> Pixels:
    start = image * p.image + channels.start * p.channel + rows.start * p.row + cols.start * p.pixel
    return Pixels(array + start, rows, cols, p.row, p.pixel, p.channel, channels.size)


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
        starts, ends = self.channels(self.vector(first)), self.channels(self.vector(stop - 1))
        inputs, outputs = (
            Reach(a.start, b.start + b.size - a.start) for a, b in zip(starts, ends, strict=True)
        )
        with xp.loop(*part(xp, p.blocks, split)) as number:
            images, grads = self.block(inputs, outputs, *self.call.box(number, 3))
            with xp.loop(first, stop) as i:
                own_inputs, own_outputs = self.channels(self.vector(i))
                self.add_vector(
                    sums + (i - first) * p.vector_sums,
                    images.of_channels(own_inputs.start - inputs.start, own_inputs.size),
                    grads.of_channels(own_outputs.start - outputs.start, own_outputs.size),
                )
        with xp.loop(first, stop) as i:
            self.write(sums + (i - first) * p.vector_sums, self.vector(i), split)

    def vector(self, number: Value) -> Vector:
        xp, p, shared = self.xp, self.p, self.variant.groups
        if shared > 1:
            count = xp.minimum(p.groups - number * shared, shared) * p.channels
            return Vector(number * shared, xp.index(0), count)
        first = number % p.group_vectors * self.lanes
        return Vector(number // p.group_vectors, first, xp.minimum(p.channels - first, self.lanes))

    def channels(self, vector: Vector) -> tuple[Reach, Reach]:
        """The channels of the images, and of the gradient, that a vector's sums take."""
        p, variant = self.p, self.variant
        along = Reach(vector.group * p.channels + vector.first, vector.channels)
        groups = self.xp.minimum(p.groups - vector.group, variant.groups)
        others = Reach(vector.group * p.passes, groups * p.passes)
        return (others, along) if variant.by_outputs else (along, others)

    def block(
        self, inputs: Reach, outputs: Reach, image: Span, rows: Span, cols: Span
    ) -> tuple[Pixels, Pixels]:
        """What a block covers of some channels of the images and of the gradient."""
        xp, p, variant = self.xp, self.p, self.variant
        box = inputs, _reach(xp, p.rows, rows), _reach(xp, p.cols, cols)
        images = _box(self.call.array(IMAGES, variant.images), p.images, image.start, *box)
        box = outputs, Reach(rows.start, rows.count), Reach(cols.start, cols.count)
        grads = _box(self.call.array(GRADS, variant.grads), p.grads, image.start, *box)
        if not variant.spread:
            return images, grads
        images = self.spread(images, p.buffers.images, p.images.pitch)
        return images, self.spread(grads, p.buffers.grads, p.grads.pitch)

    def spread(self, source: Pixels, buffer: Value, pitch: Value) -> Pixels:
        """Copy a rectangle of NHWC, so that its pixels are ``pitch`` apart."""
        first, width = self.call.buffer(buffer).view(source.first.dtype), source.cols.size
        with self.xp.loop(0, source.rows.size) as y, self.xp.loop(0, width) as x:
            pixel = source.first + (y * source.row_step + x * source.step)
            (first + (y * width + x) * pitch).copy_from(pixel, source.channels)
        return source._replace(first=first, row_step=width * pitch, step=pitch)

    def staged(self, source: Pixels, p: Strides[Value], buffer: Value) -> Pixels:
        """Stage a rectangle of one vector's channels. Whole rows are moved as one run."""
        pitch = p.pitch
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

    def add_vector(self, sums: Pointer, images: Pixels, grads: Pixels) -> None:
        p, variant = self.p, self.variant
        if variant.staged and not variant.by_outputs:
            images = self.staged(images, p.images, p.buffers.images)
        if variant.staged and (variant.by_outputs or variant.groups > 1):
            grads = self.staged(grads, p.grads, p.buffers.grads)
        with self.each_tile(sums) as (tile, number, i, j):
            if variant.by_outputs:
                self.tiles.add(
                    tile, images.of_channels(number, images.channels - number), grads, i, j
                )
            else:
                self.tiles.add(
                    tile, images, grads.of_channels(number, grads.channels - number), i, j
                )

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
