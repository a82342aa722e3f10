"""One task of a warp kernel: an output tile, with its source image and its matrix."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product

from megarray.arrays import FLOAT32, FLOAT64, INT64
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import concatenate, interleave
from megarray.cpu.jit.values import BOOL
from megarray.cpu.runtime import Call
from megarray.cpu.warp.grid import is_near, is_outside
from megarray.cpu.warp.records import INTERIOR, Block, Image, Record
from megarray.cpu.warp.store import Destination, Writer, repeater, writer
from megarray.cpu.warp.variant import Variant, channels_of
from megarray.formulas.interpolation import normalised
from megarray.sizes import ceil_div, power_of_two

# The launch's arrays. REDO has a byte for the whole call and one for each task, which ask for the
# careful kernel. NUMBERS has each channel's border value, shift and gain, or if pixels are only
# copied, the border pixel. GEOMETRY has a row for each source: ``Image``, then the strides of its
# images and of its channels, and how far into a bundle the channel with the lowest address is.
OUT, REDO, MATRICES, INDICES, NUMBERS, GEOMETRY, SOURCES = range(7)
GEOMETRY_WORDS = 7
MAX_SPAN = 64  # blank tiles that one task fills. It is a power of two.


class Tile:
    def __init__(self, xp: Lanes, call: Call, variant: Variant, task: Value) -> None:
        self.xp, self.call, self.variant, self.task = xp, call, variant, task
        self.lanes = xp.lanes(FLOAT32)
        height, self.width, across, down = call.integers("height width tiles_across tiles_down")
        tile_height, self.tile_width = call.integers("tile_height tile_width")
        band, number = task // across, task // (across * down)
        column = task - band * across
        self.left, self.top = column * self.tile_width, (band - number * down) * tile_height
        self._column, self._across = column, across
        self.right = self._edge(column + 1)
        self.bottom = xp.minimum(self.top + tile_height, height)
        self.plane, self.channels = height * self.width, call.integer("channels")
        self.out = call.array(OUT, variant.encoding.dtype) + number * self.plane * self.channels

        pick = xp.variable(number)
        with xp.when(call.extent(INDICES, 0) != 0):
            pick.value = call.array(INDICES, INT64).load(number)
        source = xp.minimum(pick.value, call.integer("sources") - 1)
        geometry = call.array(GEOMETRY, INT64) + source * GEOMETRY_WORDS
        *sizes, image_stride, self.channel_stride, lowest = map(
            geometry.load, range(GEOMETRY_WORDS)
        )
        self.image = Image(*sizes)
        self.origin = call.array(SOURCES + source, xp.uint8) + pick.value * image_stride + lowest
        matrix = call.array(MATRICES, FLOAT64) + number * call.integer("matrix_step")
        self.matrix = [matrix.load(i) for i in range(6)]
        self._suspect = xp.variable(xp.constant(0, variant.real, self.lanes))

    def _edge(self, column: Value) -> Value:
        """Where a column of tiles starts. The last takes what is left over."""
        return self.xp.where(column == self._across, self.width, column * self.tile_width)

    def run(self, warp: Callable[["Tile"], None]) -> None:
        """Trace ``warp``, and hand the tile to the careful kernel if that is needed."""
        xp, redo = self.xp, self.call.array(REDO, self.xp.uint8)
        if self.variant.careful:
            with xp.when(redo.load(1 + self.task) != 0):
                warp(self)
            return
        is_blank = xp.constant(0, BOOL)
        if self.variant.has_background:
            is_blank = self._is_blank(self._column)
            with xp.when(is_blank):
                self._fill_span()
        near = is_near(xp, self.matrix, self.right + self.lanes, self.bottom + self.lanes)
        with xp.when(near & ~is_blank, likely=True):
            warp(self)
        with xp.when(~(near | is_blank) | xp.any(xp.isnan(self._suspect.value)), likely=False):
            redo.store(0, 1)
            redo.store(1 + self.task, 1)

    def column(self, x: Value) -> Value:
        """Where the lanes from column ``x`` on really start: the last overlap those before."""
        return x if self.variant.narrow else self.xp.minimum(x, self.width - self.lanes)

    @contextmanager
    def each_pass(self) -> Iterator[tuple[Value, Pointer]]:
        """The first channel of each bundle, and its first pixel. The last may overlap another."""
        xp, bundle = self.xp, self.variant.bundle
        if self.variant.writes == "pixels":
            yield xp.index(0), self.origin
            return
        with xp.loop(0, self.channels, bundle) as first:
            channel = xp.minimum(first, self.channels - bundle)
            yield channel, self.origin + channel * self.channel_stride

    @property
    def _pixel_step(self) -> Value | int:
        """The elements from one output pixel to the next."""
        steps = {"planes": 1, "pixels": self.variant.bundle}
        return steps.get(self.variant.writes, self.channels)

    def _row(self, y: Value, channel: Value) -> Pointer:
        plane = self.plane if self.variant.writes == "planes" else 1
        return self.out + channel * plane + y * self.width * self._pixel_step

    def destination(self, x: Value, y: Value, channel: Value) -> Destination:
        """The place of a block whose first record starts at (x, y)."""
        variant, planar = self.variant, self.variant.writes == "planes"
        start, pixel = self._row(y, channel), self._pixel_step

        def place(record: Record) -> Pointer:
            if variant.upright:
                return start + self.column(x + record.number * self.lanes) * pixel
            return start + (x + record.number * self.width) * pixel

        pixels = self.width if variant.narrow else self.lanes
        return Destination(place, self.plane if planar else self.channels, pixels)

    def prefetch_output(self, block: Block, out: Destination, pixels: Value) -> None:
        """Ask for the place of the block that is so many ``pixels`` after this one."""
        variant, planar = self.variant, self.variant.writes == "planes"
        planes, ahead = (variant.bundle, pixels) if planar else (1, pixels * out.step)
        nbytes = self.lanes * variant.bundle // planes * variant.encoding.dtype.itemsize
        with self.xp.when(self.call.integer("prefetches") != 0), block.each_record() as record:
            for plane, at in product(range(planes), range(0, nbytes, CACHE_LINE)):
                (out.place(record) + ahead + out.step * plane).skip(at).prefetch(write=True)

    def prefetch_source(self, block: Block, origin: Pointer) -> None:
        """Ask for what a block would read if its image started at ``origin``."""
        lines = ceil_div(2 * self.lanes * self.variant.pixel_bytes, CACHE_LINE)
        gap = max(1, self.lanes // power_of_two(lines))
        with self.xp.when(self.call.integer("prefetches") != 0), block.each_record() as record:
            # The lanes take turns, so that a block covers its source at any angle.
            offsets = record.offsets + (record.number & gap - 1)
            for lane in range(0, self.lanes, gap):
                origin.prefetch(offsets.load(lane))

    def border_pixel(self, channel: Value) -> Pointer:
        return self.call.array(NUMBERS, self.variant.dtype) + channel

    def _numbers(self, channel: Value, which: int) -> list[Value]:
        """One of each channel's three numbers, for each register of a record."""
        variant, numbers = self.variant, self.call.array(NUMBERS, self.variant.real) + 3 * channel
        each = [numbers.load(3 * c + which, 1) for c in range(variant.bundle)]
        if not variant.stays_interleaved:
            return [self.xp.splat(number[0], self.lanes) for number in each]
        lanes = (
            channels_of(register, variant.bundle, self.lanes) for register in range(variant.bundle)
        )
        return [concatenate(each)[channels] for channels in lanes]

    def _writer(self, channel: Value, out: Destination) -> Callable[[Sequence[Value]], Writer]:
        """A function that normalises and encodes a record's values, ready to be written."""
        variant = self.variant
        shifts, gains = self._numbers(channel, 1), self._numbers(channel, 2)
        levels = self.call.number("scale", variant.real), self.call.number("zero", variant.real)

        def encoded(values: Sequence[Value]) -> Writer:
            if variant.normalises:
                values = list(map(normalised, values, shifts, gains))
            return writer(self.xp, variant, values, levels, out)

        return encoded

    def fill(self, block: Block, channel: Value, out: Destination) -> None:
        """Give a block the border value."""
        write = self._background(channel, out)
        with block.each_record() as record:
            write(out.place(record))

    def _background(self, channel: Value, out: Destination) -> Writer:
        if self.variant.copies:
            return repeater(self.xp, self.variant, self.border_pixel(channel), out)
        return self._writer(channel, out)(self._numbers(channel, 0))

    def _is_blank(self, column: Value) -> Value:
        box = (self._edge(column), self.top, self._edge(column + 1), self.bottom)
        return is_outside(self.xp, self.matrix, box, self.image, self.variant.taps)

    def _fill_span(self) -> None:
        """The first of some blank tiles side by side fills them all: long rows are quicker."""
        xp, first = self.xp, self._column
        with xp.when((first % MAX_SPAN == 0) | ~self._is_blank(first - 1)):
            end = xp.variable(first + 1)
            limit = xp.minimum((first | MAX_SPAN - 1) + 1, self._across)
            with xp.repeat(lambda: (end.value < limit) & self._is_blank(end.value)):
                end.value += 1
            last, step = self._edge(end.value) - self.lanes, self._pixel_step
            with self.each_pass() as (channel, _):
                write = self._background(channel, self.destination(self.left, self.top, channel))
                with xp.loop(self.top, self.bottom) as y:
                    row = self._row(y, channel)
                    with xp.loop(self.left, last, self.lanes) as x:
                        write(row + x * step)
                    write(row + xp.maximum(last, 0) * step)

    def finish(
        self,
        block: Block,
        reading: Value,
        channel: Value,
        out: Destination,
        interpolated: Callable[[Record], Sequence[Value]],
        background: Callable[[Record], Value],
    ) -> None:
        """Blend in the border value's share, normalise, and store each record of a block."""
        xp, variant = self.xp, self.variant
        fills, encoded = self._numbers(channel, 0), self._writer(channel, out)
        with block.each_record() as record:
            with xp.contracting():
                values = interpolated(record)[:: -1 if variant.reverses else 1]
                for value in values if variant.is_fooled_by_nan else []:
                    self._suspect.value = xp.fma(value, 0.0, self._suspect.value)
                results = [xp.variable(value) for value in values]
                if variant.has_background:
                    with xp.when(reading != INTERIOR):
                        shares = [background(record)] * variant.bundle
                        if variant.stays_interleaved:
                            shares = interleave(shares)
                        for result, fill, share in zip(results, fills, shares, strict=True):
                            mixed = xp.where(share != 0, result.value + share * fill, result.value)
                            result.value = xp.where(share == 1, fill, mixed)
            encoded([result.value for result in results])(out.place(record))
