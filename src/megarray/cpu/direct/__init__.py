"""Direct convolution, for layers whose groups have too few channels to fill a matrix product.

A tile of the image is staged in scratch: padded, converted, and rearranged so that every column
of the filter meets it as a flat run that lines up with the output's row. One loop then serves
depthwise, grouped and few-channel layers in both layouts. In NCHW a vector is pixels of one
channel. In NHWC it is any run of a row, and the weights repeat along it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from megarray.arrays import FLOAT32, Array
from megarray.cpu.direct.geometry import Geometry
from megarray.cpu.direct.kernel import convolve
from megarray.cpu.direct.words import Words, packer
from megarray.cpu.epilogue import finisher
from megarray.cpu.simd import current_target
from megarray.cpu.sliding import MAX_SCRATCH_BYTES, has_countable_rows
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan
from megarray.prepacked import derived

MAX_SHUFFLED_INPUTS = 16  # words of a group, in NHWC
MAX_PLANES = 512  # the same in NCHW
MAX_MULTIPLIER = 16  # of a depthwise layer
MAX_DENSE_STRIDE = 3


def is_preferred(plan: ConvPlan) -> bool:
    """Whether this is faster than a matrix product, whose lanes are a group's output channels."""
    inputs, outputs = plan.in_channels // plan.groups, plan.out_channels // plan.groups
    if inputs == 1 and outputs <= MAX_MULTIPLIER:
        return True
    words, lanes = Words.of(plan), current_target().vector_bytes // FLOAT32.itemsize
    if words is None or (plan.groups == 1 and plan.cols.stride > MAX_DENSE_STRIDE):
        return False
    # A word of rows is seldom full, so the product gains with every input channel.
    return outputs <= (lanes // 4 if words.rows > 1 and inputs > 8 else lanes // 2)


def prepare(plan: ConvPlan, threads: int) -> Kernel | None:
    """The direct kernel for ``plan``, or None if there is none."""
    words = Words.of(plan)
    most = MAX_SHUFFLED_INPUTS if plan.format == "NHWC" else MAX_PLANES
    if words is None or plan.in_channels // plan.groups > most * words.channels:
        return None
    geometry = Geometry(plan, words)
    if geometry.scratch > MAX_SCRATCH_BYTES or not has_countable_rows(plan.cols, geometry.pixel):
        return None
    # A vector that starts near a pixel's last channel goes on with the next pixel's first.
    channels = np.arange(plan.out_channels + geometry.wrap) % plan.out_channels
    wraps_bias = geometry.wrap and plan.epilogue.bias is not None and not plan.epilogue.full_bias
    if isinstance(plan.scale, tuple) and geometry.wrap:
        plan = replace(plan, scale=tuple(np.take(plan.scale, channels).tolist()))
    finish: Callable[..., Array] = finisher(
        plan,
        lambda ending, numbers: convolve(geometry.method, ending).bind(
            **geometry.numbers(),
            **numbers,
            threads=min(threads, MAX_SCRATCH_BYTES // geometry.scratch),
        ),
    )
    key, pack = packer(plan, words, channels, geometry.weight_pitch)
    taps = geometry.taps()

    def run(images: Array, weight: Array, bias: Array, residual: Array) -> Array:
        bias = bias.take(channels) if wraps_bias else bias
        return finish(
            bias, residual, np.ascontiguousarray(images), derived(weight, key, pack), taps
        )

    return Kernel("cpu.conv.direct", run)
