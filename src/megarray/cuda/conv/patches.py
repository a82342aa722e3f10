"""A convolution's patch matrices, for a chunk of its outputs at a time.

Axes are images "i", groups "g", windows "m" and depth "k", which is in the weights' order.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from megarray.arrays import Array, DType
from megarray.cuda.arguments import Policy, as_bits, divisor, struct, vector_length, window_axis
from megarray.cuda.launch import Launch
from megarray.cuda.memory import dense, empty
from megarray.cuda.products.layouts import Layout
from megarray.cuda.products.packing import Matrices, gathering, int8_form, transposing
from megarray.cuda.products.sums import CHUNK_BYTES, int8_matrices
from megarray.cuda.sources import instance
from megarray.cuda.windows import im2col_launch
from megarray.plans.products import ConvPlan
from megarray.plans.windows import WindowAxis
from megarray.sizes import even_cuts, round_up

# An unfolder makes a chunk's patches from its images and from the value of their padding.
Unfolder = Callable[[Array, int], Array]


class Chunk(NamedTuple):
    """Whole images, or some windows of one."""

    images: range
    windows: range

    @property
    def rows(self) -> int:
        return len(self.images) * len(self.windows)


def chunks(plan: ConvPlan, window_bytes: int) -> Iterator[Chunk]:
    """Cover the outputs evenly, with about ``CHUNK_BYTES`` of scratch at most for each chunk."""
    windows, most = plan.rows.outputs * plan.cols.outputs, max(1, CHUNK_BYTES // window_bytes)
    if most >= windows:
        return (Chunk(images, range(windows)) for images in even_cuts(plan.batch, most // windows))
    cuts = even_cuts(windows, most, 4)  # Chunks start on whole vectors.
    return (Chunk(range(image, image + 1), cut) for image in range(plan.batch) for cut in cuts)


def _taps(plan: ConvPlan) -> list[WindowAxis]:
    """The window axes. A flipped filter is met by reading each window backwards."""
    return [
        axis._replace(before=axis.before - axis.span + 1, dilation=-axis.dilation)
        if plan.flip
        else axis
        for axis in (plan.rows, plan.cols)
    ]


def _packer(plan: ConvPlan, dtype: DType, chunk: Chunk, shape: Matrices) -> Unfolder:
    """Gives (g, i and m, k) from the chunk's images."""
    (rows, cols), channels_last = _taps(plan), plan.format == "NHWC"
    inputs, pixels = plan.in_channels // plan.groups, rows.size * cols.size
    is_transposition = plan.is_pointwise and not channels_last and dtype.itemsize == 1
    if is_transposition and (tiled := transposing(dtype, shape, pixels, chunk.windows)):
        return lambda images, _: tiled(dense(images))  # A chunk may start inside a vector.
    source = struct(
        image_step=plan.in_channels * pixels,
        rows=window_axis(rows),
        cols=window_axis(cols),
        windows=divisor(len(chunk.windows)),
        out_width=divisor(plan.cols.outputs),
        inputs=divisor(inputs),
        kernel_height=divisor(rows.kernel),
        kernel_width=divisor(cols.kernel),
        first=chunk.windows.start,
        channel_step=1 if channels_last else pixels,
        pixel_step=plan.in_channels if channels_last else 1,
    )
    policy = Policy(instance("Patches", channels_last), source)
    return gathering(dtype, shape, policy, inputs if channels_last else 1)


def _unfolded(launch: Launch, size: int, images: Array, fill: int) -> Array:
    launch(images, out := empty(size, images.dtype), as_bits(fill, images.dtype))
    return out


def _columns(plan: ConvPlan, dtype: DType, chunk: Chunk) -> Unfolder:
    """Gives (i, g, k, m) from the chunk's NCHW images."""
    (rows, cols), planes = _taps(plan), len(chunk.images) * plan.in_channels
    launch = im2col_launch(dtype, planes, rows, cols, plan.cols.outputs, chunk.windows)
    return partial(_unfolded, launch, chunk.rows * plan.groups * plan.depth)


def float_patches(plan: ConvPlan, dtype: DType, chunk: Chunk) -> tuple[Unfolder, Layout]:
    """What makes a chunk's patches from its images, and where they then are."""
    sizes = {"i": len(chunk.images), "g": plan.groups, "m": len(chunk.windows), "k": plan.depth}
    if plan.is_pointwise:
        sizes["m"] = plan.rows.size * plan.cols.size
        layout = Layout.dense(sizes, "igkm" if plan.format == "NCHW" else "imgk")
        return lambda images, _: images, layout.moved(m=chunk.windows.start)
    if plan.format == "NCHW":
        return _columns(plan, dtype, chunk), Layout.dense(sizes, "igkm")
    return packed_patches(plan, dtype, chunk)


def packed_patches(plan: ConvPlan, dtype: DType, chunk: Chunk) -> tuple[Unfolder, Layout]:
    """``float_patches`` in which all images' windows follow each other, whatever the format."""
    depth = round_up(plan.depth, vector_length(dtype))
    sizes = {"i": len(chunk.images), "m": len(chunk.windows), "k": depth}
    shape = Matrices(plan.groups, chunk.rows, plan.depth, chunk.rows, depth)
    return _packer(plan, dtype, chunk, shape), Layout.dense(sizes, "gimk")


def int8_patches(plan: ConvPlan, chunk: Chunk) -> tuple[Unfolder, Matrices]:
    """What makes a chunk's patches as (g, i and m, k), and their shape."""
    shape = int8_matrices(plan, plan.left, plan.groups, chunk.rows)
    whole_images = len(chunk.windows) == plan.rows.size * plan.cols.size
    if plan.is_pointwise and plan.format == "NHWC" and plan.groups == 1 and whole_images:
        form = int8_form(plan.left.dtype, shape)
        return lambda images, _: form(images), shape
    return _packer(plan, plan.left.dtype, chunk, shape), shape
