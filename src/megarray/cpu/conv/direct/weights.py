"""Weights packed for direct convolution.

A packed weight is lines of words, one word for each output channel, from its first cache line on.
There is a line for each (input, word of a filter's column, column). After them comes one with the
value that integer sums start from, which cancels the image's zero point.
"""

from collections.abc import Callable, Hashable
from itertools import product

import numpy as np

from megarray.arrays import INT32, Array, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.conv.direct.method import Sizes
from megarray.cpu.conv.direct.words import Words
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.runtime import Call, traced_quickly
from megarray.plans.products import ConvPlan

FILTERS, PACKED, CHANNELS, ZEROS = range(4)


@traced_quickly
def _pack(xp: Lanes, call: Call, words: Words, dtype: DType) -> None:
    """The filters have axes (output, input, row, column)."""
    filters, packed = call.array(FILTERS, dtype), call.array(PACKED, words.dtype).aligned()
    channels, zeros = call.array(CHANNELS, xp.int64), call.array(ZEROS, INT32)
    inputs, height, width = (call.extent(FILTERS, axis) for axis in (1, 2, 3))
    strides = [call.stride(FILTERS, axis) for axis in range(4)]
    pitch, image_zero = call.integers("pitch image_zero")
    bits = 32 // words.levels
    with call.tasks(), xp.loop(0, call.extent(CHANNELS, 0)) as place:
        channel, out = channels.load(place), xp.variable(packed + place)
        first = filters.skip(channel * strides[0])
        zero = xp.astype(zeros.load(channel), words.dtype)
        total = xp.variable(xp.constant(0, words.dtype))

        def level(c: Value, i: Value, j: Value) -> Value:
            """Rows above the filter fill up its first word."""
            at = first.skip(c * strides[1] + xp.maximum(i, 0) * strides[2] + j * strides[3])
            value = xp.astype(at.load(), words.dtype)
            if words.exact:
                value = xp.where(i < 0, 0, value - zero)
                total.value = total.value + value
            return value

        with xp.loop(0, inputs, words.channels) as c:
            with xp.loop(-(-height % words.rows), height, words.rows) as i, xp.loop(0, width) as j:
                places = product(range(words.channels), range(words.rows))
                word, *others = (level(c + step, i + row, j) for step, row in places)
                for k, value in enumerate(others, 1):
                    word = word & (1 << k * bits) - 1 | value << k * bits
                out.value.store(0, word)
                out.value = out.value + pitch
        out.value.store(0, total.value * xp.astype(-image_zero, words.dtype))


def packer(
    plan: ConvPlan, words: Words, sizes: Sizes, channels: Array, pitch: int
) -> tuple[Hashable, Callable[[Array], Array]]:
    """A key, and a function that packs a weight's output ``channels`` in lines of ``pitch``."""
    image_zero = int(np.add(plan.left.zero_point, words.offset))
    zeros = np.full(plan.out_channels, plan.right.zero_point, INT32)
    shape = (plan.out_channels, -1, plan.rows.kernel, plan.cols.kernel)
    launch = _pack(words, plan.right.dtype).bind(
        tasks=1,
        nanoseconds=plan.depth * len(channels),
        threads=1,
        pitch=pitch,
        image_zero=image_zero,
    )

    size = (sizes.lines + 1) * pitch + CACHE_LINE // words.dtype.itemsize
    is_in_order = plan.format == "NCHW" and not plan.flip

    def pack(weight: Array) -> Array:
        packed = np.empty(size, words.dtype)
        filters = (
            weight if is_in_order and weight.ndim == 4 else plan.filters(np, weight).reshape(shape)
        )
        launch(filters, packed, channels, zeros)
        return packed

    return ("direct", plan.format, plan.flip, words, image_zero, len(channels)), pack
