"""The left operand as patches of images: how it is cut into blocks, and where its words are."""

from typing import NamedTuple

from megarray.arrays import INT64, DType
from megarray.cpu.boxes import Span
from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.gemm.arithmetic import Arithmetic
from megarray.cpu.gemm.microkernel import WHOLE_TILES
from megarray.cpu.gemm.numbers import Numbers
from megarray.cpu.gemm.staging import stage
from megarray.cpu.simd import Lanes, Pointer, Value
from megarray.cpu.sizes import ceil_div, even_part
from megarray.plans.products import Factor
from megarray.plans.windows import Sweep

BLOCK_BYTES = 192 << 10  # a block's input stays in the second-level cache for all panels
FEWEST_PIXELS, MOST_PIXELS = 4 * WHOLE_TILES, 32 * WHOLE_TILES
LARGEST_BLOCK_BYTES = 2 << 20  # even if that leaves fewer than FEWEST_PIXELS


class Images(NamedTuple):
    """C-contiguous images and the window that slides over them."""

    batch: int
    channels: int
    groups: int
    rows: Sweep
    cols: Sweep
    planar: bool  # NCHW, not NHWC
    flip: bool = False

    @property
    def depth(self) -> int:
        return self.channels // self.groups * self.rows.kernel * self.cols.kernel

    def run(self) -> int:
        """How many elements of a patch are neighbours, when they are held as words."""
        joined = not self.planar and not self.flip and self.groups == self.cols.dilation == 1
        return self.channels // self.groups * (self.cols.kernel if joined else 1)


def pointwise(size: int) -> Sweep:
    """A window of one pixel."""
    return Sweep(size, kernel=1, stride=1, padding=0, dilation=1)


def _reach(sweep: Sweep, outputs: int) -> int:
    return (outputs - 1) * sweep.stride + sweep.span


class Patches:
    """Cuts the output pixels into blocks of (images, rows, columns), contiguous in the result."""

    def __init__(self, images: Images, factor: Factor, arithmetic: Arithmetic, most: int) -> None:
        self._images, self._arithmetic = images, arithmetic
        rows, cols = images.rows, images.cols
        self._in_place = (
            factor.dtype == arithmetic.left
            and not (images.planar or rows.padding or cols.padding)
            and images.run() % arithmetic.word == 0
        )
        pixel_bytes = images.channels * arithmetic.left.itemsize
        pixel_bytes *= 1 if self._in_place else rows.stride * cols.stride
        pixels = min(max(min(BLOCK_BYTES // pixel_bytes, most), FEWEST_PIXELS), MOST_PIXELS)
        self.grid = (images.batch, rows.outputs, cols.outputs)
        self.block = self._cut(min(pixels, LARGEST_BLOCK_BYTES // pixel_bytes))
        self.numbers = self._numbers(factor.dtype, factor.zero_point)
        self.nbytes = 0 if self._in_place else self.block[0] * self.numbers["image_step"]

    def _cut(self, pixels: int) -> tuple[int, int, int]:
        batch, height, width = self.grid
        if width > pixels:
            return 1, 1, even_part(width, pixels, WHOLE_TILES if pixels >= WHOLE_TILES else 1)
        if height * width > pixels:
            return 1, even_part(height, pixels // width), width
        return even_part(batch, pixels // (height * width)), height, width

    def _numbers(self, dtype: DType, zero: object) -> dict[str, int]:
        images, word, size = self._images, self._arithmetic.word, self._arithmetic.lane.itemsize
        rows, cols, group_channels = images.rows, images.cols, images.channels // images.groups
        unit, planes = (1, images.channels) if images.planar else (images.channels, 1)
        height, width = _reach(rows, self.block[1]), _reach(cols, self.block[2])
        if self._in_place:
            height, width = rows.size, cols.size
        pixel = size if images.planar else unit * size // word
        plane = height * width * pixel
        if images.planar:  # an odd number of lines spreads the planes over the cache's sets
            plane = (ceil_div(plane, CACHE_LINE) | 1) * CACHE_LINE
        group = ceil_div(group_channels, word) * plane if images.planar else pixel // images.groups
        sign = -1 if images.flip else 1
        taps = [
            (rows.kernel, sign * rows.dilation * width * pixel),
            (cols.kernel * group_channels // images.run(), sign * cols.dilation * pixel),
        ]
        along = (ceil_div(images.run(), word), plane if images.planar else size)
        loops = [along, *taps] if images.planar and word == 1 else [*taps, along]
        together = word if images.planar else 1
        return {
            **{f"word_count{i}": count for i, (count, _) in enumerate(loops)},
            **{f"word_step{i}": step for i, (_, step) in enumerate(loops)},
            "first_word": ((rows.span - 1) * width + cols.span - 1) * pixel * images.flip,
            "image_step": group * images.groups if images.planar else plane,
            "row_step": rows.stride * width * pixel,
            "col_step": cols.stride * pixel,
            "group_step": group,
            "stage": 0 if self._in_place else stage.address(self._arithmetic, dtype, together),
            "staged_row": width * pixel,
            "staged_plane": plane,
            "image_bytes": images.channels * rows.size * cols.size * dtype.itemsize,
            "planes": planes,
            "group_planes": group_channels if images.planar else 1,
            "stored_zero": int(zero),  # type: ignore[call-overload]
            **{f"rows_{name}": getattr(rows, name) for name in SWEEP},
            **{f"cols_{name}": getattr(cols, name) * unit for name in SWEEP},
        }


SWEEP = ("size", "stride", "padding", "span")


def list_words(xp: Lanes, n: Numbers, offsets: Pointer) -> None:
    """Write where each word of a patch is, in the order of the right operand's depth."""
    out = xp.variable(offsets.view(INT64))
    with xp.loop(0, n.word_count0) as i, xp.loop(0, n.word_count1) as j:
        start, step = n.first_word + i * n.word_step0 + j * n.word_step1, n.word_step2
        write_steps(xp, out.value, start, step, n.word_count2)
        out.value += n.word_count2


def list_patches(xp: Lanes, n: Numbers, offsets: Pointer, block: list[Span]) -> None:
    """Write where the patch of each pixel of a block starts."""
    images, rows, cols = block
    out = xp.variable(offsets.view(INT64))
    with xp.loop(0, images.count) as i, xp.loop(0, rows.count) as y:
        write_steps(xp, out.value, i * n.image_step + y * n.row_step, n.col_step, cols.count)
        out.value += cols.count


def write_steps(
    xp: Lanes, out: Pointer, start: Value | int, step: Value | int, count: Value
) -> None:
    """Write ``count`` evenly spaced int64, and up to a register more."""
    lanes = xp.lanes(INT64)
    first = xp.arange(lanes, INT64) * step + start
    with xp.loop(0, count, lanes) as i:
        out.view(INT64).store(i, first + i * step)


def stage_block(xp: Lanes, n: Numbers, out: Pointer, source: Pointer, block: list[Span]) -> None:
    """Copy all that the patches of a block cover."""
    images, rows, cols = block
    with xp.loop(0, images.count) as i:
        stage(
            xp,
            n.stage,
            out=out + i * n.image_step,
            out_row=n.staged_row,
            out_plane=n.staged_plane,
            image=source + (images.start + i) * n.image_bytes,
            planes=n.planes,
            group_planes=n.group_planes,
            height=n.rows_size,
            width=n.cols_size,
            top=rows.start * n.rows_stride - n.rows_padding,
            left=cols.start * n.cols_stride - n.cols_padding,
            rows=(rows.count - 1) * n.rows_stride + n.rows_span,
            cols=(cols.count - 1) * n.cols_stride + n.cols_span,
            zero=n.stored_zero,
        )


def block_in_place(n: Numbers, block: list[Span]) -> Value:
    """The offset of a block's first patch in the images themselves."""
    images, rows, cols = block
    return images.start * n.image_step + rows.start * n.row_step + cols.start * n.col_step
