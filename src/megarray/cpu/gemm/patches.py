"""The left operand as patches of images: how it is cut into blocks, and where its words are."""

from typing import NamedTuple

from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.gemm.arithmetic import Arithmetic
from megarray.cpu.gemm.microkernel import WHOLE_TILES
from megarray.cpu.gemm.staging import stage
from megarray.plans.products import Factor
from megarray.plans.windows import Sweep
from megarray.sizes import ceil_div, even_part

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


def _cut(grid: tuple[int, int, int], pixels: int) -> tuple[int, int, int]:
    """Whole images, whole rows, or part of a row: about so many ``pixels``."""
    batch, height, width = grid
    if width > pixels:
        return 1, 1, even_part(width, pixels, WHOLE_TILES if pixels >= WHOLE_TILES else 1)
    if height * width > pixels:
        return 1, even_part(height, pixels // width), width
    return even_part(batch, pixels // (height * width)), height, width


class Strides(NamedTuple):
    """Of what the microkernel reads, in bytes."""

    pixel: int
    row: int
    plane: int
    group: int
    band: int  # all channels of the rows that are staged together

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


class Patches:
    """Cuts the output pixels into blocks of (images, rows, columns), contiguous in the result.

    What a block covers is staged as one band of rows. If stride or dilation would leave most of
    them unused, each row of the filter gets a band of just its own rows.
    """

    def __init__(self, images: Images, factor: Factor, arithmetic: Arithmetic, most: int) -> None:
        self._images, self._arithmetic = images, arithmetic
        rows, cols = images.rows, images.cols
        in_place = (
            factor.dtype == arithmetic.left
            and not (images.planar or rows.padding or cols.padding)
            and images.run() % arithmetic.word == 0
        )
        pixel_bytes = images.channels * arithmetic.left.itemsize
        pixel_bytes *= 1 if in_place else min(rows.stride, rows.kernel) * cols.stride
        pixels = min(max(min(BLOCK_BYTES // pixel_bytes, most), FEWEST_PIXELS), MOST_PIXELS)
        self.grid = (images.batch, rows.outputs, cols.outputs)
        self.block = _cut(self.grid, min(pixels, LARGEST_BLOCK_BYTES // pixel_bytes))
        count, height, width = self.block
        apart = not in_place and rows.kernel * height < _reach(rows, height)
        band = pointwise(height) if apart else rows
        size = (rows.size, cols.size) if in_place else (_reach(band, height), _reach(cols, width))
        strides, bands = Strides.of(images, arithmetic, *size), rows.kernel if apart else 1
        self.nbytes = 0 if in_place else count * bands * strides.band
        together = arithmetic.word if images.planar else 1
        self.numbers = {
            **self._word_numbers(strides, strides.band if apart else rows.dilation * strides.row),
            **self._staging_numbers(factor, strides, band),
            "stage": 0 if in_place else stage.address(arithmetic, factor.dtype, together),
            "bands": bands,
            "image_step": bands * strides.band,
            "row_step": band.stride * strides.row,
            "col_step": cols.stride * strides.pixel,
            "group_step": strides.group,
        }

    def _word_numbers(self, strides: Strides, filter_row: int) -> dict[str, int]:
        """Three loops over a patch. Floats in planes keep NCHW's order, and all else has NHWC's."""
        images, word, run = self._images, self._arithmetic.word, self._images.run()
        runs = images.cols.kernel * images.channels // images.groups // run
        taps = [(images.rows.kernel, filter_row), (runs, images.cols.dilation * strides.pixel)]
        first = 0
        if images.flip:
            first = sum((count - 1) * step for count, step in taps)
            taps = [(count, -step) for count, step in taps]
        step = strides.plane if images.planar else self._arithmetic.lane.itemsize
        along = (ceil_div(run, word), step)
        loops = [along, *taps] if images.planar and word == 1 else [*taps, along]
        return {
            "first_word": first,
            **{f"word_count{i}": count for i, (count, _) in enumerate(loops)},
            **{f"word_step{i}": step for i, (_, step) in enumerate(loops)},
        }

    def _staging_numbers(self, factor: Factor, strides: Strides, band: Sweep) -> dict[str, int]:
        """An NHWC image is staged as one plane, whose rows hold all channels."""
        images, rows, cols = self._images, self._images.rows, self._images.cols
        planes, unit = (images.channels, 1) if images.planar else (1, images.channels)
        across = ("size", "stride", "padding", "span")
        return {
            **{f"rows_{name}": number for name, number in rows._asdict().items()},
            **{f"cols_{name}": getattr(cols, name) * unit for name in across},
            **{f"staged_{name}": stride for name, stride in strides._asdict().items()},
            "band_stride": band.stride,
            "band_span": band.span,
            "source_step": rows.stride // band.stride,
            "image_bytes": images.channels * rows.size * cols.size * factor.dtype.itemsize,
            "planes": planes,
            "group_planes": max(1, planes // images.groups),
            "stored_zero": factor.shared_zero_point,
        }
