"""Where direct convolution finds its pixels: in a staged copy of a tile, or in the image."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import NamedTuple

from megarray.cpu.common.sliding import PaddedPlanes, prefetch, runs, strips
from megarray.cpu.conv.direct.params import DirectParams
from megarray.cpu.conv.direct.variant import DirectVariant
from megarray.cpu.epilogue import FIRST_ARRAY, left_zero_point
from megarray.cpu.jit import Lanes, Pointer, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.runtime import Call
from megarray.sizes import ceil_div

IMAGES, WEIGHTS, TAPS = range(FIRST_ARRAY, FIRST_ARRAY + 3)

# ``reader(tap's offset)(row)`` gives a vector for each input. For streamed sums,
# ``reader(first row)(row)`` gives one for each column of the filter.
Reader = Callable[[Value], Callable[[int], list[Value]]]


class OutTile(NamedTuple):
    group: Value  # It is 0 in NHWC, where a row has all groups.
    number: Value  # The groups are counted through the batch.
    groups: Value  # Several small planes share their masks and addresses.
    y: Value
    x: Value
    rows: Value
    cols: Value


class Strip(NamedTuple):
    group: Value | int  # It is counted within the tile.
    at: Value  # It is counted within a row of the tile's output.
    room: Value  # So many outputs are left in the run.
    reader: Reader


class TapSource:
    """What both kinds share."""

    def __init__(
        self, xp: Lanes, call: Call, p: DirectParams[Value], variant: DirectVariant
    ) -> None:
        self.xp, self.p, self.variant = xp, p, variant
        words, lanes = variant.words, xp.lanes(variant.words.dtype)
        self.lanes, self.vectors = lanes, variant.pattern.sources(lanes)
        self.pixel, self.out_pixel = preload((p.sizes.pixel, p.sizes.out_pixel))
        self.stride, self.dilation = preload((p.image.cols.stride, p.image.rows.dilation))
        # Narrow elements are loaded for several vectors of words at once.
        width = min(lanes << (self.vectors - 1).bit_length(), max(lanes, xp.lanes(words.element)))
        width = lanes if variant.in_place else width
        padding = words.padding(xp, left_zero_point(xp, call))
        data, loads = call.array(IMAGES, words.element), ceil_div(self.vectors * lanes, width)
        self.images = PaddedPlanes(xp, p.image, data, xp.splat(padding, width), loads)
        # Scratch is the padding of an image that is read in place. In a staged tile some lanes
        # and rows are summed in vain, and stale subnormal numbers there would be slow.
        self.scratch = call.scratch(words.dtype)
        with xp.loop(0, p.scratch_words, lanes) as at:
            self.scratch.store(at, xp.splat(xp.astype(padding, words.dtype), lanes))

    def corner(self, tile: OutTile) -> tuple[Value, Value]:
        """The row and the element at which a tile's first window starts."""
        stride, top, left = preload(
            (self.p.image.rows.stride, self.p.image.rows.before, self.p.image.cols.before)
        )
        return tile.y * stride - top, (tile.x * self.stride - left) * self.pixel


class InPlaceSource(TapSource):
    """Masks are the padding at the sides."""

    def __init__(
        self, xp: Lanes, call: Call, p: DirectParams[Value], variant: DirectVariant
    ) -> None:
        super().__init__(xp, call, p, variant)
        self.row_step = p.sizes.row_step * self.dilation

    def row(self, plane: Value, y: Value, column: Value) -> Pointer:
        start = self.xp.variable(self.images.address(plane, y, column))
        with self.xp.when(~self.images.has_row(y)):
            start.value = self.scratch.view(self.variant.words.element)
        return opaque(start.value)

    def masks(self, column: Value) -> list[Value]:
        return [self.images.inside(column + k * self.lanes) for k in range(self.vectors)]

    def load(self, first: Pointer, masks: list[Value]) -> list[Value]:
        loaded = (
            (first + k * self.lanes).load_where(m, self.images.fill) for k, m in enumerate(masks)
        )
        return [self.variant.words.pushed(self.xp, x, x) for x in loaded]

    @contextmanager
    def places(self, tile: OutTile) -> Iterator[tuple[Value, Value, Value, Value]]:
        """Loop over strips, as their offset in the image's row and in a run of it, and ``Strip``'s
        ``at`` and ``room``."""
        with runs(self.xp, self.p.by_pixel, tile.cols, self.out_pixel) as (run, length):
            with strips(self.xp, self.variant.pattern, self.lanes, length) as (source, target):
                offset = run * self.stride * self.pixel + source
                yield offset, source, run * self.out_pixel + target, length - target

    def groups(self, tile: OutTile) -> AbstractContextManager[Value | int]:
        return nullcontext(0) if self.variant.channels_last else self.xp.loop(0, tile.groups)

    @contextmanager
    def strips(self, tile: OutTile, first_row: Value) -> Iterator[Strip]:
        """Loop over the strips of the output rows that are summed together."""
        variant, step, (top, left) = self.variant, self.row_step, self.corner(tile)
        plane_size, prefetches = preload((self.p.plane_size, self.p.prefetches))
        top, fresh = (
            top + first_row * variant.row_stride * step,
            variant.height * variant.row_stride,
        )
        rows = fresh - variant.row_stride + variant.steps
        starts = [self.row(tile.number, top + row * step, left) for row in range(rows)]
        below = self.images.address(tile.number, top + rows * step)
        passed = variant.pattern.steps(self.lanes)[0] * (2 if variant.by_pixel else 1)
        with self.places(tile) as (offset, in_run, at, room):
            with self.xp.when(prefetches == 1):  # Each strip asks for a share of the next rows.
                prefetch(
                    below + (left + offset + in_run * variant.by_pixel) * fresh, passed * fresh
                )
            with self.groups(tile) as group:
                reader = partial(self._tap, starts, left + offset, offset + group * plane_size)
                yield Strip(group, at, room, reader)

    def _tap(
        self, starts: list[Pointer], column: Value, offset: Value, tap: Value
    ) -> Callable[[int], list[Value]]:
        at, masks, apply = (
            opaque(offset + tap),
            self.masks(column + tap),
            self.variant.pattern.apply,
        )
        return cache(lambda row: [plane[0] for plane in apply(self.load(starts[row] + at, masks))])


class ColumnSource(InPlaceSource):
    """The image in place, a row of all the filter's columns at a time."""

    @contextmanager
    def strips(self, tile: OutTile, first_row: Value) -> Iterator[Strip]:
        """Loop over the strips of a whole tile."""
        variant, (top, left) = self.variant, self.corner(tile)
        spacing = self.p.image.cols.dilation * self.pixel
        with self.places(tile) as (offset, _, at, room):
            masks = [self.masks(left + offset + j * spacing) for j in range(variant.streamed)]
            with self.groups(tile) as group:

                def read(first: Value, row: int) -> list[Value]:
                    y = top + (first + row) * self.row_step
                    start = self.row(tile.number + group, y, left + offset)
                    for j in range(2 if variant.by_pixel else 1):
                        self.images.prefetch(start + j * self.pixel)
                    return variant.pattern.taps(
                        variant.streamed, lambda j: self.load(start + j * spacing, masks[j])
                    )

                yield Strip(group, at, room, lambda first: partial(read, first))


class Staged(TapSource):
    """Scratch holds planes of words, padding included."""

    def stage(self, tile: OutTile) -> None:
        """Copy the pixels under a tile to scratch."""
        xp, p, variant = self.xp, self.p, self.variant
        planes, plane_pitch, reach, extra = preload(
            (p.sizes.in_planes, p.staged.plane_pitch, p.staged.reach, p.staged.extra_rows)
        )
        (top, left), rows = self.corner(tile), tile.rows * variant.row_stride + extra
        length = (tile.cols * (self.stride if variant.by_pixel else 1) + reach) * self.out_pixel
        with xp.loop(0, planes) as c:
            plane, first = tile.number * planes + c, self.scratch + c * plane_pitch
            with strips(xp, variant.pattern, self.lanes, length) as (source, target):
                out = opaque(first + target)
                self._stage_strip(plane, top, rows, left + source, out, planes * plane_pitch)

    def _stage_strip(
        self, plane: Value, top: Value, rows: Value, column: Value, out: Pointer, step: Value
    ) -> None:
        """Stage ``rows`` rows of a strip, into planes that are ``step`` apart."""
        xp, variant = self.xp, self.variant
        pitch, first_row, row_step = preload(
            (self.p.staged.pitch, self.p.sizes.first_row, self.p.sizes.row_step)
        )
        zero = xp.constant(0, variant.words.dtype, self.lanes)
        words = [xp.variable(zero) for _ in range(self.vectors)]

        def push(row: Value | int) -> None:
            found = self.images.read(plane, top + row * self.dilation, column)
            parts = (x[k : k + self.lanes] for x in found for k in range(0, x.size, self.lanes))
            for word, pixels in zip(words, parts, strict=False):
                word.value = variant.words.pushed(xp, word.value, pixels)

        for i in range(variant.early_rows):
            push(i)
        with xp.loop(0, rows) as row:
            for i in range(1 - variant.new_rows, 1):
                push(first_row + row * row_step + i)
            for p, vectors in enumerate(variant.pattern.apply([word.value for word in words])):
                for k, vector in enumerate(vectors):
                    (out + p * step).store(row * pitch + k * self.lanes, vector)

    @contextmanager
    def strips(self, tile: OutTile, first_row: Value) -> Iterator[Strip]:
        """Loop over the strips of the output rows that are summed together."""
        xp, pitch = self.xp, preload(self.p.staged.pitch)
        top = self.scratch + first_row * self.variant.row_stride * pitch
        with runs(xp, self.p.by_pixel, tile.cols, self.out_pixel) as (run, length):
            with xp.loop(0, length, self.lanes) as at:

                def reader(tap: Value) -> Callable[[int], list[Value]]:
                    column = opaque(top + run * self.stride * self.out_pixel + at + tap)
                    return cache(lambda row: [column.load(row * pitch, self.lanes)])

                yield Strip(0, run * self.out_pixel + at, length - at, reader)
