"""One task of a warp kernel: an output tile, with its source image and its matrix."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product

from megarray.arrays import FLOAT32, FLOAT64, INT64
from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.simd import Call, Lanes, Pointer, Value
from megarray.cpu.simd.shuffles import concatenate, interleave
from megarray.cpu.warp.grid import is_near
from megarray.cpu.warp.records import INTERIOR, UNREAD, Block, Image, Record
from megarray.cpu.warp.store import Destination, store
from megarray.cpu.warp.variant import Variant, channels_of
from megarray.formulas.interpolation import normalised
from megarray.sizes import ceil_div, power_of_two

# The launch's arrays. REDO has a byte for the whole call and one for each task, which ask for the
# careful kernel. NUMBERS has each channel's border value, shift and gain, or if pixels are only
# copied, the border pixel. GEOMETRY has a row for each source: ``Image``, then the strides of its
# images and of its channels, and how far into a bundle the channel with the lowest address is.
OUT, REDO, MATRICES, INDICES, NUMBERS, GEOMETRY, SOURCES = range(7)
GEOMETRY_WORDS = 7


class Tile:
    def __init__(self, xp: Lanes, call: Call, variant: Variant, task: Value) -> None:
        self.xp, self.call, self.variant, self.task = xp, call, variant, task
        self.lanes = xp.lanes(FLOAT32)
        height, self.width, across, down = call.integers("height width tiles_across tiles_down")
        tile_height, self.tile_width = call.integers("tile_height tile_width")
        band, number = task // across, task // (across * down)
        column = task - band * across
        self.left, self.top = column * self.tile_width, (band - number * down) * tile_height
        self.right = xp.where(column == across - 1, self.width, self.left + self.tile_width)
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

    def run(self, warp: Callable[["Tile"], None]) -> None:
        """Trace ``warp``, and hand the tile to the careful kernel if that is needed."""
        xp, redo = self.xp, self.call.array(REDO, self.xp.uint8)
        if self.variant.careful:
            with xp.when(redo.load(1 + self.task) != 0):
                warp(self)
            return
        near = is_near(xp, self.matrix, self.right + self.lanes, self.bottom + self.lanes)
        with xp.when(near, likely=True):
            warp(self)
        with xp.when(~near | xp.any(xp.isnan(self._suspect.value)), likely=False):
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

    def destination(self, x: Value, y: Value, channel: Value) -> Destination:
        """The place of a block whose first record starts at (x, y)."""
        variant, planar = self.variant, self.variant.writes == "planes"
        pixel = 1 if planar else variant.bundle if variant.writes == "pixels" else self.channels
        start = self.out + channel * (self.plane if planar else 1) + y * self.width * pixel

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
        fills, shifts, gains = (self._numbers(channel, which) for which in range(3))
        levels = self.call.number("scale", variant.real), self.call.number("zero", variant.real)
        with block.each_record() as record:
            results = [xp.variable(fill) for fill in fills]
            with xp.when((reading != UNREAD) | int(not variant.has_background)), xp.contracting():
                values = interpolated(record)[:: -1 if variant.reverses else 1]
                for result, value in zip(results, values, strict=True):
                    result.value = value
                    if variant.is_fooled_by_nan:
                        self._suspect.value = xp.fma(value, 0.0, self._suspect.value)
                if variant.has_background:
                    with xp.when(reading != INTERIOR):
                        shares = [background(record)] * variant.bundle
                        if variant.stays_interleaved:
                            shares = interleave(shares)
                        for result, fill, share in zip(results, fills, shares, strict=True):
                            mixed = xp.where(share != 0, result.value + share * fill, result.value)
                            result.value = xp.where(share == 1, fill, mixed)
            values = [result.value for result in results]
            if variant.normalises:
                values = list(map(normalised, values, shifts, gains))
            store(xp, variant, values, levels, record, out)
