"""A task takes a block of consecutive tiles, and one panel of output channels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from megarray.arrays import FLOAT32
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.conv.winograd.filters import ARITHMETIC, SIZE, transform_chunk
from megarray.cpu.conv.winograd.transforms import transform_inputs, transform_outputs
from megarray.cpu.epilogue import FIRST_ARRAY, Ending, Store
from megarray.cpu.gemm.arithmetic import UINT8
from megarray.cpu.gemm.blocks import write_steps
from megarray.cpu.gemm.microkernel import TALLEST_TILE, multiply
from megarray.cpu.gemm.numbers import Numbers, buffer, lay_out
from megarray.cpu.gemm.packing import transpose
from megarray.cpu.gemm.panels import Panel
from megarray.cpu.gemm.staging import stage
from megarray.cpu.gemm.writing import write
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, traced_quickly
from megarray.cpu.targets import current_target
from megarray.formulas.rounding import clamp
from megarray.plans.products import ConvPlan
from megarray.sizes import ceil_div, even_part, round_up

IMAGES, FILTERS, NOT_FINITE = range(FIRST_ARRAY, FIRST_ARRAY + 3)
BLOCK_BYTES = 448 << 10  # of transformed inputs and their sums
FEWEST_TILES = 24
LONGEST_SEGMENT = 8  # in NHWC, where short segments stay in the first-level cache


class Segment(NamedTuple):
    """Neighbouring tiles of one row. ``y`` and ``x`` are those of the first output pixel."""

    image: Value
    y: Value
    x: Value
    tiles: Value
    place: Value  # of the first tile in its block


class Block:
    """The steps of a task, on ``count`` tiles from ``first``."""

    def __init__(self, xp: Lanes, call: Call, number: Value) -> None:
        self.xp, self.call, self.n = xp, call, Numbers(call)
        self.first = number * self.n.block_tiles
        self.count = xp.minimum(self.n.block_tiles, self.n.tiles - self.first)

    def buffer(self, name: str) -> Pointer:
        return buffer(self.xp, self.call, name)

    @contextmanager
    def segments(self) -> Iterator[Segment]:
        xp, n, done = self.xp, self.n, self.xp.variable(0)
        with xp.repeat(lambda: done.value < self.count):
            row = (self.first + done.value) // n.across
            image, column = row // n.down, self.first + done.value - row * n.across
            tiles = xp.minimum(xp.minimum(n.across - column, self.count - done.value), n.longest)
            yield Segment(
                image, (row - image * n.down) * n.tile, column * n.tile, tiles, done.value
            )
            done.value += tiles

    def transform_inputs(self, planar: bool) -> None:
        xp, n, staged = self.xp, self.n, self.buffer("pixels")
        with self.segments() as segment:
            image = self.call.array(IMAGES, UINT8) + segment.image * n.image_bytes
            corner = (segment.y - n.top, segment.x - n.left, segment.tiles * n.tile + 2)
            (self.stage_planes if planar else self.stage_pixels)(staged, image, *corner)
            transform_inputs(
                xp,
                n.transform_inputs,
                out=self.buffer("inputs") + segment.place * n.tile_bytes,
                point_stride=n.input_point,
                tile_stride=n.tile_bytes,
                pixels=staged,
                row_stride=n.staged_row,
                pixel_stride=n.staged_pixel,
                tiles=segment.tiles,
            )

    def stage_pixels(self, out: Pointer, image: Pointer, y: Value, x: Value, cols: Value) -> None:
        n = self.n
        stage(
            self.xp,
            n.stage,
            out=out,
            out_row=n.staged_row,
            out_plane=0,
            image=image,
            planes=1,
            group_planes=1,
            height=n.height,
            width=n.width * n.channels,
            top=y,
            step=1,
            left=x * n.channels,
            rows=n.tile + 2,
            cols=cols * n.channels,
            zero=0,
        )

    def stage_planes(self, out: Pointer, image: Pointer, y: Value, x: Value, cols: Value) -> None:
        xp, n = self.xp, self.n
        pixel, plane, size = n.staged_pixel, n.height * n.width * SIZE, xp.target.vector_bytes
        before = clamp(xp, -x, 0, cols)
        after = clamp(xp, n.width - x, before, cols)
        with xp.loop(0, n.tile + 2) as row:
            line = out + row * n.staged_row
            stop = xp.where((y + row >= 0) & (y + row < n.height), after, before)
            source = image + ((y + row) * n.width + x + before) * SIZE
            target = line + before * pixel
            transpose(xp, n.transpose, target, pixel, source, plane, n.channels, stop - before)
            for start, end in (0, before), (stop, cols):
                with xp.loop(start * pixel, end * pixel, size) as at:
                    line.store(at, xp.constant(0, UINT8, size))

    def multiply(self, panel: Panel) -> None:
        xp, n, filters = self.xp, self.n, self.call.array(FILTERS, UINT8)
        with xp.loop(0, n.chunks) as chunk:
            packed = xp.variable(filters + (panel.place * n.chunks + chunk) * n.chunk_bytes)
            with xp.when(n.is_packed == 0):
                packed.value = self.buffer("filters")
                transform_chunk(xp, self.call, packed.value, filters, panel, chunk)
            first = chunk * n.chunk_channels
            with xp.loop(0, n.points) as point:
                words = packed.value + point * n.filter_point
                multiply(
                    xp,
                    panel.multiply,
                    sums=self.buffer("sums") + point * n.sum_point,
                    adds=chunk,
                    left=self.buffer("inputs") + (point * n.input_point + first * SIZE),
                    row_offsets=self.buffer("row_offsets"),
                    rows=self.count,
                    word_offsets=self.buffer("word_offsets"),
                    words=xp.minimum(n.chunk_channels, n.channels - first),
                    panel=words,
                    ahead=words + n.filter_point,
                    ahead_rows=self.count,
                )

    def write(self, store: Store, planar: bool, panel: Panel) -> None:
        xp, n, pixels = self.xp, self.n, self.buffer("pixels")
        with self.segments() as segment:
            rows = xp.minimum(n.tile, n.out_height - segment.y)
            cols = xp.minimum(segment.tiles * n.tile, n.out_width - segment.x)
            transform_outputs(
                xp,
                n.transform_outputs,
                out=pixels,
                row_stride=cols * panel.pitch,
                sums=self.buffer("sums") + segment.place * panel.pitch,
                point_stride=n.sum_point,
                pitch=panel.pitch,
                tiles=segment.tiles,
                not_finite=self.call.array(NOT_FINITE, UINT8),
            )
            together = xp.where(cols == n.out_width, rows, 1)
            with xp.loop(0, rows, together) as row:
                sums = (pixels + row * cols * panel.pitch).view(FLOAT32)
                pixel = segment.image * n.out_pixels + (segment.y + row) * n.out_width + segment.x
                write(xp, n, store, planar, panel, sums, pixel, together * cols)


@traced_quickly
def convolve(xp: Lanes, call: Call, ending: Ending, planar: bool) -> None:
    n, store, zero = Numbers(call), Store(xp, call, ending), xp.index(0)
    transformed = xp.variable(-1)
    with call.tasks() as task:
        number = task // n.panels
        block, panel = Block(xp, call, number), Panel(xp, n, zero, zero, task - number * n.panels)
        with xp.when(transformed.value < 0):
            write_steps(xp, block.buffer("row_offsets"), 0, n.tile_bytes, n.block_tiles)
            write_steps(xp, block.buffer("word_offsets"), 0, SIZE, n.chunk_channels)
        with xp.when(transformed.value != number):
            block.transform_inputs(planar)
        transformed.value = number
        block.multiply(panel)
        block.write(store, planar, panel)


def tile_counts(plan: ConvPlan, tile: int) -> tuple[int, int, int]:
    return plan.batch, ceil_div(plan.rows.outputs, tile), ceil_div(plan.cols.outputs, tile)


def block_numbers(plan: ConvPlan, tile: int, pitch: int, parts: int) -> dict[str, int]:
    """What a ``Block`` reads. So many ``parts`` would give all threads work."""
    batch, down, across = tile_counts(plan, tile)
    tiles, points, planar = batch * down * across, (tile + 2) ** 2, plan.format == "NCHW"
    tile_bytes = round_up(plan.in_channels * SIZE, current_target().vector_bytes)
    most = min(BLOCK_BYTES // (points * (tile_bytes + pitch)), tiles // parts)
    most = max(most, FEWEST_TILES)
    block = even_part(tiles, most, across if planar and across <= most else 2)
    longest = min(across, block if planar else LONGEST_SEGMENT)
    pixel = tile_bytes if planar else plan.in_channels * SIZE
    return {
        "tile": tile,
        "points": points,
        "tiles": tiles,
        "down": down,
        "across": across,
        "block_tiles": block,
        "longest": longest,
        "tile_bytes": tile_bytes,
        "input_point": odd_lines(block * tile_bytes),
        "sum_point": odd_lines((block + TALLEST_TILE) * pitch),
        "staged_pixel": pixel,
        "staged_row": odd_lines((longest * tile + 2) * pixel),
        "height": plan.rows.size,
        "width": plan.cols.size,
        "top": plan.rows.padding,
        "left": plan.cols.padding,
        "out_height": plan.rows.outputs,
        "out_width": plan.cols.outputs,
        "image_bytes": plan.in_channels * plan.rows.size * plan.cols.size * SIZE,
        "stage": 0 if planar else stage.address(ARITHMETIC, FLOAT32, 1),
        "transform_inputs": transform_inputs.address(tile),
        "transform_outputs": transform_outputs.address(tile),
    }


def memory(n: dict[str, int]) -> dict[str, int]:
    """The buffers of a kernel with these numbers."""
    square = current_target().vector_bytes // SIZE  # pixels that a transposition may overrun
    staged = (n["tile"] + 2) * n["staged_row"] + square * n["staged_pixel"]
    return lay_out(
        row_offsets=8 * n["block_tiles"],
        word_offsets=8 * n["chunk_channels"],
        pixels=max(staged, n["longest"] * n["tile"] ** 2 * n["pitch"]),
        inputs=n["points"] * n["input_point"],
        sums=n["points"] * n["sum_point"],
        taps=n["tap_bytes"],
        filters=n["chunk_bytes"],
    )
