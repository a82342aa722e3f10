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
from megarray.cpu.common.runs import copiers, is_uncached
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.runtime import Call, Launch, Program, Work
from megarray.cpu.targets import current_tuning
from megarray.formulas.dct import Basis, dct_basis
from megarray.plans.dct import BlockPlan
from megarray.sizes import even_part, round_up

Transform = Callable[[Basis, Sequence[Value]], list[Value]]

MAX_UNROLLED_BLOCK = 32
MAX_BLOCK = 128
WIDEST_VECTOR = 16  # No register holds more blocks.
LEAST_BLOCKS, MOST_BLOCKS = 64, 1024
LEAST_TASKS = 8


class StripParams(NamedTuple, Generic[Int]):
    """For a kernel, an image has ``period`` channels: one for each of ``Strips.masks``."""

    period: Int
    channels: Int  # The array's own images have so many.
    block_cols: Int
    plane_size: Int
    selected: Int  # The masks have so many coefficients in all.
    uncached: Int


class StripScratch(NamedTuple):
    """Scratch holds elements of ``dtype``, and its pitches count them."""

    block: int
    dtype: DType
    line_pitch: int
    row_pitch: int


def suits_strips(plan: BlockPlan) -> bool:
    """Whether lanes of blocks beat BLAS on whole blocks. Large ones must fill half a vector."""
    channels = 1 if plan.selection else plan.channels
    blocks = plan.batch * channels * plan.block_rows * plan.block_cols
    return plan.block <= (MAX_BLOCK if 2 * blocks >= WIDEST_VECTOR else MAX_UNROLLED_BLOCK)


class Strips:
    """A plan cut into strips, which are transformed in ``dtype``.

    ``masks`` has that of each channel, or of the fewest that all others repeat in whole packs.
    """

    def __init__(self, plan: BlockPlan, dtype: DType, pack: int = 1) -> None:
        block, size, blocks = plan.block, dtype.itemsize, plan.block_rows * plan.block_cols
        masks = plan.selection or (tuple(range(block**2)),) * plan.channels
        period = pack // math.gcd(pack, len(masks[0])) if len(set(masks)) == 1 else len(masks)
        self.masks, images = masks[:period], plan.batch * plan.channels // period
        # Where a pack holds coefficients of several channels, each of them needs a set of lines.
        self.sets = pack if any(len(mask) % pack for mask in masks) else 1
        # A strip is large because each of the many planes of coefficients needs a long run.
        fitting = current_tuning().caches.l2 // 4 // (block**2 * size)
        room = min(round_up(max(fitting, 1), WIDEST_VECTOR), MOST_BLOCKS)
        line_pitch, row_pitch = odd_lines(room + WIDEST_VECTOR, size), room * block + CACHE_LINE
        self.scratch = StripScratch(block, dtype, line_pitch, row_pitch)
        self._nbytes = (row_pitch + self.sets * block * line_pitch) * block * size
        most = min(room, round_up(images * blocks // LEAST_TASKS + 1, LEAST_BLOCKS))
        box = max(1, most // blocks), min(blocks, even_part(blocks, most, WIDEST_VECTOR))
        nanoseconds = images * period * blocks * block**2 * (block + 8) * size / 500
        self._work = Work.in_boxes((images, blocks), box, nanoseconds)
        selected, uncached = sum(map(len, self.masks)), is_uncached(plan)
        self._params = StripParams(
            period, plan.channels, plan.block_cols, blocks, selected, uncached
        )

    def bind(self, program: Program[StripParams[int]], threads: int) -> Launch:
        return program.bind(self._params, self._work, threads, self._nbytes)


class Strip:
    """One task's blocks, traced."""

    def __init__(
        self, xp: Lanes, call: Call, p: StripParams[Value], scratch: StripScratch, task: Value
    ) -> None:
        self.xp, self.call, self.p, self.scratch, self.block = xp, call, p, scratch, scratch.block
        self.lanes = phase_lanes(xp.target, scratch.dtype)
        self.is_unrolled = scratch.block <= MAX_UNROLLED_BLOCK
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
