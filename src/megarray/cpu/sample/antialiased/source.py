"""The pixels under a block of outputs. They are read in place, or copied through the border."""

from typing import NamedTuple

from megarray.arrays import INT64
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.sample.pixels import Image
from megarray.formulas.borders import border_index

BLOCK_ROWS = 16  # A block has so many rows of a register of outputs.


class Box(NamedTuple):
    """Positions, which may lie outside the image. The right and the bottom are not included."""

    left: Value
    top: Value
    right: Value
    bottom: Value

    def is_within(self, image: Image, spare: int = 0) -> Value:
        """Whether it lies on the image, with ``spare`` columns to its right."""
        ends = (self.right + spare <= image.width) & (self.bottom <= image.height)
        return (self.left >= 0) & (self.top >= 0) & ends

    def moved(self, x: Value, y: Value) -> "Box":
        return Box(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def touches(self, image: Image) -> Value:
        starts = (self.left < image.width) & (self.top < image.height)
        return starts & (self.right > 0) & (self.bottom > 0)


def prefetch_part(xp: Lanes, origin: Pointer, image: Image, box: Box, part: Value) -> None:
    """Ask for one of ``BLOCK_ROWS`` parts of a box, since no processor foresees a slanted walk."""
    start, stop = (x * image.pixel_stride for x in (box.left, box.right))
    with xp.loop(box.top + part, box.bottom, BLOCK_ROWS) as y:
        with xp.loop(start, stop + CACHE_LINE // 2, CACHE_LINE) as x:
            origin.prefetch(y * image.row_stride + x, level=2)


def stage(
    xp: Lanes, origin: Pointer, image: Image, box: Box, border: str, size: int, staging: Pointer
) -> Pointer:
    """Copy ``size`` bytes of each pixel in ``box`` into dense rows. Returns where they start."""
    width, offsets = box.right - box.left, staging.view(INT64)
    with xp.loop(0, width) as x:
        offsets.store(x, border_index(xp, box.left + x, image.width, border) * image.pixel_stride)
    # The columns from ``start`` to before ``stop`` are one run in memory.
    start = xp.minimum(xp.maximum(-box.left, 0), width)
    stop = xp.maximum(xp.minimum(image.width - box.left, width), start)
    stop = xp.where(image.pixel_stride == size, stop, start)
    copy = (offsets + width).view(xp.uint8)
    with xp.loop(box.top, box.bottom) as y:
        row = origin + border_index(xp, y, image.height, border) * image.row_stride
        out = copy + (y - box.top) * width * size
        with xp.when(start < stop):
            (out + start * size).copy_from(row + (box.left + start) * size, (stop - start) * size)
        for first, end in (0, start), (stop, width):
            with xp.loop(first, end) as x:
                (out + x * size).copy_from(row + offsets.load(x), size)
    return copy
