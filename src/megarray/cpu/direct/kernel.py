"""The traced loops of direct convolution."""

import itertools
from contextlib import ExitStack
from functools import cache, partial

from megarray.arrays import INT32, INT64
from megarray.cpu.direct.method import Method
from megarray.cpu.direct.sources import TAPS, WEIGHTS, InPlace, Reader, Staged, Tile
from megarray.cpu.epilogue import Ending, Store
from megarray.cpu.simd import Call, Lanes, Pointer, Value, traced
from megarray.cpu.simd.opaque import opaque
from megarray.cpu.sliding import each_width, prefetch, tiles


def _products(method: Method, registers: int) -> list[tuple[int, int, int, int]]:
    """A tap's (row of pixels, input, word of the filter, output row), in the order that needs the
    fewest registers."""
    axes = map(range, (method.inputs, method.steps, method.height))
    products = [
        (output * method.row_stride + step * method.step_stride, c, step, output)
        for c, step, output in itertools.product(*axes)
    ]
    if method.inputs * method.steps + method.height + 2 <= registers:
        return sorted(products)  # keep the weights, and use each row up at once
    return sorted(products, key=lambda p: (p[1], p[0] % method.row_stride, p[2]))


class Summer:
    """Sums a tile's windows, several rows at once so that they share what they load."""

    def __init__(self, xp: Lanes, call: Call, method: Method, ending: Ending) -> None:
        self.xp, self.call, self.method = xp, call, method
        self.lanes, self.store = xp.lanes(method.words.dtype), Store(xp, call, ending)
        self.total_type = method.words.dtype
        if method.words.exact:
            self.total_type = INT64 if ending.wide else INT32
        self.weights, self.taps = call.array(WEIGHTS, method.words.dtype), call.array(TAPS, INT64)
        self.weight_pitch, self.lines = call.integers("weight_pitch lines")
        self.tap_count, self.pixel, self.advance = call.integers("tap_count out_pixel advance")
        self.weight_step = self.weight_pitch * call.integer("col_kernel")
        self.row_length = call.integer("out_width") * self.pixel
        self.out_step = self.row_length * call.integer("row_dilation")

    def __call__(self, tile: Tile, source: InPlace | Staged) -> None:
        xp, method = self.xp, self.method
        planes, height, prefetches = self.call.integers("out_planes out_height prefetches")
        left, group_size = tile.x * self.pixel, planes * height * self.row_length
        with xp.loop(0, planes) as o, xp.loop(0, tile.rows, method.height) as row:
            first_channel = xp.variable(tile.group * planes + o)
            top = ((tile.number * planes + o) * height + tile.y) * self.row_length
            top = top + row * self.out_step
            with source.strips(tile, row) as (group, at, room, reader):
                channel, x = first_channel.value + group * planes, left + at
                totals = self._totals(reader, opaque(self.weights + channel))
                with xp.when(prefetches == 1):  # a share of the next rows, in the order of memory
                    ahead = self.store.out + top + (self.out_step + x) * method.height
                    prefetch(ahead, method.height * self.lanes, write=True)
                first = opaque(top + group * group_size + x)
                finish = partial(self._finish, totals, channel, first, tile.rows - row)
                each_width(xp, room, self.lanes, finish)
                if method.channels_last:
                    first_channel.value = self._next_channel(channel, room)

    def _next_channel(self, channel: Value, room: Value) -> Value:
        xp, moved = self.xp, channel + self.advance
        wrapped = xp.where(moved < self.pixel, moved, moved - self.pixel)
        return xp.where(room > self.method.given(self.lanes), wrapped, 0)

    def _weight(self, at: Pointer) -> Value:
        lanes = self.lanes
        return at.load(0, lanes) if self.method.channels_last else self.xp.splat(at.load(), lanes)

    def _totals(self, reader: Reader, weights: Pointer) -> list[Value]:
        xp, method, words = self.xp, self.method, self.method.words
        start = xp.constant(0, words.dtype, self.lanes)
        if words.exact:
            start = self._weight(weights + self.lines * self.weight_pitch)
        totals = [xp.variable(start) for _ in range(method.height)]
        with xp.loop(0, 2 * xp.maximum(self.tap_count, 1), 2) as tap:
            pixels, line = reader(self.taps.load(tap)), weights + self.taps.load(tap + 1)
            weight = cache(lambda k: self._weight(line + k * self.weight_step))
            sums = [total.value for total in totals]
            for row, c, step, r in _products(method, xp.target.registers):
                factors = pixels(row)[c], weight(c * method.steps + step)
                sums[r] = words.multiply_add(xp, sums[r], *factors)
            for total, value in zip(totals, sums, strict=True):
                total.value = value
        return [xp.astype(opaque(total.value), self.total_type) for total in totals]

    def _finish(
        self, totals: list[Value], channel: Value, at: Value, rows: Value, count: Value | None
    ) -> None:
        channels = self.store.channels(channel, self.lanes if self.method.channels_last else None)
        with ExitStack() as nested:
            for row, total in enumerate(totals):
                if row:
                    nested.enter_context(self.xp.when(rows > row, likely=True))
                self.store(at + row * self.out_step, total, channels, count)


@traced
def convolve(xp: Lanes, call: Call, method: Method, ending: Ending) -> None:
    source = InPlace(xp, call, method) if method.in_place else Staged(xp, call, method)
    add_up = Summer(xp, call, method, ending)
    groups, dilation, full_series = call.integers("groups row_dilation full_series")
    most_rows = call.integer("series_rows")
    with tiles(xp, call, 5) as (image, stack, series, band, chunk):
        rows = xp.minimum(
            band.count, most_rows - xp.index(series.start >= full_series) - band.start
        )
        number, y = image.start * groups + stack.start, series.start + band.start * dilation
        tile = Tile(stack.start, number, stack.count, y, chunk.start, rows, chunk.count)
        if isinstance(source, Staged):
            source.stage(tile)
        add_up(tile, source)
