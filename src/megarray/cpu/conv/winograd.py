"""float32 3 x 3 convolution at stride 1, as one product for each point of a Winograd tile.

A task takes a block of consecutive tiles and one panel of output channels. The transforms would
spread NaN and infinity over a tile, so a call that meets either is done again as plain sums.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, Array
from megarray.cpu.buffers import CACHE_LINE, aligned_empty
from megarray.cpu.conv import gemm
from megarray.cpu.conv.transforms import transform_filters, transform_inputs, transform_outputs
from megarray.cpu.epilogue import FIRST_ARRAY, Ending, Store, finisher
from megarray.cpu.gemm.arithmetic import FLOATS, UINT8
from megarray.cpu.gemm.blocked import LARGEST_COPY
from megarray.cpu.gemm.microkernel import TALLEST_TILE, multiply
from megarray.cpu.gemm.numbers import Numbers, buffer, lay_out
from megarray.cpu.gemm.packing import pack_columns, transpose
from megarray.cpu.gemm.panels import Panel, panel_numbers
from megarray.cpu.gemm.patches import write_steps
from megarray.cpu.gemm.staging import stage
from megarray.cpu.gemm.writing import write, writing_numbers
from megarray.cpu.simd import Call, Lanes, Launch, Pointer, Value, current_target, traced
from megarray.cpu.sizes import ceil_div, even_part, round_up
from megarray.formulas.rounding import clamp
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan
from megarray.prepacked import Prepacked, derived

IMAGES, FILTERS, NOT_FINITE = range(FIRST_ARRAY, FIRST_ARRAY + 3)
ARITHMETIC, SIZE = FLOATS[FLOAT32], FLOAT32.itemsize
CHUNK_CHANNELS = 64
BLOCK_BYTES = 448 << 10  # of transformed inputs and their sums
FEWEST_TILES = 24
MEMORY_BOUND_TILES = 12  # reading a filter takes as long as multiplying so many tiles by it
TRANSFORM_CHANNELS = 6  # transforming a point takes as long as multiplying it so many times


def _tile_counts(plan: ConvPlan, tile: int) -> tuple[int, int, int]:
    return plan.batch, ceil_div(plan.rows.outputs, tile), ceil_div(plan.cols.outputs, tile)


def _cost(plan: ConvPlan, tile: int) -> float:
    """The time that a call takes, in multiply-adds."""
    batch, down, across = _tile_counts(plan, tile)
    inputs, outputs = plan.in_channels, plan.out_channels
    lanes = current_target().vector_bytes // SIZE
    transforms = TRANSFORM_CHANNELS * (round_up(inputs, lanes) + round_up(outputs, lanes))
    tiles = batch * down * across
    products = max(tiles, MEMORY_BOUND_TILES) * inputs * round_up(outputs, lanes)
    return (tile + 2) ** 2 * (products + tiles * transforms)


def best_tile(plan: ConvPlan) -> int | None:
    """The tile size that is fastest for ``plan``, if any applies and beats plain sums."""
    windows = {(sweep.kernel, sweep.stride, sweep.dilation) for sweep in (plan.rows, plan.cols)}
    dtypes = {plan.left.dtype, plan.right.dtype, plan.accumulator}
    if windows != {(3, 1, 1)} or dtypes != {FLOAT32} or plan.groups > 1:
        return None
    tile = min(2, 4, key=lambda tile: _cost(plan, tile))
    pixels = plan.batch * plan.rows.outputs * plan.cols.outputs
    lanes = current_target().vector_bytes // SIZE
    plain = max(pixels, MEMORY_BOUND_TILES) * plan.depth * round_up(plan.out_channels, lanes)
    return tile if _cost(plan, tile) < 0.85 * plain else None


def transform_chunk(
    xp: Lanes, call: Call, out: Pointer, filters: Pointer, panel: Panel, chunk: Value
) -> None:
    """Pack and transform the filters of one panel for a chunk of the input channels."""
    n, taps = Numbers(call), buffer(xp, call, "taps")
    first = chunk * n.chunk_channels
    channels = xp.minimum(n.chunk_channels, n.channels - first)
    # Each filter's taps for these channels are one piece in NCHW, and nine in NHWC.
    length, filter_bytes = channels * n.piece_taps, 9 * SIZE * n.channels
    start = filters + (panel.first * filter_bytes + first * n.piece_taps * SIZE)
    with xp.loop(0, 9, n.piece_taps) as tap:
        target, source = taps + tap * channels * panel.pitch, start + tap * n.channels * SIZE
        transpose(xp, n.transpose, target, panel.pitch, source, filter_bytes, panel.columns, length)
    tap_stride = xp.where(n.piece_taps == 1, channels, 1) * panel.pitch
    transform_filters(
        xp,
        n.transform_filters,
        out=out,
        point_stride=n.filter_point,
        taps=taps + n.flip * 8 * tap_stride,
        tap_stride=(1 - 2 * n.flip) * tap_stride,
        channel_stride=n.piece_taps * panel.pitch,
        channels=channels,
        pitch=panel.pitch,
    )


@traced
def transform_all(xp: Lanes, call: Call) -> None:
    n, (packed, filters), zero = Numbers(call), (call.array(i, UINT8) for i in (0, 1)), xp.index(0)
    with call.tasks() as task:
        panel = Panel(xp, n, zero, zero, task // n.chunks)
        transform_chunk(xp, call, packed + task * n.chunk_bytes, filters, panel, task % n.chunks)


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


@traced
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


def _odd_lines(nbytes: int) -> int:
    """A stride that spreads the points of a tile over the cache's sets."""
    return (ceil_div(nbytes, CACHE_LINE) | 1) * CACHE_LINE


def _filter_numbers(plan: ConvPlan, tile: int) -> dict[str, int]:
    numbers = panel_numbers(ARITHMETIC, plan.out_channels)
    chunk = even_part(plan.in_channels, CHUNK_CHANNELS)
    point = _odd_lines(chunk * numbers["pitch"])
    return numbers | {
        "channels": plan.in_channels,
        "chunk_channels": chunk,
        "chunks": ceil_div(plan.in_channels, chunk),
        "filter_point": point,
        "chunk_bytes": (tile + 2) ** 2 * point,
        "piece_taps": 9 if plan.format == "NCHW" else 1,
        "flip": plan.flip,
        "transpose": pack_columns.address(ARITHMETIC, FLOAT32),
        "transform_filters": transform_filters.address(tile),
    }


def _block_numbers(plan: ConvPlan, tile: int, pitch: int, parts: int) -> dict[str, int]:
    """``parts`` is the least number of blocks that gives all threads work."""
    batch, down, across = _tile_counts(plan, tile)
    tiles, points, planar = batch * down * across, (tile + 2) ** 2, plan.format == "NCHW"
    tile_bytes = round_up(plan.in_channels * SIZE, current_target().vector_bytes)
    most = min(BLOCK_BYTES // (points * (tile_bytes + pitch)), tiles // parts)
    most = max(most, FEWEST_TILES)
    block = even_part(tiles, most, across if planar and across <= most else 2)
    longest = min(across, block if planar else 8)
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
        "input_point": _odd_lines(block * tile_bytes),
        "sum_point": _odd_lines((block + TALLEST_TILE) * pitch),
        "staged_pixel": pixel,
        "staged_row": _odd_lines((longest * tile + 2) * pixel),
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


def prepare(plan: ConvPlan, threads: int, tile: int) -> Kernel | None:
    planar, out_pixels = plan.format == "NCHW", plan.rows.outputs * plan.cols.outputs
    n = _filter_numbers(plan, tile)
    n |= _block_numbers(plan, tile, n["pitch"], ceil_div(4 * threads - 3, n["panels"]))
    n |= writing_numbers(FLOAT32, plan.out_channels, out_pixels, planar)
    square = current_target().vector_bytes // SIZE  # a transposition's overrun, in rows
    tap_bytes = (9 * n["chunk_channels"] + square) * n["pitch"]
    staged = (tile + 2) * n["staged_row"] + square * n["staged_pixel"]
    memory = lay_out(
        threads,
        row_offsets=8 * n["block_tiles"],
        word_offsets=8 * n["chunk_channels"],
        pixels=max(staged, n["longest"] * tile**2 * n["pitch"]),
        inputs=n["points"] * n["input_point"],
        sums=n["points"] * n["sum_point"],
        taps=tap_bytes,
        filters=n["chunk_bytes"],
    )
    if not memory["threads"]:
        return None
    blocks, chunks = ceil_div(n["tiles"], n["block_tiles"]), n["panels"] * n["chunks"]
    nbytes, nanoseconds = chunks * n["chunk_bytes"], ARITHMETIC.nanoseconds(_cost(plan, tile))

    @cache
    def packing() -> Launch:
        scratch = lay_out(threads, taps=tap_bytes)
        return transform_all().bind(tasks=chunks, nanoseconds=nbytes / 20, **n, **scratch)

    def transformed(values: Array) -> Array:
        packed = aligned_empty((nbytes,), UINT8)
        packing()(packed, np.ascontiguousarray(values))
        return packed

    @cache
    def product(is_packed: bool) -> Callable[..., Array]:
        numbers = {"tasks": blocks * n["panels"], "is_packed": is_packed, **n, **memory}
        return finisher(
            plan,
            lambda ending, scales: convolve(ending, planar).bind(
                nanoseconds=nanoseconds, **numbers, **scales
            ),
        )

    plain_sums = cache(lambda: gemm.prepare(plan, threads))
    key = f"winograd {tile} {plan.format} {plan.flip}"
    packs_ahead = blocks > 1 and nbytes <= LARGEST_COPY

    def run(images: Array, weight: Array, bias: Array, residual: Array) -> Array:
        is_packed, not_finite = packs_ahead or type(weight) is Prepacked, np.zeros(1, UINT8)
        filters = derived(weight, key, transformed) if is_packed else np.ascontiguousarray(weight)
        out = product(is_packed)(bias, residual, np.ascontiguousarray(images), filters, not_finite)
        return plain_sums().run(images, weight, bias, residual) if not_finite[0] else out

    return Kernel(f"cpu.conv.winograd{tile}", run)
