"""Direct convolution, for layers whose groups have too few channels to fill a matrix product.

Every column of a filter meets the image as a flat run that lines up with the output's row: the
image as it is, or a staged copy of a tile that is padded, converted and rearranged. So one loop
serves depthwise, grouped and few-channel layers in both layouts. In NCHW a vector is pixels of one
channel. In NHWC it is any run of a row, and the weights repeat along it.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from megarray.arrays import FLOAT32, Array
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.sliding import is_countable
from megarray.cpu.conv.direct.kernel import convolve
from megarray.cpu.conv.direct.tiling import cut_tiles
from megarray.cpu.conv.direct.variant import Sizes, choose
from megarray.cpu.conv.direct.weights import LinePacker
from megarray.cpu.conv.direct.words import Words
from megarray.cpu.epilogue import ProductLaunch
from megarray.cpu.runtime import MAX_SCRATCH_BYTES
from megarray.cpu.targets import current_target
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import derived

MAX_NHWC_INPUTS, MAX_NCHW_INPUTS = 16, 512  # A group may have so many words of input.
MAX_DEPTHWISE_MULTIPLIER = 16
MAX_FLOAT_GROUP_OUTPUTS = 8
MAX_DENSE_STRIDE = 3
MAX_ROW_WORD_PAIRS = 32  # Where a word is rows, a group has so many inputs times outputs.


def beats_gemm(plan: ConvPlan) -> bool:
    """Whether this is faster than a matrix product, whose lanes are a group's output channels."""
    inputs, outputs = plan.in_channels // plan.groups, plan.out_channels // plan.groups
    if inputs == 1 and outputs <= MAX_DEPTHWISE_MULTIPLIER:
        return True
    words, lanes = Words.of(plan), current_target().lanes(FLOAT32)
    if plan.groups == 1 and plan.cols.stride > MAX_DENSE_STRIDE:
        return False
    if not words.exact and plan.groups > 1:
        fills_two = inputs % 4 == 0 and inputs > 4 and 2 * outputs >= lanes  # This is when spread.
        return outputs <= MAX_FLOAT_GROUP_OUTPUTS and not (plan.format == "NHWC" and fills_two)
    if plan.format == "NHWC" and plan.groups > 1 and words.rows > 1:
        return inputs * outputs <= MAX_ROW_WORD_PAIRS and outputs <= lanes // 2
    # The product packs 8-bit channels into words, which pays once there are many.
    return outputs <= lanes // (4 if words.rows > 1 and inputs > 8 else 2)


def supports(plan: ConvPlan) -> bool:
    sizes = Sizes.of(plan, Words.of(plan))
    most = MAX_NHWC_INPUTS if plan.format == "NHWC" else MAX_NCHW_INPUTS
    return sizes.group_inputs <= most and is_countable(plan.rows, plan.cols, sizes.pixel)


class Direct:
    """A layer that this kernel ``supports``."""

    def __init__(self, plan: ConvPlan, threads: int) -> None:
        if plan.rows.kernel == 1:  # Dilation would scatter a tile's rows for nothing.
            plan = replace(plan, rows=plan.rows._replace(dilation=1))
        words = Words.of(plan)
        sizes = Sizes.of(plan, words)
        variant, lanes = choose(plan, words, sizes), sizes.lanes
        # A vector that starts near a pixel's last channel goes on with the next pixel's first.
        wraps = variant.channels_last and (variant.given(lanes) < lanes or sizes.out_pixel % lanes)
        channels = np.arange(plan.out_channels + (lanes - 1 if wraps else 0)) % plan.out_channels
        pitch = odd_lines(len(channels), words.dtype.itemsize)
        self._taps, params, work = cut_tiles(plan, sizes, variant, pitch, threads)
        self.scratch = params.scratch_words * words.dtype.itemsize
        self._packer = LinePacker(plan, words, sizes.filter_words, channels, pitch)
        self._launch = ProductLaunch(
            plan,
            partial(convolve, variant),
            params,
            work,
            threads,
            self.scratch,
            channels if wraps else None,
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
        self._launch.run(out, qparams, bias, residual, contiguous(images), lines, self._taps)


def prepare(plan: ConvPlan, threads: int) -> Write | None:
    layer = Direct(plan, threads)
    return layer.write if layer.scratch <= MAX_SCRATCH_BYTES else None
