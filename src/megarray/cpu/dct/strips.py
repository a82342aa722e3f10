"""What the block DCT and its inverse share.

A task takes a strip: blocks that follow each other in the planes of the coefficients, or all the
blocks of several small images. Each lane holds one block, so the transforms need no shuffles.
Scratch holds the strip's pixels, as an image one block high, and a line for each coefficient.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, NamedTuple

from megarray.arrays import DType
from megarray.cpu.common.buffers import CACHE_LINE, odd_lines
from megarray.cpu.common.phases import phase_lanes
from megarray.cpu.common.runs import copiers
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.runtime import Call, Work
from megarray.cpu.runtime.launch import Launch, Program
from megarray.cpu.runtime.results import is_uncached
from megarray.cpu.targets import current_tuning
from megarray.formulas.dct import Basis, dct_basis
from megarray.plans.dct import BlockPlan
from megarray.sizes import even_part, round_up

Masks = tuple[tuple[int, ...], ...]
Transform = Callable[[Basis, Sequence[Value]], list[Value]]

MAX_UNROLLED_BLOCK = 32
MAX_BLOCK = 128
WIDEST_VECTOR = 16  # No register holds more blocks.
LEAST_BLOCKS, MOST_BLOCKS = 64, 1024
LEAST_TASKS = 8


class StripParams(NamedTuple, Generic[Int]):
    """For a kernel, an image has ``period`` channels: one for each of the ``channel_masks``."""

    period: Int
    channels: Int  # The array's own images have so many.
    block_cols: Int
    plane_size: Int
    selected: Int  # The masks have so many coefficients in all.
    uncached: Int


class StripScratch(NamedTuple):
    """The scratch of a strip of up to ``blocks``. Pitches are in elements of ``dtype``."""

    block: int
    dtype: DType
    blocks: int
    line_pitch: int
    row_pitch: int

    @staticmethod
    def of(block: int, dtype: DType) -> "StripScratch":
        # A strip is large because each of the many planes of coefficients needs a long run.
        fitting = current_tuning().caches.l2 // 4 // (block**2 * dtype.itemsize)
        blocks = min(round_up(max(fitting, 1), WIDEST_VECTOR), MOST_BLOCKS)
        line_pitch = odd_lines(blocks + WIDEST_VECTOR, dtype.itemsize)
        return StripScratch(block, dtype, blocks, line_pitch, blocks * block + CACHE_LINE)


def suits_strips(plan: BlockPlan) -> bool:
    """Whether lanes of blocks beat BLAS on whole blocks. Large ones must fill half a vector."""
    channels = 1 if plan.selection else plan.channels
    blocks = plan.batch * channels * plan.block_rows * plan.block_cols
    return plan.block <= (MAX_BLOCK if 2 * blocks >= WIDEST_VECTOR else MAX_UNROLLED_BLOCK)


def channel_masks(plan: BlockPlan, pack: int = 1) -> Masks:
    """The mask of each channel, or of the fewest that all others repeat in whole packs."""
    masks = plan.selection or (tuple(range(plan.block**2)),) * plan.channels
    return masks[: pack // math.gcd(pack, len(masks[0]))] if len(set(masks)) == 1 else masks


def bind_strips(
    program: Program[StripParams[int]],
    plan: BlockPlan,
    scratch: StripScratch,
    masks: Masks,
    threads: int,
    sets: int = 1,
) -> Launch:
    """Cut a plan into strips, which have so many ``sets`` of lines."""
    block, size = plan.block, scratch.dtype.itemsize
    images, blocks = plan.batch * plan.channels // len(masks), plan.block_rows * plan.block_cols
    most = min(scratch.blocks, round_up(images * blocks // LEAST_TASKS + 1, LEAST_BLOCKS))
    box = max(1, most // blocks), min(blocks, even_part(blocks, most, WIDEST_VECTOR))
    pixels = images * len(masks) * blocks * block**2
    work = Work.in_boxes((images, blocks), box, pixels * (block + 8) * size / 500)
    params = StripParams(
        len(masks), plan.channels, plan.block_cols, blocks, sum(map(len, masks)), is_uncached(plan)
    )
    nbytes = (scratch.row_pitch + sets * block * scratch.line_pitch) * block * size
    return program.bind(params, work, threads, nbytes)


class Strip:
    """One task's blocks, traced."""

    def __init__(
        self, xp: Lanes, call: Call, p: StripParams[Value], scratch: StripScratch, task: Value
    ) -> None:
        self.xp, self.call, self.p, self.scratch, self.block = xp, call, p, scratch, scratch.block
        self.lanes = phase_lanes(xp.target, scratch.dtype)
        self.images, self.blocks = call.box(task, 2)
        self.count = self.images.count * self.blocks.count
        self.pixels = call.scratch(scratch.dtype)
        self.lines = self.pixels + scratch.block * scratch.row_pitch

    @contextmanager
    def each_image(self) -> Iterator[tuple[Value, Value]]:
        """Loop over the images: each one's number, and where in the strip its blocks begin."""
        with self.xp.loop(0, self.images.count) as image:
            yield self.images.start + image, image * self.blocks.count

    @contextmanager
    def each_row(self, lines: Pointer, dtype: DType) -> Iterator[tuple[Pointer, Pointer]]:
        """Loop over the rows of vectors of blocks: their pixels, and the first of their lines."""
        xp, scratch, block = self.xp, self.scratch, self.block
        with xp.loop(0, block) as i, xp.loop(0, self.count, self.lanes) as x:
            pixels = self.pixels.view(dtype) + i * scratch.row_pitch + x * block
            yield opaque(pixels), opaque(lines + i * block * scratch.line_pitch + x)

    def clear_spare_lanes(self, start: Pointer, pitch: int, per_block: int) -> None:
        """Zero the last vector of blocks, as subnormal leftovers would slow the arithmetic down.

        It is in rows that are ``pitch`` apart, where each block has ``per_block`` elements.
        """
        xp, lanes = self.xp, self.lanes
        last = start + self.count // lanes * lanes * per_block
        rows = xp.where(self.count % lanes == 0, 0, self.block**2 // per_block)
        with xp.loop(0, rows) as row, xp.loop(0, per_block * lanes, lanes) as x:
            last.store(row * pitch + x, xp.constant(0, start.dtype, lanes))

    def transformed(self, transform: Transform, values: Sequence[Value], reach: int) -> list[Value]:
        """``transform`` with the first ``reach`` frequencies."""
        with self.xp.contracting():
            return transform(dct_basis(self.block)[:reach], values)

    def transform_column(self, transform: Transform, top: Pointer, reach: int) -> None:
        """Transform one column of every block in place. ``top`` is its first line."""
        places = [row * self.block * self.scratch.line_pitch for row in range(self.block)]
        with self.xp.loop(0, self.count, self.lanes) as x:
            column = opaque(top + x)
            found = self.transformed(transform, [column.load(i, self.lanes) for i in places], reach)
            for place, value in zip(places, found, strict=False):
                column.store(place, value)

    def copy_pixels(self, position: int, dtype: DType, channel: Value, *, inward: bool) -> Pointer:
        """Copy between a channel of the images at ``position`` and the strip's pixels.

        Returns where about as many pixels of a later strip begin, if the images are contiguous.
        """
        xp, call, block = self.xp, self.call, self.block
        period, channels, columns = preload((self.p.period, self.p.channels, self.p.block_cols))
        batch_gap, plane_gap, row_gap, gap = (call.stride(position, axis) for axis in range(4))
        first_row, first_column = self.blocks.start // columns, self.blocks.start % columns
        corner = call.array(position, dtype).skip(first_row * block * row_gap)
        options = {"gap": gap} if inward else {"uncached": self.p.uncached != 0}
        band = xp.variable(corner)
        with self.each_image() as (image, begin):
            plane, end = image * period + channel, begin + self.blocks.count
            band.value = corner.skip(plane // channels * batch_gap + plane % channels * plane_gap)
            done, column = xp.variable(begin), xp.variable(first_column)
            with xp.repeat(lambda: done.value < end):
                count = xp.minimum(columns - column.value, end - done.value)
                outside = band.value.skip(column.value * block * gap)
                inside = self.pixels.view(dtype) + done.value * block
                for copy in copiers(xp, count * block, dtype, **options):
                    with xp.loop(0, block) as i:
                        rows = inside + i * self.scratch.row_pitch, outside.skip(i * row_gap)
                        copy(*(rows if inward else rows[::-1]))
                band.value = band.value.skip(block * row_gap)
                done.value, column.value = done.value + count, 0
        # The channels of small images lie between each other, so each takes a part of what follows.
        return band.value + xp.where(self.images.most > 1, channel * self.count * block**2, 0)
