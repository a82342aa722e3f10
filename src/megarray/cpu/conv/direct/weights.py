"""Weights packed for direct convolution.

A packed weight is lines of words, one word for each output channel, from its first cache line on.
There is a line for each (input, word of a filter's column, column). After them comes one with each
integer filter's sum, which cancels the image's zero point.
"""

from functools import partial
from itertools import product
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import INT32, Array, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.conv.direct.words import Words
from megarray.cpu.jit import Int, Lanes, Value, preload
from megarray.cpu.runtime import Call, Work, program
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams

FILTERS, PACKED, CHANNELS, ZEROS = range(4)


class LineParams(NamedTuple, Generic[Int]):
    pitch: Int


@program(LineParams[int], quick=True)
def _pack(xp: Lanes, call: Call, p: LineParams[Value], words: Words, dtype: DType) -> None:
    """The filters have axes (output, input, row, column)."""
    filters, packed = call.array(FILTERS, dtype), call.array(PACKED, words.dtype).aligned()
    channels, zeros = call.array(CHANNELS, xp.int64), call.array(ZEROS, INT32)
    inputs, height, width = (call.extent(FILTERS, axis) for axis in (1, 2, 3))
    strides = [call.stride(FILTERS, axis) for axis in range(4)]
    pitch = preload(p.pitch)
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
        out.value.store(0, total.value)


def _zeros(channels: int, qparams: QParams) -> Array:
    return np.full(channels, qparams.weight_zero_point, INT32)


class LinePacker:
    """Packs a weight's output ``channels`` in so many ``lines`` of ``pitch``, and their sums.

    With ``transposes``, a filter's rows and columns change places.
    """

    def __init__(
        self,
        plan: ConvPlan,
        words: Words,
        lines: int,
        channels: Array,
        pitch: int,
        transposes: bool = False,
    ) -> None:
        params = LineParams(pitch)
        work = Work(1, plan.depth * len(channels))
        self._launch = _pack(words, plan.right.dtype).bind(params, work, threads=1)
        self._plan, self._channels, self._dtype = plan, channels, words.dtype
        self._zeros = partial(_zeros, plan.out_channels)
        self._size = (lines + 1) * pitch + CACHE_LINE // words.dtype.itemsize
        self._is_in_order = plan.format == "NCHW" and not plan.flip
        self._transposes = transposes
        self.key = repr(
            ("direct", plan.format, plan.flip, transposes, words, params, len(channels))
        )

    def pack(self, weight: Array, qparams: QParams) -> Array:
        packed, plan = np.empty(self._size, self._dtype), self._plan
        if weight.ndim != 4 or not self._is_in_order:
            shape = (plan.out_channels, -1, plan.rows.kernel, plan.cols.kernel)
            weight = plan.filters(np, weight).reshape(shape)
        if self._transposes:
            weight = weight.mT
        self._launch.run(weight, packed, self._channels, qparams.derived(self._zeros))
        return packed
