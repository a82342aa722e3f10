"""The two ways in which direct convolution sums and stores the windows of a strip."""

import itertools
from contextlib import ExitStack
from functools import cache, partial
from typing import NamedTuple

from megarray.arrays import INT64
from megarray.cpu.common.sliding import each_width, prefetch
from megarray.cpu.common.sums import RunningSums
from megarray.cpu.conv.direct.params import DirectParams
from megarray.cpu.conv.direct.sources import TAPS, WEIGHTS, Reader, Strip
from megarray.cpu.conv.direct.variant import DirectVariant
from megarray.cpu.epilogue import Channels, EpilogueSpec, Store, left_zero_point
from megarray.cpu.gemm.arithmetic import has_zero_point
from megarray.cpu.jit import Lanes, Pointer, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.runtime import Call


class Outputs(NamedTuple):
    """Where a strip's ``first`` lane goes: its channel, and its offsets in the result and a row."""

    channel: Value
    first: Value
    column: Value
    rows: Value


class Sums:
    """What both ways share."""

    def __init__(
        self,
        xp: Lanes,
        call: Call,
        p: DirectParams[Value],
        variant: DirectVariant,
        spec: EpilogueSpec,
    ) -> None:
        self.xp, self.p, self.variant = xp, p, variant
        self.lanes, self.store = xp.lanes(variant.words.dtype), Store(xp, call, spec)
        self.zero = xp.constant(0, variant.words.dtype, self.lanes)
        self.weights = call.array(WEIGHTS, self.zero.dtype).aligned()
        self.pitch = preload(p.weight_pitch)
        width, pixel, dilation = preload(
            (p.image.cols.outputs, p.sizes.out_pixel, p.image.rows.dilation)
        )
        self.out_step, self.prefetches = width * pixel * dilation, p.prefetches == 1

    def weight(self, at: Pointer) -> Value:
        lanes = self.lanes
        return at.load(0, lanes) if self.variant.channels_last else self.xp.splat(at.load(), lanes)

    def channels(self, out: Outputs) -> Channels:
        return self.store.channels(out.channel, self.lanes if self.variant.channels_last else None)


class Streamed(Sums):
    """Keeps a small filter in registers, and adds each row to all the windows that hold it."""

    def __call__(self, strip: Strip, out: Outputs) -> None:
        each_width(self.xp, strip.room, self.lanes, partial(self._stream, strip.reader, out))

    def _stream(self, reader: Reader, out: Outputs, count: Value | None) -> None:
        xp, variant, ahead = self.xp, self.variant, preload(self.p.out_prefetch_distance)
        height, width, stride = variant.steps, variant.streamed, variant.row_stride
        first, channels = opaque(self.weights + out.channel), self.channels(out)
        weights = [self.weight(first + line * self.pitch) for line in range(height * width)]

        def added(sums: list[Value], top: Value, rows: range) -> list[Value]:
            """``sums`` are of the window at ``top`` and those below it."""
            for i in rows:
                for j, pixels in enumerate(reader(top)(i)):
                    for k in range(i // stride + 1):
                        sums[k] = xp.fma(pixels, weights[(i - k * stride) * width + j], sums[k])
            return sums

        shared = max(0, height - stride)
        begun = added([self.zero] * ((height - 1) // stride), xp.index(0), range(shared))
        pending = [xp.variable(total) for total in begun]
        with xp.loop(0, out.rows) as row:
            sums = [*(total.value for total in pending), self.zero]
            total, *unfinished = added(sums, row * stride, range(shared, height))
            for variable, value in zip(pending, unfinished, strict=True):
                variable.value = value
            at = out.first + row * self.out_step
            with xp.when(self.prefetches, likely=False):
                self.store.prefetch(at + ahead)
            self.store(at, total, channels, count)


def _products(variant: DirectVariant, registers: int) -> list[tuple[int, int, int, int]]:
    """A tap's (row of pixels, input, word of the filter, output row), in the order that needs the
    fewest registers."""
    axes = map(range, (variant.inputs, variant.steps, variant.height))
    products = [
        (output * variant.row_stride + step * variant.step_stride, c, step, output)
        for c, step, output in itertools.product(*axes)
    ]
    if variant.inputs * variant.steps + variant.height + 2 <= registers:
        return sorted(products)  # This keeps the weights, and uses each row up at once.
    return sorted(products, key=lambda p: (p[1], p[0] % variant.row_stride, p[2]))


class Blocked(Sums):
    """Keeps the sums of several rows in registers, so that they share what they load."""

    def __init__(
        self,
        xp: Lanes,
        call: Call,
        p: DirectParams[Value],
        variant: DirectVariant,
        spec: EpilogueSpec,
    ) -> None:
        super().__init__(xp, call, p, variant, spec)
        self.taps, words = call.array(TAPS, INT64), variant.words
        self.minus_zero_point = opaque(xp.stack(words.dtype, 1))  # No register is free for it.
        zero_point = left_zero_point(xp, call) + words.offset
        self.minus_zero_point.store(0, xp.astype(-zero_point, words.dtype))
        self.step_pitch = p.image.cols.kernel * self.pitch
        self.lines, self.tap_count = preload((p.sizes.filter_words, p.tap_count))

    def __call__(self, strip: Strip, out: Outputs) -> None:
        xp, height = self.xp, self.variant.height
        totals = self._totals(strip.reader, opaque(self.weights + out.channel))
        with xp.when(self.prefetches):  # Each strip asks for a share of the next rows.
            ahead = out.first + height * self.out_step + (height - 1) * out.column
            prefetch(self.store.out + ahead, height * self.lanes, write=True)
        room, given = strip.room, self.variant.given(self.lanes)
        if self.variant.words.exact and given < self.lanes:  # Idle lanes must not report overflow.
            room = xp.minimum(room, given)
        each_width(xp, room, self.lanes, partial(self._finish, totals, out))

    def _totals(self, reader: Reader, weights: Pointer) -> list[Value]:
        xp, variant, taps = self.xp, self.variant, self.taps
        start, words = self.zero, variant.words
        if words.exact and has_zero_point(words.image):
            start = self.weight(weights + self.lines * self.pitch) * self.minus_zero_point.load()
        running = RunningSums(
            xp, [start] * variant.height, variant.long, variant.inputs * variant.steps
        )
        totals = running.totals
        with xp.loop(0, 2 * self.tap_count, 2) as tap:
            pixels, line = reader(taps.load(tap)), weights + taps.load(tap + 1)
            weight = cache(lambda k: self.weight(line + k * self.step_pitch))
            sums = [total.value for total in totals]
            for row, c, step, r in _products(variant, xp.target.registers):
                factors = pixels(row)[c], weight(c * variant.steps + step)
                sums[r] = variant.words.arithmetic.multiply_add(xp, sums[r], *factors)
            for total, value in zip(totals, sums, strict=True):
                total.value = value
            running.end_step()
        return list(map(opaque, running.values()))

    def _finish(self, totals: list[Value], out: Outputs, count: Value | None) -> None:
        first, channels = opaque(out.first), self.channels(out)
        with ExitStack() as nested:
            for row, total in enumerate(totals):
                if row:
                    nested.enter_context(self.xp.when(out.rows > row, likely=True))
                self.store(first + row * self.out_step, total, channels, count)
