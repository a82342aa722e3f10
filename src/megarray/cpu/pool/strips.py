"""Pooling in strips of flat rows, so that no layout or channel count leaves lanes idle.

A window is combined one axis at a time. Small windows take one pass: each row is combined along
the window and kept in a register for the windows below. Others are first combined down the rows,
into scratch, and then along them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple

from megarray.cpu.common.sliding import PaddedPlanes, Pattern, each_width, runs, strips, tiles
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.pool.arithmetic import Arithmetic, Types
from megarray.cpu.runtime import Call, traced


class Method(NamedTuple):
    """All that shapes the code."""

    types: Types
    rows: int  # the window's height, or 0 for a loop
    new_rows: int  # those that the window above does not share
    cols: int  # the window's width, or 0 for a loop
    new_cols: int  # the taps of a row that no other strip reads first
    pattern: Pattern  # picks the phases of the stride, or only the first, after combining
    one_pass: bool


class Band(NamedTuple):
    """``rows`` rows of windows from row ``top`` on, in ``planes`` planes from ``plane`` on."""

    plane: Value
    planes: Value
    top: Value
    rows: Value


class Pooling:
    """What is done to one strip of a band."""

    def __init__(self, xp: Lanes, call: Call, method: Method) -> None:
        self.xp, self.call, self.method = xp, call, method
        self.how, self.lanes = Arithmetic(xp, call, method.types), xp.lanes(method.types.total)
        dtype, fill = method.types.encoding.dtype, self.how.fill
        self.sources = range(0, method.pattern.sources(self.lanes) * self.lanes, self.lanes)
        vectors = len(self.sources) if method.one_pass else 1
        self.images = PaddedPlanes(
            xp, call, call.array(0, dtype), xp.splat(fill, self.lanes), vectors
        )
        self.image_height, self.stride = call.integers("row_size row_stride")
        self.height, self.width = call.integers("row_kernel col_kernel")
        self.pixel, self.out_length, self.pitch = call.integers("pixel out_length pitch")

    def window(self, unrolled: int, taps: Value, read: Callable[..., Value]) -> Value:
        """``read(tap)`` for each tap, combined."""
        if unrolled:
            return self.how.merged([read(tap) for tap in range(unrolled)])
        total = self.xp.variable(read(0))
        with self.xp.loop(1, taps - 3, 4) as tap:
            total.value = self.how.merged(
                [total.value, self.how.merged([read(tap + i) for i in range(4)])]
            )
        with self.xp.loop(taps - (taps - 1) % 4, taps) as tap:
            total.value = self.how.merged([total.value, read(tap)])
        return total.value

    def offset(self, first: int, tap: Value | int) -> Value:
        return self.pixel * tap + first

    def along(self, read: Callable[..., Value]) -> Value:
        """The windows of a strip, combined along a row that has vectors ``read(first, tap)``."""
        cols, pattern, sources = self.method.cols, self.method.pattern, self.sources
        if len(pattern.picks) > 1:
            return self.how.merged(pattern.taps(cols, lambda tap: [read(k, tap) for k in sources]))
        every_window = [self.window(cols, self.width, partial(read, first)) for first in sources]
        return pattern.apply(every_window)[0][0]

    @contextmanager
    def down(self, band: Band, read: Callable[[Value], Value]) -> Iterator[tuple[Value, Value]]:
        """Loop over a band, with ``read(y)`` combined over each window's rows."""
        xp, method = self.xp, self.method
        shared = [xp.variable(read(band.top + i)) for i in range(method.rows - method.new_rows)]
        with xp.loop(0, band.rows) as row:
            y = band.top + row * self.stride
            if not method.rows:
                yield row, self.window(0, self.height, lambda i: read(y + i))
                return
            taken = [kept.value for kept in shared]
            taken += [read(y + i) for i in range(len(shared), method.rows)]
            for kept, value in zip(shared, taken[method.new_rows :], strict=True):
                kept.value = value
            yield row, self.how.merged(taken)

    def finisher(self, band: Band, widths: Value) -> Callable[..., Value]:
        """``finish(row, total)``, for windows that hold ``widths`` columns of the image."""
        xp, how, real = self.xp, self.how, self.method.types.real
        if not how.types.counts_pixels:
            divisor = how.divisor(how.area)
            return lambda row, total: how.finished(total, divisor)
        widths = xp.astype(widths, real)
        usual = how.divisor(widths * xp.astype(self.height, real))

        def finish(row: Value, total: Value) -> Value:
            y, by = band.top + row * self.stride, xp.variable(usual)
            with xp.when((y < 0) | (y > self.image_height - self.height), likely=False):
                height = xp.minimum(y + self.height, self.image_height) - xp.maximum(y, 0)
                by.value = how.divisor(widths * xp.astype(height, real))
            return how.finished(total, by.value)

        return finish

    def at_once(self, band: Band, column: Value, out: Pointer, count: Value | None) -> None:
        """The only pass."""
        xp, images = self.xp, self.images
        out_size = self.call.integer("out_height") * self.out_length
        inside = cache(lambda first, tap: images.inside(column + self.offset(first, tap)))
        marks = self.along(lambda *place: xp.astype(inside(*place), self.method.types.total))
        finish = self.finisher(band, marks)
        padding = self.along(lambda *_: self.how.lifted(images.fill))

        def pixels(row: Pointer, first: int, tap: int) -> Value:
            at = row + self.offset(first, tap)
            return self.how.lifted(at.load_where(inside(first, tap), images.fill))

        def read(plane: Value, y: Value) -> Value:
            total, row = xp.variable(padding), images.address(plane, y, column)
            with xp.when(images.has_row(y), likely=True):
                row = opaque(row)
                for tap in range(self.method.new_cols):
                    images.prefetch(row + self.offset(0, tap))
                total.value = self.along(partial(pixels, row))
            return total.value

        with xp.loop(0, band.planes) as plane:
            with self.down(band, partial(read, band.plane + plane)) as (row, total):
                out.store(plane * out_size + row * self.out_length, finish(row, total), count=count)

    def first_pass(self, band: Band, column: Value, staged: Pointer) -> None:
        """Scratch starts with a row that marks the image, to be summed like those after it."""
        if self.method.types.counts_pixels:
            staged.store(0, self.xp.astype(self.images.inside(column), self.method.types.total))

        def read(y: Value) -> Value:
            return self.how.lifted(self.images.read(band.plane, y, column)[0])

        with self.down(band, read) as (row, total):
            staged.store((row + 1) * self.pitch, total)

    def second_pass(self, band: Band, staged: Pointer, out: Pointer, count: Value | None) -> None:
        def along(row: Pointer) -> Value:
            return self.along(lambda first, tap: row.load(self.offset(first, tap), self.lanes))

        finish = self.finisher(band, along(staged))
        with self.xp.loop(0, band.rows) as row:
            total = along(opaque(staged + (row + 1) * self.pitch))
            out.store(row * self.out_length, finish(row, total), count=count)


@traced
def pool_strips(xp: Lanes, call: Call, method: Method) -> None:
    pooling, out = Pooling(xp, call, method), call.array(1, method.types.encoding.dtype)
    out_height, top_padding = call.integers("out_height row_padding")
    kernel, stride, padding = call.integers("col_kernel col_stride col_padding")
    pixel, lanes = pooling.pixel, pooling.lanes
    with tiles(xp, call, 3) as (planes, rows, columns):
        plane, y, x, cols = planes.start, rows.start, columns.start, columns.count
        band = Band(plane, planes.count, y * pooling.stride - top_padding, rows.count)
        left = (x * stride - padding) * pixel
        if not method.one_pass:
            staged = call.scratch(method.types.total)
            with xp.loop(0, ((cols - 1) * stride + kernel) * pixel, lanes) as at:
                pooling.first_pass(band, left + at, staged + at)
        corner = out + (plane * out_height + y) * pooling.out_length + x * pixel
        with runs(xp, call, cols, pixel) as (run, length):
            with strips(xp, method.pattern, lanes, length) as (source, target):
                at, first = run * stride * pixel + source, corner + run * pixel + target
                if method.one_pass:
                    last_pass = partial(pooling.at_once, band, left + at, first)
                else:
                    last_pass = partial(pooling.second_pass, band, staged + at, first)
                each_width(xp, length - target, lanes, last_pass)
