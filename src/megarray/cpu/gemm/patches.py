"""The left operand as patches of images: how it is cut into blocks, and where its words are."""

from functools import partial
from typing import NamedTuple

from megarray.arrays import DType
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.gemm.arithmetic import Arithmetic
from megarray.cpu.gemm.blocks import BlockBuffers, PatchParams, StagedAxis, StagingParams, Steps
from megarray.cpu.gemm.microkernel import MAX_MR, WHOLE_TILES
from megarray.cpu.gemm.narrow_staging import planar_stage
from megarray.cpu.gemm.staging import StageVariant, odd_stage, stage
from megarray.cpu.targets import current_tuning
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div, even_part, round_up

FEWEST_PIXELS, MOST_PIXELS = 4 * WHOLE_TILES, 32 * WHOLE_TILES


class Images(NamedTuple):
    """C-contiguous images and the window that slides over them."""

    batch: int
    channels: int
    groups: int
    rows: WindowAxis
    cols: WindowAxis
    planar: bool  # They are NCHW, not NHWC.
    flip: bool = False

    @property
    def depth(self) -> int:
        return self.channels // self.groups * self.rows.kernel * self.cols.kernel

    def run(self) -> int:
        """How many elements of a patch are neighbours, when they are held as words."""
        joined = not self.planar and not self.flip and self.groups == self.cols.dilation == 1
        return self.channels // self.groups * (self.cols.kernel if joined else 1)

    def as_staged(self, arithmetic: Arithmetic) -> "Images":
        """With a channel of zeros in each group, if a word of floats would pass a run's end.

        It might meet an infinity there, which a weight of 0 does not cancel.
        """
        is_odd = arithmetic.is_float and not self.planar and self.run() % arithmetic.word != 0
        return self._replace(channels=self.channels + self.groups * is_odd)


def _reach(window: WindowAxis, outputs: int) -> int:
    return (outputs - 1) * window.stride + window.span


def cut_pixels(
    grid: tuple[int, int, int], pixels: int, tile: int = WHOLE_TILES
) -> tuple[int, int, int]:
    """Whole images, whole rows, or part of a row: about so many ``pixels``."""
    batch, height, width = grid
    if width > pixels:
        return 1, 1, even_part(width, pixels, tile if pixels >= tile else 1)
    if height * width > pixels:
        return 1, even_part(height, pixels // width), width
    return even_part(batch, pixels // (height * width)), height, width


def cut_evenly(
    grid: tuple[int, int, int], pixels: int, parts: int, tile: int
) -> tuple[int, int, int]:
    """Like ``cut_pixels``, into blocks that fall into so many equal ``parts`` if they can."""
    batch, height, width = grid
    total = batch * height * width
    each = ceil_div(total, round_up(ceil_div(total, pixels), parts))
    unit = height * width if each > height * width else width if each > width else tile
    return cut_pixels(grid, round_up(each, unit), tile)


def parts_for(pixels: int, panels: int, threads: int) -> int:
    """Threads should split the pixels, whose data they then keep from one layer to the next.

    With few pixels and many ``panels`` they split those instead, and each reads fewer filters.
    """
    least = FEWEST_PIXELS if panels >= 2 * threads else WHOLE_TILES
    return threads if pixels >= threads * least else 1


class Strides(NamedTuple):
    """The strides in bytes of what the microkernel reads."""

    pixel: int
    row: int
    plane: int
    group: int
    band: int  # A band holds all channels of the rows that are staged together.

    @staticmethod
    def of(images: Images, arithmetic: Arithmetic, height: int, width: int) -> "Strides":
        if not images.planar:
            pixel = images.channels * arithmetic.left.itemsize
            plane = height * width * pixel
            return Strides(pixel, width * pixel, plane, pixel // images.groups, plane)
        pixel = arithmetic.lane.itemsize
        plane = odd_lines(height * width * pixel)
        group = ceil_div(images.channels // images.groups, arithmetic.word) * plane
        return Strides(pixel, width * pixel, plane, group, images.groups * group)


def _mc(pixel_bytes: int, share: int) -> int:
    """The pixels of a block, whose input should stay in the second-level cache for all panels."""
    l2 = current_tuning().caches.l2
    pixels = min(max(min(3 * l2 // 16 // pixel_bytes, share), FEWEST_PIXELS), MOST_PIXELS)
    return min(pixels, max(2 * l2, 2 << 20) // pixel_bytes)


class Patches:
    """Cuts the output pixels into blocks of (images, rows, columns), contiguous in the result.

    A block has about a ``share`` of pixels or fewer, unless it is given. What it covers is staged
    as one band of rows. If stride or dilation would leave most of them unused, each row of the
    filter gets a band of just its own rows. Plain NHWC is read in place, unless it must be
    ``staged``.
    """

    def __init__(
        self,
        images: Images,
        dtype: DType,
        arithmetic: Arithmetic,
        share: int,
        block: tuple[int, int, int] | None = None,
        *,
        staged: bool = False,
        spread: int = 1,
        parts: int = 1,
    ) -> None:
        stored_channels, images = images.channels, images.as_staged(arithmetic)
        is_odd = images.channels > stored_channels
        self._images, self._arithmetic = images, arithmetic
        rows, cols = images.rows, images.cols
        in_place = (
            dtype == arithmetic.left
            and not (staged or is_odd or images.planar or rows.is_padded or cols.is_padded)
            and images.run() % arithmetic.word == 0
        )
        pixel_bytes = images.channels * arithmetic.left.itemsize
        pixel_bytes *= 1 if in_place else min(rows.stride, rows.kernel) * cols.stride
        self.grid = (images.batch, rows.outputs, cols.outputs)
        mc = _mc(pixel_bytes, share)
        if parts > 1 and mc >= WHOLE_TILES:
            block = block or cut_evenly(self.grid, mc, parts, MAX_MR)
        count, height, width = self.block = block or cut_pixels(self.grid, mc)
        apart = not in_place and rows.kernel * height < _reach(rows, height)
        band = WindowAxis.pointwise(height) if apart else rows
        size = (rows.size, cols.size) if in_place else (_reach(band, height), _reach(cols, width))
        strides, bands = Strides.of(images, arithmetic, *size), rows.kernel if apart else 1
        self._staged_bytes = 0 if in_place else count * bands * strides.band
        variant = StageVariant(arithmetic, dtype, arithmetic.word if images.planar else 1)
        planes, unit = (images.channels, 1) if images.planar else (1, images.channels)
        routine = partial(planar_stage, cols=size[1]) if images.planar else stage.address
        group_planes = max(1, planes // images.groups)
        if is_odd:
            group_planes = stored_channels // images.groups
            routine, unit = partial(odd_stage, channels=group_planes), images.groups
        staging = StagingParams(
            stage=0 if in_place else routine(variant),
            rows=StagedAxis(rows.size, rows.stride, rows.before, band.span),
            cols=StagedAxis(*(n * unit for n in (cols.size, cols.stride, cols.before, cols.span))),
            bands=bands,
            band_distance=rows.dilation,
            band_stride=band.stride,
            source_step=rows.stride // band.stride,
            planes=planes,
            group_planes=group_planes,
            row_bytes=strides.row,
            plane_bytes=strides.plane,
            band_bytes=strides.band,
        )
        filter_row = strides.band if apart else rows.dilation * strides.row
        first_word, word_loops = self._word_loops(strides, filter_row, spread)
        self.params = PatchParams(
            first_word=first_word,
            word_loops=word_loops,
            image_step=bands * strides.band,
            row_step=band.stride * strides.row,
            col_step=cols.stride * strides.pixel,
            group_step=strides.group,
            image_bytes=stored_channels * rows.size * cols.size * dtype.itemsize,
            out_cols=cols.outputs,
            out_pixels=rows.outputs * cols.outputs,
            staging=staging,
        )

    def buffer_sizes(self, words: int, patches: int) -> BlockBuffers[int]:
        """Room for the offsets of so many ``words`` and ``patches``, and for a staged block."""
        return BlockBuffers(8 * words, 8 * patches, self._staged_bytes)

    def _word_loops(
        self, strides: Strides, filter_row: int, spread: int
    ) -> tuple[int, tuple[Steps[int], Steps[int], Steps[int]]]:
        """Where a patch starts, and three loops over it.

        Floats in planes keep NCHW's order, and all else has NHWC's.
        """
        images, word, run = self._images, self._arithmetic.word, self._images.run()
        runs = images.cols.kernel * images.channels // images.groups // run
        down = Steps(images.rows.kernel, filter_row)
        across, first = Steps(runs, images.cols.dilation * strides.pixel), 0
        if images.flip:
            first = sum((size - 1) * step for size, step in (down, across))
            down, across = Steps(down.size, -down.step), Steps(across.size, -across.step)
        step = strides.plane if images.planar else self._arithmetic.lane.itemsize
        along = Steps(ceil_div(run, word * spread), step * spread)
        return first, (along, down, across) if images.planar and word == 1 else (
            down,
            across,
            along,
        )
