"""The pixel source for plain images, which are read in place whatever their strides."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from megarray.arrays import INT32, INT64, Array, DType
from megarray.cpu.common.contiguous import MAX_COPIED_BYTES
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.permute import WORD_SIZES
from megarray.cpu.runtime import Call
from megarray.plans.resampling import ResamplingPlan
from megarray.plans.warp import WarpPlan

MAX_BUNDLE = 4
MAX_PIXEL_BYTES = 256  # A copy moves up to so much of a pixel in one pass.

Item = TypeVar("Item")


class Image(NamedTuple):
    """The sizes of a source image, and its strides in bytes."""

    height: Value
    width: Value
    row_stride: Value
    pixel_stride: Value


class PixelVariant(NamedTuple):
    dtype: DType
    bundle: int
    offset_dtype: DType  # Offsets take 64 bits only in an image that spans 2 GiB.
    reverses: bool  # A bundle's channels lie in reverse order, as in ``image[..., ::-1]``.


def is_scattered(plan: WarpPlan, images: Sequence[Array], taps: float) -> bool:
    """Whether an output's ``taps`` lie apart in memory, and a dense copy is the quicker way."""
    size, read = plan.dtype.itemsize, sum(image.size for image in images)
    is_cheap = read <= 2 * taps * math.prod(plan.out_shape) and read * size <= MAX_COPIED_BYTES
    if not is_cheap or size not in WORD_SIZES:
        return False
    pixel = plan.channels if plan.format == "NHWC" else 1

    def needs_copy(image: Array) -> bool:
        _, across, _, between = _strides(plan, image)
        if plan.channels > 1 and abs(between) == size:  # One pass reads a pixel's channels.
            return taps > 1 and across not in (0, plan.channels * size)
        if pixel > 1 and plan.out_format == "NHWC":  # Each pass would store parts of pixels.
            return True
        return taps > 1 and across not in (0, size)

    return any(map(needs_copy, images))


def size_of(plan: ResamplingPlan, image: Array) -> tuple[int, int]:
    """An image's height and width."""
    rows = image.ndim // 4 if plan.format == "NHWC" else image.ndim - 2
    return image.shape[rows], image.shape[rows + 1]


def _strides(plan: WarpPlan, image: Array) -> list[int]:
    """The strides along H, W, N and C. An axis that is absent or has one index gets 0."""
    axes = {2: "HW", 3: plan.format[1:], 4: plan.format}[image.ndim]
    steps = zip(axes, image.shape, image.strides, strict=True)
    named = {axis: stride for axis, size, stride in steps if size > 1}
    return [named.get(axis, 0) for axis in "HWNC"]


def describe(plan: WarpPlan, images: Sequence[Array]) -> tuple[PixelVariant, Array]:
    """How ``images`` are read, and a table with each one's height, width and ``_strides``."""
    size = plan.dtype.itemsize
    table = [(*size_of(plan, image), *_strides(plan, image)) for image in images]
    steps = {row[-1] for row in table}
    span = max(h * abs(down) + w * abs(across) for h, w, down, across, *_ in table)
    if plan.copies:
        adjacent = steps == {size} and plan.out_format == "NHWC"
        dtype, most = np.dtype(f"V{size}"), MAX_PIXEL_BYTES // size
    else:
        adjacent, dtype, most = steps in ({size}, {-size}), plan.dtype, MAX_BUNDLE
    bundle = min(plan.channels, most) if adjacent else 1
    reverses, offset_dtype = bundle > 1 and steps == {-size}, INT32 if span < 2**31 else INT64
    return PixelVariant(dtype, bundle, offset_dtype, reverses), np.array(table, INT64)


class PlainPixels:
    """The image that output ``number`` reads.

    The launch's arrays from ``position`` on are the indices, which may be empty, the table of
    ``describe``, and the images.
    """

    def __init__(
        self, xp: Lanes, call: Call, variant: PixelVariant, position: Value | int, number: Value
    ) -> None:
        indices, table, images = (position + k for k in range(3))
        index = xp.variable(number)
        with xp.when(call.extent(indices, 0) != 0):
            index.value = call.array(indices, INT64).load(number)
        source = xp.minimum(index.value, call.extent(table, 0) - 1)
        row = call.array(table, INT64) + source * call.extent(table, 1)
        *sizes, image_stride, self._channel_stride = map(row.load, range(6))
        self.image, self._reverses = Image(*sizes), variant.reverses
        lowest = -(variant.bundle - 1) * variant.dtype.itemsize * variant.reverses
        self._start = call.array(images + source, xp.uint8) + index.value * image_stride + lowest

    def origin(self, channel: Value) -> Pointer:
        """The lowest byte of the first pixel, in the bundle that starts at ``channel``."""
        return self._start + channel * self._channel_stride

    def channels(self, gathered: Sequence[Item]) -> Sequence[Item]:
        """The result's channels, from values in the order of memory."""
        return gathered[:: -1 if self._reverses else 1]
