"""Pooling in strips of flat rows, so that no layout or channel count leaves lanes idle.

A window is combined one axis at a time. Small windows take one pass: each row is combined along
the window and kept in a register for the windows below. Others are first combined down the rows,
into scratch, and then along them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Generic, NamedTuple

from megarray.cpu.common.sliding import ImageParams, PaddedPlanes, Pattern, each_width, runs, strips
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.pool.arithmetic import IMAGES, OUT, PoolTypes, Totals
from megarray.cpu.runtime import Call, program


class StripVariant(NamedTuple):
    types: PoolTypes
    rows: int  # The window's height is unrolled, unless this is 0. So is its width.
    new_rows: int  # The window above does not share so many rows.
    cols: int
    new_cols: int  # No other strip reads so many taps of a row first.
    pattern: Pattern  # It picks the phases of the stride, or only the first after combining.
    one_pass: bool
    masks: bool  # The only pass masks its loads, to read padding.


class StripParams(NamedTuple, Generic[Int]):
    image: ImageParams[Int]
    out_length: Int
    pitch: Int
    by_pixel: Int


class Band(NamedTuple):
    """``rows`` rows of windows from row ``top`` on, in ``planes`` planes from ``plane`` on."""

    plane: Value
    planes: Value
    top: Value
    rows: Value


class Pooling:
    """What is done to one strip of a band."""

    def __init__(self, xp: Lanes, call: Call, p: StripParams[Value], variant: StripVariant) -> None:
        self.xp, self.variant, rows = xp, variant, p.image.rows
        self.totals, self.lanes = Totals(xp, call, variant.types), xp.lanes(variant.types.total)
        dtype, fill = variant.types.encoding.dtype, self.totals.fill
        self.sources = range(0, variant.pattern.sources(self.lanes) * self.lanes, self.lanes)
        vectors = len(self.sources) if variant.one_pass else 1
        self.images = PaddedPlanes(
            xp, p.image, call.array(IMAGES, dtype), xp.splat(fill, self.lanes), vectors
        )
        self.image_height, self.stride = rows.size, rows.stride
        self.height, self.width = rows.kernel, p.image.cols.kernel
        self.pixel, self.out_length, self.pitch = p.image.pixel, p.out_length, p.pitch
        self.out_size = rows.outputs * p.out_length

    def window(self, unrolled: int, taps: Value, read: Callable[..., Value]) -> Value:
        """``read(tap)`` for each tap, combined."""
        if unrolled:
            return self.totals.merged([read(tap) for tap in range(unrolled)])
        total = self.xp.variable(read(0))
        with self.xp.loop(1, taps - 3, 4) as tap:
            total.value = self.totals.merged(
                [total.value, self.totals.merged([read(tap + i) for i in range(4)])]
            )
        with self.xp.loop(taps - (taps - 1) % 4, taps) as tap:
            total.value = self.totals.merged([total.value, read(tap)])
        return total.value

    def offset(self, first: int, tap: Value | int) -> Value:
        return self.pixel * tap + first

    def along(self, read: Callable[..., Value]) -> Value:
        """The windows of a strip, combined along a row that has vectors ``read(first, tap)``."""
        cols, pattern, sources = self.variant.cols, self.variant.pattern, self.sources
        if len(pattern.picks) > 1:
            return self.totals.merged(
                pattern.taps(cols, lambda tap: [read(k, tap) for k in sources])
            )
        every_window = [self.window(cols, self.width, partial(read, first)) for first in sources]
        return pattern.apply(every_window)[0][0]

    @contextmanager
    def down(self, band: Band, read: Callable[[Value], Value]) -> Iterator[tuple[Value, Value]]:
        """Loop over a band, with ``read(y)`` combined over each window's rows."""
        xp, variant = self.xp, self.variant
        shared = [xp.variable(read(band.top + i)) for i in range(variant.rows - variant.new_rows)]
        with xp.loop(0, band.rows) as row:
            y = band.top + row * self.stride
            if not variant.rows:
                yield row, self.window(0, self.height, lambda i: read(y + i))
                return
            taken = [kept.value for kept in shared]
            taken += [read(y + i) for i in range(len(shared), variant.rows)]
            for kept, value in zip(shared, taken[variant.new_rows :], strict=True):
                kept.value = value
            yield row, self.totals.merged(taken)

    def bind_finish(self, band: Band, widths: Value) -> Callable[..., Value]:
        """``finish(row, total)``, for windows that hold ``widths`` columns of the image."""
        xp, totals, compute_dtype = self.xp, self.totals, self.variant.types.compute_dtype
        if not totals.types.counts_pixels:
            divisor = totals.divisor(totals.area)
            return lambda row, total: totals.finished(total, divisor)
        widths = xp.astype(widths, compute_dtype)
        if totals.types.overhangs:
            return partial(self._finish_overhanging, band, widths)
        usual = totals.divisor(widths * xp.astype(self.height, compute_dtype))

        def finish(row: Value, total: Value) -> Value:
            y, by = band.top + row * self.stride, xp.variable(usual)
            with xp.when((y < 0) | (y > self.image_height - self.height), likely=False):
                height = xp.minimum(y + self.height, self.image_height) - xp.maximum(y, 0)
                by.value = totals.divisor(widths * xp.astype(height, compute_dtype))
            return totals.finished(total, by.value)

        return finish

    def _finish_overhanging(self, band: Band, widths: Value, row: Value, total: Value) -> Value:
        xp, totals = self.xp, self.totals
        height = xp.minimum(totals.bottom - band.top - row * self.stride, self.height)
        count = widths * xp.astype(height, widths.dtype)
        return totals.finished(totals.without_overhang(total, count), totals.divisor(count))

    def marks(self, column: Value, inside: Value) -> Value:
        """1 in each lane of the vector at ``column`` that an average counts, and else 0."""
        xp, types = self.xp, self.variant.types
        if not types.overhangs:
            return xp.astype(inside, types.total)
        count = xp.minimum(xp.maximum(self.totals.right * self.pixel - column, 0), self.lanes)
        return xp.astype(xp.arange(self.lanes, xp.int32) < xp.astype(count, xp.int32), types.total)

    def at_once(self, band: Band, column: Value, out: Pointer, count: Value | None) -> None:
        """The only pass."""
        xp, images = self.xp, self.images
        inside = cache(lambda first, tap: images.inside(column + self.offset(first, tap)))
        marks = self.along(lambda *at: self.marks(column + self.offset(*at), inside(*at)))
        finish = self.bind_finish(band, marks)
        padding = self.along(lambda *_: self.totals.lifted(images.fill))

        def pixels(row: Pointer, first: int, tap: int) -> Value:
            at = row + self.offset(first, tap)
            return self.totals.lifted(at.load_where(inside(first, tap), images.fill))

        def read(plane: Value, y: Value) -> Value:
            total, row = xp.variable(padding), images.address(plane, y, column)
            with xp.when(images.has_row(y), likely=True):
                row = opaque(row)
                for tap in range(self.variant.new_cols):
                    images.prefetch(row + self.offset(0, tap))
                total.value = self.along(partial(pixels, row))
            return total.value

        def read_unpadded(plane: Value, y: Value) -> Value:
            """Lanes beyond a row reach no result, so only the end of the array needs care."""
            total, row = xp.variable(padding), opaque(images.address(plane, y, column))
            left = images.elements_from(plane, y, column)

            def load(is_whole: bool, first: int, tap: int) -> Value:
                at = self.offset(first, tap)
                return self.totals.lifted(
                    row.load(at, self.lanes, count=None if is_whole else left - at)
                )

            reach = self.offset(self.sources.stop, self.variant.cols - 1)
            with xp.branch(left >= reach, likely=True) as (whole, end):
                with whole:
                    for tap in range(self.variant.new_cols):
                        images.prefetch(row + self.offset(0, tap))
                    total.value = self.along(partial(load, True))
                with end:
                    total.value = self.along(partial(load, False))
            return total.value

        reader = read if self.variant.masks else read_unpadded
        with xp.loop(0, band.planes) as plane:
            with self.down(band, partial(reader, band.plane + plane)) as (row, total):
                out.store(
                    plane * self.out_size + row * self.out_length, finish(row, total), count=count
                )

    def first_pass(self, band: Band, column: Value, staged: Pointer) -> None:
        """Scratch starts with a row that marks the image, to be summed like those after it."""
        if self.variant.types.counts_pixels:
            staged.store(0, self.marks(column, self.images.inside(column)))

        def read(y: Value) -> Value:
            return self.totals.lifted(self.images.read(band.plane, y, column)[0])

        with self.down(band, read) as (row, total):
            staged.store((row + 1) * self.pitch, total)

    def second_pass(self, band: Band, staged: Pointer, out: Pointer, count: Value | None) -> None:
        def along(row: Pointer) -> Value:
            return self.along(lambda first, tap: row.load(self.offset(first, tap), self.lanes))

        finish = self.bind_finish(band, along(staged))
        with self.xp.loop(0, band.rows) as row:
            total = along(opaque(staged + (row + 1) * self.pitch))
            out.store(row * self.out_length, finish(row, total), count=count)


@program(StripParams[int])
def pool_strips(xp: Lanes, call: Call, p: StripParams[Value], variant: StripVariant) -> None:
    p = preload(p)
    pooling, out = Pooling(xp, call, p, variant), call.array(OUT, variant.types.encoding.dtype)
    out_height, top_padding = p.image.rows.outputs, p.image.rows.before
    kernel, stride, padding = p.image.cols.kernel, p.image.cols.stride, p.image.cols.before
    pixel, lanes = pooling.pixel, pooling.lanes
    with call.boxes(3) as (planes, rows, columns):
        plane, y, x, cols = planes.start, rows.start, columns.start, columns.count
        band = Band(plane, planes.count, y * pooling.stride - top_padding, rows.count)
        left = (x * stride - padding) * pixel
        if not variant.one_pass:
            staged = call.scratch(variant.types.total)
            with xp.loop(0, ((cols - 1) * stride + kernel) * pixel, lanes) as at:
                pooling.first_pass(band, left + at, staged + at)
        corner = out + (plane * out_height + y) * pooling.out_length + x * pixel
        with runs(xp, p.by_pixel, cols, pixel) as (run, length):
            with strips(xp, variant.pattern, lanes, length) as (source, target):
                at, first = run * stride * pixel + source, corner + run * pixel + target
                if variant.one_pass:
                    last_pass = partial(pooling.at_once, band, left + at, first)
                else:
                    last_pass = partial(pooling.second_pass, band, staged + at, first)
                each_width(xp, length - target, lanes, last_pass)
