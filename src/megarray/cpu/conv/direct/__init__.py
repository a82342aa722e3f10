"""Direct convolution, for layers whose groups have too few channels to fill a matrix product.

Every column of a filter meets the image as a flat run that lines up with the output's row: the
image as it is, or a staged copy of a tile that is padded, converted and rearranged. So one loop
serves depthwise, grouped and few-channel layers in both layouts. In NCHW a vector is pixels of one
channel. In NHWC it is any run of a row, and the weights repeat along it.
"""

from dataclasses import replace

import numpy as np

from megarray.arrays import FLOAT32, Array
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.sliding import is_countable
from megarray.cpu.conv.direct.kernel import convolve
from megarray.cpu.conv.direct.method import Sizes, choose
from megarray.cpu.conv.direct.tiling import lay_out
from megarray.cpu.conv.direct.weights import packer
from megarray.cpu.conv.direct.words import Words
from megarray.cpu.epilogue import finisher
from megarray.cpu.runtime.launch import MAX_SCRATCH_BYTES
from megarray.cpu.targets import current_target
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan
from megarray.prepacked import derived

MAX_SHUFFLED_INPUTS = 16  # words of a group, in NHWC
MAX_PLANES = 512  # the same in NCHW
MAX_MULTIPLIER = 16  # of a depthwise layer
MAX_GROUP_OUTPUTS = 8  # of a float layer with several groups
MAX_DENSE_STRIDE = 3


def is_preferred(plan: ConvPlan) -> bool:
    """Whether this is faster than a matrix product, whose lanes are a group's output channels."""
    inputs, outputs = plan.in_channels // plan.groups, plan.out_channels // plan.groups
    if inputs == 1 and outputs <= MAX_MULTIPLIER:
        return True
    words, lanes = Words.of(plan), current_target().vector_bytes // FLOAT32.itemsize
    if plan.groups == 1 and plan.cols.stride > MAX_DENSE_STRIDE:
        return False
    if not words.exact and plan.groups > 1:
        return outputs <= MAX_GROUP_OUTPUTS
    # The product packs 8-bit channels into words, which pays once there are many.
    return outputs <= lanes // (4 if words.rows > 1 and inputs > 8 else 2)


def prepare(plan: ConvPlan, threads: int) -> Kernel | None:
    """The direct kernel for ``plan``, or None if there is none."""
    words = Words.of(plan)
    if plan.rows.kernel == 1:  # dilation would scatter a tile's rows for nothing
        plan = replace(plan, rows=plan.rows._replace(dilation=1))
    sizes = Sizes.of(plan, words)
    too_deep = sizes.inputs > (MAX_SHUFFLED_INPUTS if plan.format == "NHWC" else MAX_PLANES)
    if too_deep or not is_countable(plan.rows, plan.cols, sizes.pixel):
        return None
    method, lanes = choose(plan, words, sizes), sizes.lanes
    # A vector that starts near a pixel's last channel goes on with the next pixel's first.
    wraps = method.channels_last and (method.given(lanes) < lanes or sizes.out_pixel % lanes)
    channels = np.arange(plan.out_channels + (lanes - 1 if wraps else 0)) % plan.out_channels
    weight_pitch = odd_lines(len(channels), words.dtype.itemsize)
    taps, numbers = lay_out(plan, sizes, method, weight_pitch, threads)
    if numbers["scratch"] > MAX_SCRATCH_BYTES:
        return None
    key, pack = packer(plan, words, sizes, channels, weight_pitch)
    finish = finisher(
        plan,
        lambda ending, own: convolve(method, ending).bind(**numbers, **own),
        channels if wraps else None,
    )

    def run(images: Array, weight: Array, bias: Array, residual: Array) -> Array:
        return finish(bias, residual, contiguous(images), derived(weight, key, pack), taps)

    return Kernel("cpu.conv.direct", run)
