"""The loop nest of the antialiased warp."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Generic, NamedTuple

from megarray.arrays import FLOAT32, FLOAT64, INT32, is_float
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call, program
from megarray.cpu.sample.antialiased.source import Box, prefetch_part, stage
from megarray.cpu.sample.antialiased.sums import Axis, Record, filtered
from megarray.cpu.sample.pixels import Image, PixelVariant, PlainPixels
from megarray.cpu.sample.store import Store, StoreParams, StoreVariant

MATRICES, INDICES = 2, 3  # These arrays follow the store's.


class Scratch(NamedTuple, Generic[Int]):
    records: Int
    staging: Int


class AntialiasParams(NamedTuple, Generic[Int]):
    out: StoreParams[Int]
    matrix_step: Int  # It is 0 if all outputs share a matrix.
    prefetches: Int
    scratch: Scratch[Int]


class AntialiasVariant(NamedTuple):
    interpolation: str
    border: str
    pixels: PixelVariant
    store: StoreVariant


def _weigh_block(
    xp: Lanes,
    records: Pointer,
    axes: Sequence[Axis],
    outputs: Box,
    box: Box,
    image: Image | None,
    strides: tuple[Value, int],
) -> None:
    """Fill a record for each row of ``outputs``. Taps outside an ``image`` get no weight."""
    (across, down), (pitch, size) = axes, strides
    x = xp.arange(xp.lanes(FLOAT32)) + xp.astype(outputs.left, INT32)
    with xp.loop(outputs.top, outputs.bottom) as y:
        record = Record(xp, records, axes, y - outputs.top)
        column, x_total = across.weigh(x, y, record.across)
        row, y_total = down.weigh(x, y, record.down)
        record.gains.store(0, 1.0 / (total := x_total * y_total))
        offsets = (row - xp.astype(box.top, INT32)) * xp.astype(pitch, INT32)
        record.offsets.store(0, offsets + (column - xp.astype(box.left, INT32)) * size)
        if image:
            with xp.when(~box.is_within(image)):
                shown = across.clear_outside(column, image.width, record.across)
                shown *= down.clear_outside(row, image.height, record.down)
                record.shares.store(0, (total - shown) / total)


def _block(
    xp: Lanes,
    call: Call,
    p: AntialiasParams[Value],
    variant: AntialiasVariant,
    axes: Sequence[Axis],
    pixels: PlainPixels,
    store: Store,
    origin: Pointer,
    outputs: Box,
) -> None:
    """Write a register of ``outputs`` in each of their rows."""
    lanes, image, records = store.lanes, pixels.image, call.buffer(p.scratch.records)
    dtype, bundle = variant.pixels.dtype, variant.pixels.bundle
    corners = (outputs.left, outputs.right - 1), (outputs.top, outputs.bottom - 1)
    (left, right), (top, bottom) = (axis.extent(*corners) for axis in axes)
    box, size = Box(left, top, right, bottom), bundle * dtype.itemsize
    has_background = variant.border == "constant"
    if has_background:
        with xp.when(~box.touches(image)):
            store.fill(*outputs)
    with xp.when(box.touches(image)) if has_background else nullcontext():
        source = xp.variable(origin + top * image.row_stride + left * size)
        pitch = xp.variable(image.row_stride)
        is_dense = (image.pixel_stride == size) & (xp.abs(pitch.value) * (bottom - top) < 2**30)
        with xp.when(~(is_dense & box.is_within(image, lanes // bundle + 1))):
            staging = call.buffer(p.scratch.staging)
            source.value = stage(xp, origin, image, box, variant.border, size, staging)
            pitch.value = (right - left) * size
        limits = image if has_background else None
        _weigh_block(xp, records, axes, outputs, box, limits, (pitch.value, size))
        following = box.moved(axes[0].drift, axes[1].drift)
        with xp.loop(outputs.top, outputs.bottom) as y:
            with xp.when((p.prefetches != 0) & is_dense):
                prefetch_part(xp, origin, image, following, y - outputs.top)
            record = Record(xp, records, axes, y - outputs.top)
            sums = filtered(xp, source.value.view(dtype), pitch.value, record, axes, bundle)
            gains = record.gains.load(0, lanes)
            values = [xp.variable(own * gains) for own in pixels.channels(sums)]
            if has_background:
                with xp.when(~box.is_within(image)):
                    shares = record.shares.load(0, lanes)
                    mixed = store.with_borders([value.value for value in values], shares)
                    for value, own in zip(values, mixed, strict=True):
                        value.value = own
            store.write(y * p.out.width + outputs.left, [value.value for value in values])


@program(AntialiasParams[int], quick=True)
def antialiased(
    xp: Lanes, call: Call, p: AntialiasParams[Value], variant: AntialiasVariant
) -> None:
    lanes, bundle, out = xp.lanes(FLOAT32), variant.pixels.bundle, preload(p.out)
    with call.boxes(3) as (output, rows, columns):
        pixels = PlainPixels(xp, call, variant.pixels, INDICES, output.start)
        matrix = call.array(MATRICES, FLOAT64) + output.start * p.matrix_step
        finite = not is_float(variant.pixels.dtype)
        axes = [Axis(xp, variant.interpolation, finite, matrix + 3 * i) for i in range(2)]
        with xp.loop(0, rows.count) as row, xp.loop(0, lanes // bundle) as tap:
            weights = Record(xp, call.buffer(p.scratch.records), axes, row).across
            weights.store((axes[0].taps + tap) * lanes, xp.constant(0, FLOAT32, lanes))
        # The last register of a row overlaps the one before, so the same task must write both.
        last_x = xp.maximum(out.width - lanes, 0)
        stop = xp.where(
            columns.start + columns.most > last_x, out.width, columns.start + columns.most
        )
        with xp.loop(columns.start, stop, lanes) as x, xp.loop(0, out.channels, bundle) as first:
            left, channel = xp.minimum(x, last_x), xp.minimum(first, out.channels - bundle)
            store = Store(xp, call, out, variant.store, output.start, channel)
            outputs = Box(left, rows.start, left + lanes, rows.start + rows.count)
            _block(xp, call, p, variant, axes, pixels, store, pixels.origin(channel), outputs)
