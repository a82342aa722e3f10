"""8-bit depthwise layers in NHWC, a whole register of bytes at a time.

A strip is a flat run of the result's row, along which the weights repeat. The bytes under a row of
the filter are shuffled into words as they are read, so nothing is staged.
"""

from functools import partial

import numpy as np

from megarray.arrays import INT32, Array
from megarray.cpu.common import sliding
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv.depthwise.kernel import (
    MAX_ROWS,
    WORD,
    DepthwiseParams,
    DepthwiseVariant,
    convolve,
)
from megarray.cpu.conv.direct.weights import LinePacker
from megarray.cpu.conv.direct.words import Words
from megarray.cpu.epilogue import ProductLaunch
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Work
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import derived
from megarray.sizes import ceil_div, even_part

MAX_SIDE = 7  # The mask of each column of the filter needs a register.
MAX_WINDOWS = 5  # The sums of so many windows fit the registers in a strip of full width.
HALF_STRIP = 0.56  # A strip of half the width takes this share of the time.


def supports(plan: ConvPlan) -> bool:
    is_depthwise = plan.format == "NHWC" and plan.in_channels == plan.out_channels == plan.groups
    return (
        is_depthwise
        and Words.of(plan).rows == WORD
        and current_target().masks(1)
        and max(plan.rows.kernel, plan.cols.kernel) <= MAX_SIDE
        and sliding.is_countable(plan.rows, plan.cols, plan.groups)
    )


def preferred(plan: ConvPlan) -> bool:
    """Direct convolution wins where pixels are picked apart, or where only rows can fill a word."""
    fills_lanes = plan.cols.stride == 1 or plan.groups >= current_target().lanes(INT32)
    return fills_lanes and (plan.cols.kernel > 1 or plan.rows.kernel <= 2)


def _variant(plan: ConvPlan) -> DepthwiseVariant:
    rows, lanes = plan.rows, current_target().lanes(INT32)
    wide = DepthwiseVariant(Words.of(plan), rows.kernel, plan.cols.kernel, rows.stride, 4)
    run = plan.groups * (plan.cols.outputs if plan.cols.stride == 1 else 1)
    is_wasteful = HALF_STRIP * ceil_div(run, 2 * lanes) < ceil_div(run, 4 * lanes)
    return wide._replace(registers=2) if is_wasteful or wide.windows > MAX_WINDOWS else wide


def _work(plan: ConvPlan, variant: DepthwiseVariant, threads: int) -> Work:
    """Boxes of images, series of rows that are one dilation apart, those rows, and columns."""
    rows, cols, lanes = plan.rows, plan.cols, current_target().lanes(INT32)
    series, series_rows = min(rows.dilation, rows.outputs), ceil_div(rows.outputs, rows.dilation)
    band = even_part(series_rows, ceil_div(MAX_ROWS, rows.stride))
    each = (0.5 + 0.33 * variant.height * variant.row_words) * (1 + variant.windows / 2 / band)
    nanoseconds = plan.out_pixels * plan.groups / lanes * each
    bands = plan.batch * series * ceil_div(series_rows, band)
    widest = sliding.shared_width(cols.outputs, bands, nanoseconds, threads)
    widest = min(widest, current_tuning().caches.l2 // 16 // plan.groups)
    chunk = sliding.tile_width(cols.outputs, widest, plan.groups, variant.registers * lanes)
    grid = plan.batch, series, series_rows, cols.outputs
    return Work.in_boxes(grid, (1, 1, band, chunk), nanoseconds).grouped()


class Depthwise:
    """A layer that this kernel ``supports``."""

    def __init__(self, plan: ConvPlan, threads: int) -> None:
        variant, pixel, cols = _variant(plan), plan.groups, plan.cols
        size = variant.registers * current_target().lanes(INT32)
        # A strip that starts near a pixel's last channel goes on with the next pixel's first.
        channels = np.arange(pixel + (size - 1 if pixel % size else 0)) % pixel
        pitch, self.scratch = odd_lines(len(channels), WORD), (cols.span - 1) * pixel + 2 * size
        lines = variant.height * variant.row_words
        self._packer = LinePacker(plan, variant.words, lines, channels, pitch, transposes=True)
        params = DepthwiseParams(
            image=sliding.image_params(plan.batch, plan.rows, cols, pixel, plan.left.dtype, 1),
            weight_pitch=pitch,
            by_pixel=cols.stride > 1,
            advance=size % pixel,
            scratch_bytes=self.scratch - size,
        )
        work, wrapped = _work(plan, variant, threads), channels if pixel % size else None
        self._launch = ProductLaunch(
            plan, partial(convolve, variant), params, work, threads, self.scratch, wrapped
        )

    def write(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
    ) -> None:
        lines = derived(weight, self._packer.key, self._packer.pack, qparams)
        self._launch.run(out, qparams, bias, residual, contiguous(images), lines)


def prepare(plan: ConvPlan, threads: int) -> Write | None:
    layer = Depthwise(plan, threads)
    return layer.write if layer.scratch <= MAX_SCRATCH_BYTES else None
