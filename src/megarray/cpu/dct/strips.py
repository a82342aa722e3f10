"""What the block DCT and its inverse share.

A task takes a strip: blocks that follow each other in the planes of the coefficients, or all the
blocks of several small images. Each lane holds one block, so the transforms need no shuffles.
Scratch holds the strip's pixels, as an image one block high, and a line for each coefficient.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from megarray.arrays import DType
from megarray.cpu.common.buffers import CACHE_LINE, odd_lines
from megarray.cpu.common.phases import phase_lanes
from megarray.cpu.common.runs import copiers
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.runtime import Call
from megarray.cpu.runtime.boxes import box_parameters, spans
from megarray.cpu.runtime.results import is_uncached
from megarray.formulas.dct import Basis, dct_basis
from megarray.plans.dct import BlockPlan
from megarray.sizes import even_part, round_up

Masks = tuple[tuple[int, ...], ...]
Transform = Callable[[Basis, Sequence[Value]], list[Value]]

MAX_UNROLLED_BLOCK = 32
MAX_BLOCK = 128
STRIP_BYTES = 256 << 10  # of coefficients: each of their many planes needs a long run
WIDEST_VECTOR = 16  # in blocks
LEAST_BLOCKS, MOST_BLOCKS = 64, 1024
LEAST_TASKS = 8


class Layout(NamedTuple):
    """The scratch of a kernel, in elements."""

    block: int
    real: DType

    @property
    def blocks(self) -> int:
        """The most that a strip holds."""
        fitting = STRIP_BYTES // (self.block**2 * self.real.itemsize)
        return min(round_up(max(fitting, 1), WIDEST_VECTOR), MOST_BLOCKS)

    @property
    def line_pitch(self) -> int:
        return odd_lines(self.blocks + WIDEST_VECTOR, self.real.itemsize)

    @property
    def row_pitch(self) -> int:
        return self.blocks * self.block + CACHE_LINE

    @property
    def line_room(self) -> int:
        return self.block**2 * self.line_pitch

    @property
    def pixel_room(self) -> int:
        return self.block * self.row_pitch


def suits_strips(plan: BlockPlan) -> bool:
    """Whether lanes of blocks beat BLAS on whole blocks. Large ones must fill half a vector."""
    blocks = (
        plan.batch * plan.block_rows * plan.block_cols * (1 if plan.selection else plan.channels)
    )
    return plan.block <= (MAX_BLOCK if 2 * blocks >= WIDEST_VECTOR else MAX_UNROLLED_BLOCK)


def channel_masks(plan: BlockPlan, pack: int = 1) -> Masks:
    """The mask of each channel, or of the fewest that all others repeat in whole packs."""
    masks = plan.selection or (tuple(range(plan.block**2)),) * plan.channels
    return masks[: pack // math.gcd(pack, len(masks[0]))] if len(set(masks)) == 1 else masks


def strip_parameters(
    plan: BlockPlan, layout: Layout, masks: Masks, sets: int = 1
) -> dict[str, int]:
    """The arguments of ``bind`` for strips with so many ``sets`` of lines.

    For a kernel, an image has as many channels as there are ``masks``.
    """
    images, blocks = plan.batch * plan.channels // len(masks), plan.block_rows * plan.block_cols
    share = round_up(images * blocks // LEAST_TASKS + 1, LEAST_BLOCKS)
    most = min(layout.blocks, share)
    box = max(1, most // blocks), min(blocks, even_part(blocks, most, WIDEST_VECTOR))
    scratch = (layout.pixel_room + sets * layout.line_room) * layout.real.itemsize
    pixels = images * len(masks) * blocks * plan.block**2
    return {
        **box_parameters((images, blocks), box),
        "nanoseconds": pixels * (plan.block + 8) * layout.real.itemsize // 500,
        "scratch": scratch,
        "uncached": is_uncached(plan),
        "period": len(masks),
        "channels": plan.channels,
        "block_cols": plan.block_cols,
        "plane_size": blocks,
        "selected": sum(map(len, masks)),
    }


class Strip:
    """One task's blocks, traced."""

    def __init__(self, xp: Lanes, call: Call, layout: Layout, task: Value) -> None:
        self.xp, self.call, self.layout = xp, call, layout
        self.lanes = phase_lanes(xp.target, layout.real)
        self.images, self.blocks = spans(xp, call, task, 2)
        self.count = self.images.count * self.blocks.count
        self.pixels = call.scratch(layout.real)
        self.lines = self.pixels + layout.pixel_room

    @contextmanager
    def each_image(self) -> Iterator[tuple[Value, Value]]:
        """Loop over the images: each one's number, and where in the strip its blocks begin."""
        with self.xp.loop(0, self.images.count) as image:
            yield self.images.start + image, image * self.blocks.count

    @contextmanager
    def each_row(self, lines: Pointer, dtype: DType) -> Iterator[tuple[Pointer, Pointer]]:
        """Loop over the rows of vectors of blocks: their pixels, and the first of their lines."""
        xp, layout, block = self.xp, self.layout, self.layout.block
        with xp.loop(0, block) as i, xp.loop(0, self.count, self.lanes) as x:
            pixels = self.pixels.view(dtype) + i * layout.row_pitch + x * block
            yield opaque(pixels), opaque(lines + i * block * layout.line_pitch + x)

    def clear_spare_lanes(self, start: Pointer, pitch: int, per_block: int) -> None:
        """Zero the last vector of blocks, as subnormal leftovers would slow the arithmetic down.

        It is in rows that are ``pitch`` apart, where each block has ``per_block`` elements.
        """
        xp, lanes = self.xp, self.lanes
        last = start + self.count // lanes * lanes * per_block
        rows = xp.where(self.count % lanes == 0, 0, self.layout.block**2 // per_block)
        with xp.loop(0, rows) as row, xp.loop(0, per_block * lanes, lanes) as x:
            last.store(row * pitch + x, xp.constant(0, start.dtype, lanes))

    def transformed(self, transform: Transform, values: Sequence[Value], reach: int) -> list[Value]:
        """``transform`` with the first ``reach`` frequencies."""
        with self.xp.contracting():
            return transform(dct_basis(self.layout.block)[:reach], values)

    def transform_column(self, transform: Transform, top: Pointer, reach: int) -> None:
        """Transform one column of every block in place. ``top`` is its first line."""
        layout = self.layout
        places = range(0, layout.line_room, layout.block * layout.line_pitch)
        with self.xp.loop(0, self.count, self.lanes) as x:
            column = opaque(top + x)
            found = self.transformed(transform, [column.load(i, self.lanes) for i in places], reach)
            for place, value in zip(places, found, strict=False):
                column.store(place, value)

    def copy_pixels(self, position: int, dtype: DType, channel: Value, *, inward: bool) -> Pointer:
        """Copy between a channel of the images at ``position`` and the strip's pixels.

        Returns where about as many pixels of a later strip begin, if the images are contiguous.
        """
        xp, call, block = self.xp, self.call, self.layout.block
        channels, period, columns = call.integers("channels period block_cols")
        batch_gap, plane_gap, row_gap, gap = (call.stride(position, axis) for axis in range(4))
        first_row, first_column = self.blocks.start // columns, self.blocks.start % columns
        corner = call.array(position, dtype).skip(first_row * block * row_gap)
        options = {"gap": gap} if inward else {"uncached": call.integer("uncached") != 0}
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
                        rows = inside + i * self.layout.row_pitch, outside.skip(i * row_gap)
                        copy(*(rows if inward else rows[::-1]))
                band.value = band.value.skip(block * row_gap)
                done.value, column.value = done.value + count, 0
        # The channels of small images lie between each other, so each takes a part of what follows.
        return band.value + xp.where(self.images.most > 1, channel * self.count * block**2, 0)
