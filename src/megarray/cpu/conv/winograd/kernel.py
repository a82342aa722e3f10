"""A task takes a block of consecutive tiles, and one panel of output channels."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Generic, NamedTuple

from megarray.arrays import FLOAT32, UINT8
from megarray.cpu.common.padding import PaddedRow
from megarray.cpu.conv.winograd.filters import SIZE, TransformParams, transform_chunk
from megarray.cpu.conv.winograd.guard import measure_tiles
from megarray.cpu.conv.winograd.transforms import transform_inputs, transform_outputs
from megarray.cpu.epilogue import FIRST_ARRAY, EpilogueSpec, Store
from megarray.cpu.gemm.blocks import write_steps
from megarray.cpu.gemm.microkernel import microkernel
from megarray.cpu.gemm.packing import transpose
from megarray.cpu.gemm.panels import Panel
from megarray.cpu.gemm.staging import stage
from megarray.cpu.gemm.writing import WriteParams, Writer
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call, program

IMAGES, FILTERS, ENERGIES = range(FIRST_ARRAY, FIRST_ARRAY + 3)


class TileAxis(NamedTuple, Generic[Int]):
    """The rows or the columns of an image."""

    size: Int
    before: Int
    outputs: Int
    tiles: Int
    redone: Int  # A block of the product that redoes tiles has so many outputs.
    redone_blocks: Int


class Routines(NamedTuple, Generic[Int]):
    stage: Int  # For planes, this is a ``transposer``.
    measure_tiles: Int
    transform_inputs: Int
    transform_outputs: Int


class WinogradBuffers(NamedTuple, Generic[Int]):
    row_offsets: Int
    word_offsets: Int
    allowances: Int
    pixels: Int  # This holds a segment's padded inputs, and later its outputs.
    inputs: Int
    sums: Int
    taps: Int
    filters: Int


class WinogradParams(NamedTuple, Generic[Int]):
    tile: Int
    tiles: Int
    block_tiles: Int
    segment_tiles: Int
    rows: TileAxis[Int]
    cols: TileAxis[Int]
    itemsize: Int
    image_bytes: Int
    staged_pixel_bytes: Int
    staged_row_bytes: Int
    tile_bytes: Int  # These are of one point of one transformed tile.
    input_point_bytes: Int
    sum_point_bytes: Int
    filters: TransformParams[Int]
    out: WriteParams[Int]
    routines: Routines[Int]
    buffers: WinogradBuffers[Int]
    is_packed: Int


class Segment(NamedTuple):
    """Neighbouring tiles of one row, which make ``rows`` by ``cols`` outputs from (y, x) on."""

    image: Value
    y: Value
    x: Value
    rows: Value
    cols: Value
    tiles: Value
    place: Value  # The first tile has this number in its block.


class Block:
    """The steps of a task, on ``count`` tiles from ``first``."""

    def __init__(self, xp: Lanes, call: Call, p: WinogradParams[Value], number: Value) -> None:
        self.xp, self.call, self.p = xp, call, p
        self.first = number * p.block_tiles
        self.count = xp.minimum(p.block_tiles, p.tiles - self.first)

    @contextmanager
    def segments(self) -> Iterator[Segment]:
        xp, p, done = self.xp, self.p, self.xp.variable(0)
        with xp.repeat(lambda: done.value < self.count):
            row = (self.first + done.value) // p.cols.tiles
            image, column = row // p.rows.tiles, self.first + done.value - row * p.cols.tiles
            left = xp.minimum(p.cols.tiles - column, self.count - done.value)
            tiles = xp.minimum(left, p.segment_tiles)
            y, x = (row - image * p.rows.tiles) * p.tile, column * p.tile
            rows = xp.minimum(p.tile, p.rows.outputs - y)
            cols = xp.minimum(tiles * p.tile, p.cols.outputs - x)
            yield Segment(image, y, x, rows, cols, tiles, done.value)
            done.value += tiles

    def allowances(self, segment: Segment) -> Pointer:
        return self.call.buffer(self.p.buffers.allowances).view(FLOAT32) + segment.place

    def transform_inputs(self, planar: bool) -> None:
        xp, p, staged = self.xp, self.p, self.call.buffer(self.p.buffers.pixels)
        with self.segments() as segment:
            image = self.call.array(IMAGES, UINT8) + segment.image * p.image_bytes
            y, x = segment.y - p.rows.before, segment.x - p.cols.before
            stage_segment = self.stage_planes if planar else self.stage_pixels
            stage_segment(staged, image, y, x, segment.tiles * p.tile + 2)
            measure_tiles.call(
                xp,
                p.routines.measure_tiles,
                allowances=self.allowances(segment),
                pixels=staged,
                row_stride=p.staged_row_bytes,
                pixel_stride=p.staged_pixel_bytes,
                channels=p.filters.channels,
                rows=segment.rows,
                cols=segment.cols,
                roundings=p.filters.kc + p.filters.chunks,
            )
            transform_inputs.call(
                xp,
                p.routines.transform_inputs,
                out=self.call.buffer(p.buffers.inputs) + segment.place * p.tile_bytes,
                point_stride=p.input_point_bytes,
                tile_stride=p.tile_bytes,
                pixels=staged,
                row_stride=p.staged_row_bytes,
                pixel_stride=p.staged_pixel_bytes,
                tiles=segment.tiles,
            )

    def stage_pixels(self, out: Pointer, image: Pointer, y: Value, x: Value, cols: Value) -> None:
        p, zero, one = self.p, self.xp.index(0), self.xp.index(1)
        channels = p.filters.channels
        stage.call(
            self.xp,
            p.routines.stage,
            out=out,
            out_row=p.staged_row_bytes,
            out_plane=zero,
            image=image,
            planes=one,
            group_planes=one,
            height=p.rows.size,
            width=p.cols.size * channels,
            top=y,
            step=one,
            left=x * channels,
            rows=p.tile + 2,
            cols=cols * channels,
            zero=zero,
        )

    def stage_planes(self, out: Pointer, image: Pointer, y: Value, x: Value, cols: Value) -> None:
        xp, p, size = self.xp, self.p, self.xp.target.vector_bytes
        pixel, plane = preload(p.staged_pixel_bytes), p.rows.size * p.cols.size * p.itemsize

        def copy(line: Pointer, source: Pointer, start: Value, stop: Value) -> None:
            moved = line + start * pixel, pixel, source + start * p.itemsize, plane
            transpose(xp, p.routines.stage, *moved, p.filters.channels, stop - start)

        def pad(line: Pointer, start: Value, stop: Value) -> None:
            with xp.loop(start * pixel, stop * pixel, size) as at:
                line.store(at, xp.constant(0, UINT8, size))

        places = PaddedRow(xp, x, p.cols.size, cols)
        with xp.loop(0, p.tile + 2) as row:
            line = out + row * p.staged_row_bytes
            source = image + ((y + row) * p.cols.size + x) * p.itemsize
            places.stage(y + row, p.rows.size, partial(copy, line, source), partial(pad, line))

    def multiply(self, panel: Panel) -> None:
        xp, call, p, f = self.xp, self.call, self.p, self.p.filters
        filters = call.array(FILTERS, UINT8)
        with xp.loop(0, f.chunks) as chunk:
            packed = xp.variable(filters + (panel.place * f.chunks + chunk) * f.chunk_bytes)
            with xp.when(p.is_packed == 0):
                packed.value, taps = call.buffer(p.buffers.filters), call.buffer(p.buffers.taps)
                transform_chunk(xp, f, packed.value, filters, taps, panel, chunk)
            first = chunk * f.kc
            with xp.loop(0, (p.tile + 2) * (p.tile + 2)) as point:
                words = packed.value + point * f.point_bytes
                microkernel.call(
                    xp,
                    panel.microkernel,
                    sums=call.buffer(p.buffers.sums) + point * p.sum_point_bytes,
                    adds=chunk,
                    left=call.buffer(p.buffers.inputs) + point * p.input_point_bytes + first * SIZE,
                    row_offsets=call.buffer(p.buffers.row_offsets),
                    rows=self.count,
                    word_offsets=call.buffer(p.buffers.word_offsets),
                    words=xp.minimum(f.kc, f.channels - first),
                    panel=words,
                    left_zero=xp.index(0),
                    ahead=words + f.point_bytes,
                    ahead_rows=self.count,
                )

    def write(self, writer: Writer, panel: Panel) -> None:
        xp, call, p, pixels = self.xp, self.call, self.p, self.call.buffer(self.p.buffers.pixels)
        with self.segments() as segment:
            image, y, x, rows, cols, tiles, place = segment
            has_doubts = transform_outputs.call(
                xp,
                p.routines.transform_outputs,
                out=pixels,
                row_stride=cols * panel.pitch,
                sums=call.buffer(p.buffers.sums) + place * panel.pitch,
                point_stride=p.sum_point_bytes,
                pitch=panel.pitch,
                tiles=tiles,
                allowances=self.allowances(segment),
                filter_energies=call.array(ENERGIES, FLOAT32) + panel.first,
            )
            with xp.when(has_doubts != 0, likely=False):
                self.flag_doubtful(segment)
            together = xp.where(cols == p.cols.outputs, rows, 1)
            with xp.loop(0, rows, together) as row:
                sums = (pixels + row * cols * panel.pitch).view(FLOAT32)
                pixel = image * p.out.pixels + (y + row) * p.cols.outputs + x
                writer.write(panel, sums, pixel, together * cols)

    def flag_doubtful(self, segment: Segment) -> None:
        """Flag each block of the plain product that holds an output of a doubtful tile."""
        xp, p, allowances = self.xp, self.p, self.allowances(segment)
        with xp.loop(0, segment.cols) as j, xp.when(xp.isnan(allowances.load(j // p.tile))):
            with xp.loop(segment.y, segment.y + segment.rows) as y:
                row = segment.image * p.rows.redone_blocks + y // p.rows.redone
                self.call.flag(row * p.cols.redone_blocks + (segment.x + j) // p.cols.redone)


@program(WinogradParams[int], quick=True)
def convolve(
    xp: Lanes, call: Call, p: WinogradParams[Value], spec: EpilogueSpec, planar: bool
) -> None:
    writer, zero = Writer(xp, p.out, Store(xp, call, spec), planar), xp.index(0)
    panels, transformed = p.filters.panels, xp.variable(-1)
    with call.tasks() as task:
        number = task // panels.panels
        block = Block(xp, call, p, number)
        panel = Panel(xp, panels, zero, zero, task - number * panels.panels)
        with xp.when(transformed.value < 0):
            write_steps(xp, call.buffer(p.buffers.row_offsets), 0, p.tile_bytes, p.block_tiles)
            write_steps(xp, call.buffer(p.buffers.word_offsets), 0, SIZE, p.filters.kc)
        with xp.when(transformed.value != number):
            block.transform_inputs(planar)
        transformed.value = number
        block.multiply(panel)
        block.write(writer, panel)
