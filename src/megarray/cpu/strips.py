"""What the block DCT and its inverse share.

A task takes a strip: blocks that follow each other in the planes of the coefficients, or all the
blocks of several small images. Each lane holds one block, so the transforms need no shuffles.
Scratch holds the strip's pixels, as an image one block high, and a line for each coefficient.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from megarray.arrays import DType
from megarray.cpu.boxes import box_parameters, spans
from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.phases import phase_lanes
from megarray.cpu.runs import copiers
from megarray.cpu.simd import Call, Lanes, Pointer, Target, Value
from megarray.plans.dct import BlockPlan

import os

MAX_BLOCK = 32  # of a transform that is unrolled. Beyond it, BLAS does as well.
STRIP_BYTES = int(os.environ.get("SB", 64)) << 10  # of coefficients
LEAST_BLOCKS = int(os.environ.get("LB", 64))


class Layout(NamedTuple):
    """What a kernel is specialised on. Pitches count elements."""

    block: int
    real: DType

    def lanes(self, target: Target) -> int:
        return phase_lanes(target, self.real)

    @property
    def blocks(self) -> int:
        """How many a strip holds: whole vectors on every target."""
        fitting = STRIP_BYTES // (self.block**2 * self.real.itemsize)
        return max(LEAST_BLOCKS, fitting // 16 * 16)

    @property
    def line_pitch(self) -> int:
        """One cache line more than is needed keeps the lines in different cache sets."""
        return self.blocks + CACHE_LINE // self.real.itemsize

    @property
    def row_pitch(self) -> int:
        return self.blocks * self.block + CACHE_LINE

    @property
    def pixel_room(self) -> int:
        return self.block * self.row_pitch

    @property
    def line_room(self) -> int:
        return self.block**2 * self.line_pitch

    def reaches(self, masked: bool) -> list[int]:
        """The numbers of leading frequencies for which the transform is traced."""
        block = self.block
        return sorted({1, -(-block // 2), block}) if masked and block <= 16 else [block]


def channel_masks(plan: BlockPlan, pack: int = 1) -> tuple[tuple[int, ...], ...]:
    """The mask of each channel, or of the fewest that all others repeat in whole packs."""
    masks = plan.selection or (tuple(range(plan.block**2)),) * plan.channels
    periods = (n for n in (1, 2, 4) if plan.channels % n == 0 and n * len(masks[0]) % pack == 0)
    return masks[: next(periods)] if len(set(masks)) == 1 else masks


def strip_parameters(plan: BlockPlan, layout: Layout, period: int) -> dict[str, int]:
    """The arguments of ``bind`` that ``Strip`` reads. An image counts as ``period`` channels."""
    grid = plan.batch * plan.channels // period, plan.block_rows * plan.block_cols
    # Small calls are cut finer, to give every thread a share.
    most = min(layout.blocks, max(LEAST_BLOCKS, grid[0] * grid[1] // 128 * 16))
    return {
        **box_parameters(grid, (max(1, most // grid[1]), min(most, grid[1]))),
        "period": period,
        "channels": plan.channels,
        "block_cols": plan.block_cols,
        "plane_size": grid[1],
    }


class Strip:
    """One task's blocks, traced."""

    def __init__(self, xp: Lanes, call: Call, layout: Layout, task: Value) -> None:
        self.xp, self.call, self.layout, self.lanes = xp, call, layout, layout.lanes(xp.target)
        self.images, self.blocks = spans(xp, call, task, 2)
        self.count = self.images.count * self.blocks.count
        self.lines = call.scratch(layout.real) + layout.pixel_room

    def pixels(self, dtype: DType) -> Pointer:
        return self.call.scratch(dtype)

    @contextmanager
    def each_image(self) -> Iterator[tuple[Value, Value]]:
        """Loop over the images: each one's number, and where in the strip its blocks begin."""
        with self.xp.loop(0, self.images.count) as image:
            yield self.images.start + image, image * self.blocks.count

    def copy_pixels(self, position: int, dtype: DType, channel: Value, *, inward: bool) -> None:
        """Copy between a channel of the images at ``position`` and the strip's pixels."""
        xp, call, block = self.xp, self.call, self.layout.block
        channels, period, columns = call.integers("channels period block_cols")
        batch_pitch, plane_pitch, row_pitch, gap = (call.stride(position, k) for k in range(4))
        first_row, first_column = self.blocks.start // columns, self.blocks.start % columns
        with self.each_image() as (image, begin):
            number = image * period + channel
            offset = number // channels * batch_pitch + number % channels * plane_pitch
            band = xp.variable(
                call.array(position, dtype).skip(offset + first_row * block * row_pitch)
            )
            done, column, end = (
                xp.variable(begin),
                xp.variable(first_column),
                begin + self.blocks.count,
            )
            with xp.repeat(lambda: done.value < end):
                count = xp.minimum(columns - column.value, end - done.value)
                outside = band.value.skip(column.value * block * gap)
                inside = self.pixels(dtype) + done.value * block
                for copy in copiers(xp, count * block, dtype, gap if inward else None):
                    with xp.loop(0, block) as i:
                        rows = inside + i * self.layout.row_pitch, outside.skip(i * row_pitch)
                        copy(*(rows if inward else rows[::-1]))
                band.value = band.value.skip(block * row_pitch)
                done.value, column.value = done.value + count, 0

    def reaching(self, reach: Value, masked: bool) -> Iterator[int]:
        """Each of the layout's reaches, under the condition that it is the least to hold ``reach``."""
        below = 0
        for traced in self.layout.reaches(masked):
            with self.xp.when((reach > below) & (reach <= traced)):
                yield traced
            below = traced


def reach_of(numbers: tuple[int, ...], block: int) -> list[int]:
    """How many leading horizontal frequencies a mask needs, then how many vertical ones in each."""
    down = [0] * block
    for number in numbers:
        u, v = divmod(number, block)
        down[v] = max(down[v], u + 1)
    return [max((v + 1 for v in range(block) if down[v]), default=0), *down]
