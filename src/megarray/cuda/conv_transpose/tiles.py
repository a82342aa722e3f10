"""The parts in which a transposed convolution's result is made, and the launch that makes one."""

import itertools
from typing import NamedTuple

import numpy as np

from megarray.cuda.arguments import Policy, divisor, struct
from megarray.cuda.fold import fold_axis, spread
from megarray.cuda.launch import Launch
from megarray.cuda.products.epilogue import EpiloguePolicy
from megarray.cuda.sources import instance
from megarray.plans.adjoints import ConvTransposePlan
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div, even_cuts

MAX_OUTPUTS = 1 << 30  # A launch numbers its outputs in an int.


class Band(NamedTuple):
    """Some ``places`` of one axis of the result, and the ``inputs`` that may reach them."""

    places: range
    inputs: range

    @staticmethod
    def of(axis: WindowAxis, places: range) -> "Band":
        if len(places) == axis.size:
            return Band(places, range(axis.outputs))
        first, last = (places.start + axis.before - axis.span + 1, places[-1] + axis.before)
        first, last = (min(max(x // axis.stride, 0), axis.outputs - 1) for x in (first, last))
        return Band(places, range(first, last + 1))

    def window(self, axis: WindowAxis) -> WindowAxis:
        """``axis`` for these places and inputs alone."""
        before = axis.before + self.places.start - self.inputs.start * axis.stride
        after = (len(self.inputs) - 1) * axis.stride + axis.span - before - len(self.places)
        return axis._replace(size=len(self.places), before=before, after=after)


class Tile(NamedTuple):
    images: range
    down: Band
    across: Band


def whole_images(plan: ConvTransposePlan, most: int) -> list[Tile]:
    """Runs of up to ``most`` images."""
    down, across = (Band.of(axis, range(axis.size)) for axis in (plan.rows, plan.cols))
    most = min(most, MAX_OUTPUTS // (plan.out_channels * plan.rows.size * plan.cols.size))
    return [Tile(images, down, across) for images in even_cuts(plan.batch, most)]


def _halo(axis: WindowAxis) -> int:
    """A band has at most so many inputs more than it has strides."""
    return ceil_div(axis.span, axis.stride) + 1


def _bands(axis: WindowAxis, inputs: int) -> list[Band]:
    """Bands of up to ``inputs``. There are none if they would be mostly overlap."""
    if inputs >= axis.outputs:
        return [Band.of(axis, range(axis.size))]
    if inputs < 2 * _halo(axis):
        return []
    return [
        Band.of(axis, cut) for cut in even_cuts(axis.size, (inputs - _halo(axis)) * axis.stride)
    ]


def tiles(plan: ConvTransposePlan, most: int) -> list[Tile]:
    """Tiles of up to ``most`` input pixels that cover the result, or none if a window has more."""
    height, width = plan.rows.outputs, plan.cols.outputs
    if most >= height * width:
        return whole_images(plan, most // (height * width))
    rows = max(most // width, min(height, 4 * _halo(plan.rows)))
    images = (range(image, image + 1) for image in range(plan.batch))
    bands = _bands(plan.rows, rows), _bands(plan.cols, most // rows)
    return [Tile(*parts) for parts in itertools.product(images, *bands)]


def weight_steps(plan: ConvTransposePlan) -> tuple[int, int]:
    """The steps between the outputs, and between the taps, of one input channel's weights."""
    if plan.format == "NCHW":
        return plan.rows.kernel * plan.cols.kernel, 1
    return 1, plan.out_channels // plan.groups


def fold_launch(
    plan: ConvTransposePlan, epilogue: EpiloguePolicy, tile: Tile, terms: Policy
) -> Launch:
    """Call it with the two arrays of ``terms``, the result, and the ``EpilogueArguments``."""
    planar, channels, (images, down, across) = plan.format == "NCHW", plan.out_channels, tile
    inner, plane = 1 if planar else channels, plan.rows.size * plan.cols.size
    corner = (down.places.start * plan.cols.size + across.places.start) * inner
    shape = struct(
        rows=fold_axis(down.window(plan.rows)),
        cols=fold_axis(across.window(plan.cols)),
        inner=divisor(inner),
        planes=divisor(channels // inner),
        group_outputs=divisor(channels // plan.groups),
        start=np.int64(images.start * channels * plane + corner),
        image_step=channels * plane,
        channel_step=plane if planar else 1,
        row_step=plan.cols.size * inner,
    )
    outputs = len(images) * channels * len(down.places) * len(across.places)
    phased, threads, pixels = spread(outputs, plan.cols.stride if planar else 1)
    name = instance("conv_transpose", terms.name, phased, epilogue.name)
    return Launch("conv_transpose.cu", name, threads, terms.value, shape, pixels)
