"""The arithmetic of direct convolution, and weights packed for it.

A word is what one lane multiplies at once: a float, or the 8-bit levels of two or four rows, or of
four channels that lie side by side.
"""

from collections.abc import Callable, Hashable
from itertools import product
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT64, INT32, Array, DType
from megarray.cpu.buffers import aligned_empty
from megarray.cpu.simd import Lanes, Value, current_target
from megarray.cpu.simd.dots import dot_bytes, dot_pairs, has_byte_dot
from megarray.cpu.sizes import ceil_div
from megarray.plans.products import ConvPlan


class Words(NamedTuple):
    image: DType  # as the kernel reads it
    dtype: DType
    exact: bool
    rows: int = 1  # in a word, the topmost in its lowest bits
    offset: int = 0  # added to levels, to give them the sign that the instruction takes
    channels: int = 1  # in a word

    @property
    def levels(self) -> int:
        return self.rows * self.channels

    @staticmethod
    def of(plan: ConvPlan) -> "Words | None":
        """None for integers so wide that no lane sums them exactly."""
        left, right, target = plan.left, plan.right, current_target()
        if not plan.is_exact:
            return Words(left.dtype, plan.accumulator, False)
        if left.dtype.itemsize == right.dtype.itemsize == 1 and plan.sums_fit_int32:
            fits_int8 = right.magnitude < 128 or (right.dtype.kind, right.zero_point) == ("i", 0)
            if not (fits_int8 and has_byte_dot(target)):
                return Words(left.dtype, INT32, True, 2)
            offset = 128 * (target.is_x86 - (left.dtype.kind == "u"))
            if plan.format == "NHWC" and plan.in_channels // plan.groups % 4 == 0:
                return Words(INT32, INT32, True, 1, offset, 4)
            return Words(left.dtype, INT32, True, 4, offset)
        is_exact = plan.depth * left.magnitude * right.magnitude <= 2**53
        return Words(left.dtype, FLOAT64, True) if is_exact and left.zero_point == 0 else None

    def padding(self, xp: Lanes, zero_point: Value) -> Value:
        """An element of the image that stands for zero."""
        if self.levels == 1:
            return xp.constant(0, self.image)
        return xp.astype((zero_point & 0xFF) * 0x01010101, self.image)

    def pushed(self, xp: Lanes, word: Value, row: Value) -> Value:
        """``word`` moved down by one row of the image."""
        if self.offset:
            row = (row.view(xp.uint8) ^ 0x80).view(row.dtype)
        row = xp.astype(row, self.dtype)
        return row if self.rows == 1 else xp.intrinsic("fshr", row, word, 32 // self.rows)

    def multiply_add(self, xp: Lanes, total: Value, pixels: Value, weights: Value) -> Value:
        if self.levels == 1:
            return xp.fma(pixels, weights, total)
        return (dot_bytes if self.levels == 4 else dot_pairs)(xp, total, pixels, weights)


def packer(
    plan: ConvPlan, words: Words, channels: Array, pitch: int
) -> tuple[Hashable, Callable[[Array], Array]]:
    """A function that packs a weight, after a key for what it depends on.

    A packed weight is lines of ``pitch`` words, one for each of the output ``channels``. There is
    a line for each (input, word of a filter's column, column). After them comes one with the
    value that integer sums start from, which cancels the image's zero point.
    """
    outputs, height, width = plan.out_channels, plan.rows.kernel, plan.cols.kernel
    inputs, steps = plan.in_channels // plan.groups, ceil_div(height, words.rows)
    unused = steps * words.rows - height  # rows of the first word, above the filter
    image_zero, weight_zero = int(np.add(plan.left.zero_point, words.offset)), plan.right.zero_point
    lines, wrapped = inputs // words.channels * steps * width, channels[outputs:]

    def pack(weight: Array) -> Array:
        filters = plan.filters(np, weight).reshape(outputs, inputs, height, width)
        filters = filters.transpose(1, 2, 3, 0)
        packed = aligned_empty((lines + 1, pitch), words.dtype)
        body = packed[:lines, :outputs].reshape(-1, steps, width, outputs)
        if weight_zero != 0:
            filters = filters - np.array(weight_zero, np.int16)
        if words.levels == 1:
            body[...] = filters
        else:
            levels = np.zeros((inputs, unused + height, width, outputs), INT32)
            levels[:, unused:] = filters
            packed[lines, :outputs] = levels.reshape(-1, outputs).sum(0, INT32) * -image_zero
            parts = body.view(f"i{4 // words.levels}")
            for k, (c, row) in enumerate(product(range(words.channels), range(words.rows))):
                parts[..., k :: words.levels] = levels[c :: words.channels, row :: words.rows]
        if len(wrapped):
            packed[:, outputs : len(channels)] = packed[:, wrapped]
        return packed

    return ("direct", plan.format, plan.flip, words, image_zero, len(channels), pitch), pack
