"""Where direct convolution finds its pixels: in a staged copy of a tile, or in the image."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import NamedTuple

from megarray.cpu.direct.geometry import Method
from megarray.cpu.epilogue import FIRST_ARRAY
from megarray.cpu.simd import Call, Lanes, Pointer, Value
from megarray.cpu.simd.masked import load_where
from megarray.cpu.simd.opaque import opaque
from megarray.cpu.sizes import ceil_div
from megarray.cpu.sliding import PaddedPlanes, prefetch, runs, strips

IMAGES, WEIGHTS, TAPS = range(FIRST_ARRAY, FIRST_ARRAY + 3)

# From a tap's offset to a function that gives a row under it, as a vector for each input.
Reader = Callable[[Value], Callable[[int], list[Value]]]


class Tile(NamedTuple):
    group: Value  # 0 in NHWC, where a row has all groups
    number: Value  # of the group, counted through the batch
    groups: Value  # how many. Small planes share their masks and addresses.
    y: Value
    x: Value
    rows: Value
    cols: Value


class Strip(NamedTuple):
    group: Value | int  # of those in the tile
    at: Value  # in a row of the tile's output
    room: Value  # how many outputs are left in the run
    reader: Reader


class Source:
    def __init__(self, xp: Lanes, call: Call, method: Method) -> None:
        self.xp, self.call, self.method = xp, call, method
        words, self.lanes = method.words, xp.lanes(method.words.dtype)
        padding = words.padding(xp, call.integer("zero_point"))
        self.vectors, data = method.pattern.sources(self.lanes), call.array(IMAGES, words.image)
        # Narrow elements are loaded for several vectors of words at once.
        self.per_load = min(
            1 << (self.vectors - 1).bit_length(), max(1, xp.lanes(words.image) // self.lanes)
        )
        fill, loads = (
            xp.splat(padding, self.per_load * self.lanes),
            ceil_div(self.vectors, self.per_load),
        )
        self.images = PaddedPlanes(xp, call, data, fill, loads)
        self.pixel, self.out_pixel = call.integers("pixel out_pixel")
        self.stride, self.dilation = call.integers("col_stride row_dilation")
        # Scratch is the padding of an image that is read in place. A staged tile has lanes and rows that are
        # summed in vain, and stale subnormal numbers there would be slow.
        self.scratch = call.scratch(words.dtype)
        with xp.loop(0, call.integer("scratch_words"), self.lanes) as at:
            self.scratch.store(at, xp.splat(xp.astype(padding, words.dtype), self.lanes))

    def corner(self, tile: Tile) -> tuple[Value, Value]:
        """The row and the element at which a tile's first window starts."""
        stride, top, left = self.call.integers("row_stride row_padding col_padding")
        return tile.y * stride - top, (tile.x * self.stride - left) * self.pixel


class InPlace(Source):
    """Masks are the padding at the sides."""

    @contextmanager
    def strips(self, tile: Tile, first_row: Value) -> Iterator[Strip]:
        """Loop over the strips of the rows that are summed together."""
        xp, method, images = self.xp, self.method, self.images
        top, left = self.corner(tile)
        step = self.call.integer("row_step") * self.dilation
        starts = []
        for row in range((method.height - 1) * method.row_stride + method.steps):
            y = top + (first_row * method.row_stride + row) * step
            start = xp.variable(images.address(tile.number, y, left))
            with xp.when(~images.has_row(y)):
                start.value = self.scratch
            starts.append(opaque(start.value))
        below, fresh = images.address(tile.number, y + step), method.height * method.row_stride
        read = method.pattern.steps(self.lanes)[0] * (1 + method.skips)
        prefetches, plane_size = (
            self.call.integer("prefetches") == 1,
            self.call.integer("plane_size"),
        )
        with runs(xp, self.call, tile.cols, self.out_pixel) as (run, length):
            with strips(xp, method.pattern, self.lanes, length) as (source, target):
                at = run * self.stride * self.pixel + source
                with xp.when(prefetches):  # the next rows, in the order of memory
                    done = left + at + source * method.skips
                    prefetch(below + done * fresh, read * fresh)
                with nullcontext(0) if method.channels_last else xp.loop(0, tile.groups) as group:
                    plane = group * plane_size
                    reader = partial(self._rows, starts, left, at, plane)
                    yield Strip(group, run * self.out_pixel + target, length - target, reader)

    def _rows(
        self, starts: list[Pointer], left: Value, strip: Value, plane: Value | int, tap: Value
    ) -> Callable[[int], list[Value]]:
        images, lanes, words = self.images, self.lanes, self.method.words
        at = opaque(strip + tap + plane)
        masks = [images.inside(left + strip + tap + k * lanes) for k in range(self.vectors)]

        @cache
        def read(row: int) -> list[Value]:
            first = starts[row] + at
            loaded = [load_where(first + k * lanes, m, images.fill) for k, m in enumerate(masks)]
            loaded = [words.pushed(self.xp, x, x) for x in loaded]
            return [vectors[0] for vectors in self.method.pattern.apply(loaded)]

        return read


class Staged(Source):
    def stage(self, tile: Tile) -> None:
        """Copy the pixels under a tile to scratch."""
        xp, call, method = self.xp, self.call, self.method
        inputs, plane_pitch, planes = call.integers("inputs plane_pitch in_planes")
        reach, phases, extra_rows = call.integers("reach pixel_phases extra_rows")
        (top, left), rows = self.corner(tile), tile.rows * method.row_stride + extra_rows
        with xp.loop(0, planes) as c:
            with runs(xp, call, tile.cols + reach, self.out_pixel) as (x, length):
                with xp.loop(0, phases) as phase:
                    column = left + (x * self.stride + phase) * self.pixel
                    first = self.scratch + (phase * inputs + c) * plane_pitch + x * self.out_pixel
                    plane, step = tile.number * planes + c, plane_pitch * planes
                    with strips(xp, method.pattern, self.lanes, length) as (source, target):
                        self._stage_strip(plane, top, rows, column + source, first + target, step)

    def _stage_strip(
        self, plane: Value, top: Value, rows: Value, column: Value, out: Pointer, step: Value
    ) -> None:
        """Stage ``rows`` rows of a strip, into planes that are ``step`` apart."""
        xp, method = self.xp, self.method
        pitch, first_row, row_step = self.call.integers("pitch first_row row_step")
        zero = xp.constant(0, method.words.dtype, self.lanes)
        words = [xp.variable(zero) for _ in range(self.vectors)]

        def push(row: Value | int) -> None:
            found = self.images.read(plane, top + row * self.dilation, column)
            parts = (x[k : k + self.lanes] for x in found for k in range(0, x.size, self.lanes))
            for word, pixels in zip(words, parts, strict=False):
                word.value = method.words.pushed(xp, word.value, pixels)

        for i in range(method.early_rows):
            push(i)
        with xp.loop(0, rows) as row:
            for i in range(1 - method.new_rows, 1):
                push(first_row + row * row_step + i)
            for p, vectors in enumerate(method.pattern.apply([word.value for word in words])):
                for k, vector in enumerate(vectors):
                    (out + p * step).store(row * pitch + k * self.lanes, vector)

    @contextmanager
    def strips(self, tile: Tile, first_row: Value) -> Iterator[Strip]:
        """Loop over the strips of the rows that are summed together."""
        pitch, length = self.call.integer("pitch"), tile.cols * self.out_pixel
        top = self.scratch + first_row * self.method.row_stride * pitch
        with self.xp.loop(0, length, self.lanes) as at:

            def reader(tap: Value) -> Callable[[int], list[Value]]:
                column = opaque(top + at + tap)
                return cache(lambda row: [column.load(row * pitch, self.lanes)])

            yield Strip(0, at, length - at, reader)
