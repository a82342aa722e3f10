"""The loops of 8-bit depthwise convolution. All sizes count bytes of the image."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Generic, NamedTuple

from megarray.arrays import INT32
from megarray.cpu.common.sliding import ImageParams, runs
from megarray.cpu.conv.direct.words import Words
from megarray.cpu.epilogue import FIRST_ARRAY, EpilogueSpec, Store, left_zero_point
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.lanes import Variable
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.runtime import Call, program
from megarray.cpu.targets.dots import dot_bytes
from megarray.sizes import ceil_div

IMAGES, WEIGHTS = range(FIRST_ARRAY, FIRST_ARRAY + 2)
WORD = 4
MAX_ROWS = 32  # A strip has at most so many.
HELD_WEIGHTS = 12  # So many registers of them stay loaded down a strip.


class DepthwiseVariant(NamedTuple):
    words: Words
    height: int
    width: int
    row_stride: int
    registers: int  # A strip's sums fill so many.

    @property
    def row_words(self) -> int:
        return ceil_div(self.width, WORD)

    @property
    def windows(self) -> int:
        """How many windows of a strip may hold one row."""
        return ceil_div(self.height, self.row_stride)


class DepthwiseParams(NamedTuple, Generic[Int]):
    image: ImageParams[Int]
    weight_pitch: Int
    by_pixel: Int
    advance: Int  # Each strip starts so many channels after the last.
    scratch_bytes: Int


class Strip(NamedTuple):
    """Up to ``room`` lanes of ``rows`` windows, the first at row ``top`` and at ``column``."""

    image: Pointer
    top: Value
    column: Value
    channel: Value
    out: Value
    rows: Value
    room: Value


class Walk(NamedTuple):
    """The next ``row`` of a strip, its number, and what stays the same all the way down."""

    y: Variable
    row: Variable
    masks: list[Value]
    line: Callable[[int], list[Value]]


def _as_words(xp: Lanes, taps: list[Value], registers: int) -> list[Value]:
    """Registers whose words end in a byte of each of ``taps``. The bytes before mean nothing."""
    lanes = xp.lanes(INT32)
    if len(taps) == 1:
        order = [k * lanes + i if k < registers else i for i in range(lanes) for k in range(WORD)]
        word = opaque(taps[0][order].view(INT32))
        return [word << 8 * (WORD - 1 - k) for k in range(registers)]
    # Unpacking works within each 16 bytes, so those first get the channels that they will end with.
    quads = lanes // 4
    order = [i % 4 % registers * quads + i // 4 for i in range(lanes)]
    spread = [opaque(tap.view(INT32)[order]).view(xp.uint8) for tap in taps]
    a, b, c, d = [*spread[: WORD - len(taps)], *spread]
    pairs = zip(_unpacked(a, b), _unpacked(c, d), strict=True)
    words = (
        _unpacked(*(opaque(x).view(xp.int16) for x in pair))
        for pair in islice(pairs, registers // 2)
    )
    return [word.view(INT32) for halves in words for word in halves]


def _unpacked(a: Value, b: Value) -> list[Value]:
    """The lower, and the upper, halves of each 16 bytes of ``a`` and ``b``, interleaved."""
    side = 16 // a.dtype.itemsize
    low = [i // side * side + i % side // 2 + i % 2 * a.size for i in range(a.size)]
    return [a.shuffle(b, [i + half for i in low]) for half in (0, side // 2)]


class Strips:
    """Walks strips of the result downwards, adding each row of the image to all its windows."""

    def __init__(
        self,
        xp: Lanes,
        call: Call,
        p: DepthwiseParams[Value],
        variant: DepthwiseVariant,
        spec: EpilogueSpec,
    ) -> None:
        self.xp, self.variant, self.store = xp, variant, Store(xp, call, spec)
        self.lanes, words, image = xp.lanes(INT32), variant.words, p.image
        self.size = variant.registers * self.lanes
        self.weights, self.pitch = call.array(WEIGHTS, INT32).aligned(), p.weight_pitch
        self.height, self.length = image.rows.size, image.row_length
        self.dilation, self.spacing = image.rows.dilation, image.cols.dilation * image.pixel
        self.out_step = image.cols.outputs * image.pixel * self.dilation
        zero_point = left_zero_point(xp, call)
        self.fill = xp.splat(xp.astype(zero_point, words.image), self.size)
        self.minus_zero_point = xp.astype(-zero_point - words.offset, INT32)
        self.padding = call.scratch(words.image)  # It stands for the rows above and below.
        with xp.loop(0, p.scratch_bytes, self.size) as at:
            self.padding.store(at, self.fill)
        self.sums = xp.stack(INT32, MAX_ROWS * self.size)
        is_plain = not (spec.wide or spec.epilogue.checks_range)
        self.joins_bias = spec.epilogue.integer_addends[0] and is_plain

    def _line(self, weights: Pointer, number: int) -> list[Value]:
        at = opaque(weights) + number * self.pitch
        return [at.load(k * self.lanes, self.lanes) for k in range(self.variant.registers)]

    def _row_words(self, row: Pointer, masks: list[Value]) -> list[list[Value]]:
        xp, variant = self.xp, self.variant
        taps = [(row + j * self.spacing).load_where(m, self.fill) for j, m in enumerate(masks)]
        if variant.words.offset:
            taps = [opaque(tap.view(xp.uint8) ^ 0x80) for tap in taps]
        stops = range((variant.width - 1) % WORD + 1, variant.width + 1, WORD)
        return [_as_words(xp, taps[max(i - WORD, 0) : i], variant.registers) for i in stops]

    def _add_row(self, sums: list[Variable], i: int, walk: Walk) -> None:
        """Read row ``i`` of a window, and add it to the ``sums`` of that and of those below."""
        xp, (_, height, _, stride, registers) = self.xp, self.variant
        y, row = walk.y.value, walk.row.value
        step = self.dilation * (1 + (max(stride - height, 0) if i == height - 1 else 0))
        walk.y.value, walk.row.value = y + step, row + step * self.length
        is_inside = y.view(xp.uint64) < self.height.view(xp.uint64)
        row = opaque(row.where(is_inside, self.padding))
        for column, words in enumerate(self._row_words(row, walk.masks)):
            for below in range(i // stride + 1):
                factors = walk.line(column * height + i - below * stride)
                totals = sums[below * registers :]
                for total, word, factor in zip(totals, words, factors, strict=False):
                    total.value = dot_bytes(xp, total.value, word, factor)

    def _sum(self, walk: Walk, starts: list[Value], rows: Value) -> None:
        """Leave the sums of ``rows`` windows on the stack, as the store needs the registers."""
        xp, (_, height, _, stride, registers) = self.xp, self.variant
        windows, shared = self.variant.windows, max(0, height - stride)
        sums = [xp.variable(start) for start in starts * windows]
        for i in range(shared):
            self._add_row(sums, i, walk)
        with xp.loop(0, rows * self.size, self.size) as place:
            for total, start in zip(sums[-registers:], starts, strict=True):
                total.value = start
            for i in range(shared, height):
                self._add_row(sums, i, walk)
            for k, total in enumerate(sums[:registers]):
                self.sums.store(place + k * self.lanes, total.value)
            for total, below in zip(sums, sums[registers:], strict=False):
                total.value = below.value

    def run(self, strip: Strip) -> None:
        xp, variant, lanes = self.xp, self.variant, self.lanes
        columns = (strip.column + j * self.spacing for j in range(variant.width))
        masks = [xp.lanes_between(-x, self.length - x, self.size) for x in columns]
        weights, lines = opaque(self.weights + strip.channel), variant.height * variant.row_words
        line: Callable[[int], list[Value]] = partial(self._line, weights)
        if lines * variant.registers <= HELD_WEIGHTS:
            line = [line(number) for number in range(lines)].__getitem__
        starts = [total * self.minus_zero_point for total in self._line(weights, lines)]
        if (
            self.joins_bias
            and (bias := self.store.channels(strip.channel, self.size).bias) is not None
        ):
            bias = xp.astype(bias, INT32)
            starts = [x + bias[k * lanes : (k + 1) * lanes] for k, x in enumerate(starts)]
        row = xp.variable(strip.image + (strip.top * self.length + strip.column))
        self._sum(Walk(xp.variable(strip.top), row, masks, line), starts, strip.rows)
        channels = self.store.channels(opaque(strip.channel), self.size)
        channels = channels._replace(bias=None) if self.joins_bias else channels
        with xp.loop(0, strip.rows) as i:
            at = strip.out + i * self.out_step
            self.store(at, self.sums.load(i * self.size, self.size), channels, strip.room)


@program(DepthwiseParams[int])
def convolve(
    xp: Lanes, call: Call, p: DepthwiseParams[Value], variant: DepthwiseVariant, spec: EpilogueSpec
) -> None:
    p = preload(p)
    strips, images = Strips(xp, call, p, variant, spec), call.array(IMAGES, variant.words.image)
    rows, cols, pixel = p.image.rows, p.image.cols, p.image.pixel
    with call.boxes(4) as (number, series, band, chunk):
        y, image = (
            series.start + band.start * rows.dilation,
            images + number.start * rows.size * p.image.row_length,
        )
        height = xp.minimum(band.count, (rows.outputs - y + rows.dilation - 1) // rows.dilation)
        top, corner = (
            y * rows.stride - rows.before,
            (number.start * rows.outputs + y) * cols.outputs,
        )
        with runs(xp, p.by_pixel, chunk.count, pixel) as (run, length):
            x, channel = chunk.start + run, xp.variable(0)
            left, out = (x * cols.stride - cols.before) * pixel, (corner + x) * pixel
            with xp.loop(0, length, strips.size) as at:
                strips.run(
                    Strip(image, top, left + at, channel.value, out + at, height, length - at)
                )
                moved = channel.value + p.advance
                channel.value = xp.where(moved < pixel, moved, moved - pixel)
