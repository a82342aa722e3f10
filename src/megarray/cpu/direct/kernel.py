"""The traced loops of direct convolution: stage a tile, then sum its windows."""

import itertools
from functools import cache, partial
from typing import NamedTuple

from megarray.arrays import INT32, INT64
from megarray.cpu.direct.geometry import Method
from megarray.cpu.epilogue import FIRST_ARRAY, Ending, Store
from megarray.cpu.simd import Call, Lanes, Pointer, Value, traced
from megarray.cpu.sliding import PaddedPlanes, each_width, strips, tiles

IMAGES, WEIGHTS, TAPS = range(FIRST_ARRAY, FIRST_ARRAY + 3)


class Tile(NamedTuple):
    image: Value
    group: Value  # 0 in NHWC, where a row has all groups
    y: Value
    x: Value
    rows: Value
    cols: Value


class Stager:
    """Copies the pixels under a tile to scratch."""

    def __init__(self, xp: Lanes, call: Call, method: Method) -> None:
        self.xp, self.call, self.method = xp, call, method
        words, self.lanes = method.words, xp.lanes(method.words.dtype)
        fill = xp.constant(0, words.image)
        if words.rows > 1:
            fill = xp.astype(call.integer("fill"), words.image)
        self.vectors, data = method.pattern.sources(self.lanes), call.array(IMAGES, words.image)
        self.images = PaddedPlanes(xp, call, data, fill, self.lanes, self.vectors)

    def __call__(self, tile: Tile, staged: Pointer) -> None:
        xp, call, method = self.xp, self.call, self.method
        pixel, out_pixel, reach = call.integers("pixel out_pixel reach")
        inputs, plane_pitch, planes = call.integers("inputs plane_pitch in_planes")
        stride, padding, phases = call.integers("col_stride col_padding pixel_phases")
        by_pixel, pixels = call.integer("by_pixel") == 1, tile.cols + reach
        first_plane = (tile.image * call.integer("groups") + tile.group) * planes
        top = tile.y * call.integer("row_stride") - call.integer("row_padding")
        rows = tile.rows * method.row_stride + call.integer("extra_rows")
        length = xp.where(by_pixel, out_pixel, pixels * out_pixel)
        with xp.loop(0, planes) as c, xp.loop(0, xp.where(by_pixel, pixels, 1)) as x:
            with xp.loop(0, phases) as phase:
                left = ((tile.x + x) * stride + phase - padding) * pixel
                first = staged + (phase * inputs + c) * plane_pitch + x * out_pixel
                with strips(xp, method.pattern, self.lanes, length) as (source, target):
                    step = plane_pitch * planes
                    self._strip(first_plane + c, top, rows, left + source, first + target, step)

    def _strip(
        self, plane: Value, top: Value, rows: Value, column: Value, out: Pointer, step: Value
    ) -> None:
        """Stage ``rows`` rows of a strip, into planes that are ``step`` apart."""
        xp, method = self.xp, self.method
        pitch, dilation = self.call.integers("pitch row_dilation")
        first_row, row_step = self.call.integers("first_row row_step")
        zero = xp.constant(0, method.words.dtype, self.lanes)
        words = [xp.variable(zero) for _ in range(self.vectors)]

        def push(y: Value) -> None:
            for word, row in zip(words, self.images.read(plane, y, column), strict=True):
                word.value = method.words.pushed(xp, word.value, row)

        for i in range(method.early_rows):
            push(top + i * dilation)
        with xp.loop(0, rows) as row:
            for i in range(1 - method.new_rows, 1):
                push(top + (first_row + row * row_step + i) * dilation)
            for p, vectors in enumerate(method.pattern.apply([word.value for word in words])):
                for k, vector in enumerate(vectors):
                    (out + p * step).store(row * pitch + k * self.lanes, vector)


class Summer:
    """Sums the windows of a staged tile, and stores them."""

    def __init__(self, xp: Lanes, call: Call, method: Method, ending: Ending) -> None:
        self.xp, self.call, self.method = xp, call, method
        self.total_type = method.words.dtype
        if method.words.exact:
            self.total_type = INT64 if ending.wide else INT32
        self.lanes, self.store = xp.lanes(method.words.dtype), Store(xp, call, ending)
        self.weights, self.taps = call.array(WEIGHTS, method.words.dtype), call.array(TAPS, INT64)
        self.pitch, self.weight_pitch, self.lines = call.integers("pitch weight_pitch lines")
        self.tap_count, self.pixel = call.integers("tap_count out_pixel")
        self.weight_step = self.weight_pitch * call.integer("col_kernel")
        self.row_length = call.integer("out_width") * self.pixel
        self.out_step = self.row_length * call.integer("row_dilation")

    def __call__(self, tile: Tile, staged: Pointer) -> None:
        xp, method, lanes, pixel = self.xp, self.method, self.lanes, self.pixel
        groups, planes, height = self.call.integers("groups out_planes out_height")
        advance, length = xp.index(lanes) % pixel if method.channels_last else 0, tile.cols * pixel
        with xp.loop(0, planes) as o, xp.loop(0, tile.rows, method.height) as row:
            channel = xp.variable(tile.group * planes + o)
            plane = tile.image * groups * planes + channel.value
            first = (plane * height + tile.y) * self.row_length + tile.x * pixel
            first, top = first + row * self.out_step, staged + row * method.row_stride * self.pitch
            with xp.loop(0, length, lanes) as x:
                totals = self._totals(top + x, self.weights + channel.value)
                finish = partial(self._finish, totals, channel.value, first + x, tile.rows - row)
                each_width(xp, length - x, lanes, finish)
                if method.channels_last:
                    moved = channel.value + advance
                    channel.value = xp.where(moved < pixel, moved, moved - pixel)

    def _weight(self, at: Pointer) -> Value:
        lanes = self.lanes
        return at.load(0, lanes) if self.method.channels_last else self.xp.splat(at.load(), lanes)

    def _totals(self, staged: Pointer, weights: Pointer) -> list[Value]:
        xp, method = self.xp, self.method
        start = xp.constant(0, method.words.dtype, self.lanes)
        if method.words.rows > 1:
            start = self._weight(weights + self.lines * self.weight_pitch)
        totals = [xp.variable(start) for _ in range(method.height)]
        with xp.loop(0, 2 * self.tap_count, 2) as tap:
            column, line = staged + self.taps.load(tap), weights + self.taps.load(tap + 1)
            pixels = cache(lambda row: column.load(row * self.pitch, self.lanes))
            weight = cache(lambda step: self._weight(line + step * self.weight_step))
            sums = [total.value for total in totals]
            for row, output, step in _products(method):
                sums[output] = method.words.multiply_add(
                    xp, sums[output], pixels(row), weight(step)
                )
            for total, value in zip(totals, sums, strict=True):
                total.value = value
        return [xp.astype(total.value, self.total_type) for total in totals]

    def _finish(
        self, totals: list[Value], channel: Value, at: Value, rows: Value, count: Value | None
    ) -> None:
        xp, store = self.xp, self.store
        channels = store.channels(channel, self.lanes if self.method.channels_last else None)
        for row, total in enumerate(totals):
            with xp.when(rows > row, likely=True):
                store(at + row * self.out_step, total, channels, count)


def _products(method: Method) -> list[tuple[int, int, int]]:
    """(staged row, output row, word of the filter), ordered to need the fewest registers."""
    pairs = itertools.product(range(method.height), range(method.steps))
    products = [(r * method.row_stride + i * method.step_stride, r, i) for r, i in pairs]
    if method.steps <= method.height:  # keep the weights, and use each row up at once
        return sorted(products)
    return sorted(products, key=lambda p: (p[0] % method.row_stride, p[2]))


@traced
def convolve(xp: Lanes, call: Call, method: Method, ending: Ending) -> None:
    stage, add_up = Stager(xp, call, method), Summer(xp, call, method, ending)
    band, chunk, dilation = call.integers("band chunk row_dilation")
    height, width = call.integers("out_height out_width")
    staged, lanes = call.scratch(method.words.dtype), add_up.lanes
    # Idle lanes and rows are summed too, and stale subnormal numbers there would be slow.
    with xp.loop(0, call.integer("scratch_words"), lanes) as at:
        staged.store(at, xp.constant(0, staged.dtype, lanes))
    with tiles(xp, call, 5) as (image, group, series, band_number, chunk_number):
        y, x = series + band_number * band * dilation, chunk_number * chunk
        rows = xp.minimum(band, (height - y + dilation - 1) // dilation)
        tile = Tile(image, group, y, x, rows, xp.minimum(chunk, width - x))
        stage(tile, staged)
        add_up(tile, staged)
