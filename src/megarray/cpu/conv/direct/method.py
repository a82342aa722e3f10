"""What the code of a direct convolution is specialised on, chosen from a plan."""

import math
from typing import NamedTuple

from megarray.cpu.common.sliding import Pattern
from megarray.cpu.conv.direct.words import Words
from megarray.cpu.targets import current_target
from megarray.plans.products import ConvPlan
from megarray.sizes import ceil_div, even_part

HEIGHTS = (14, 8, 7, 4, 1)  # how many output rows may be summed in registers
TALL_FROM = 10  # words of a filter. With fewer, 14 rows are not worth their compile time.
MAX_STEPS = 32  # the words of a filter's column that are unrolled
MAX_SHUFFLED = 32  # words of the image from one output pixel to the next
MAX_IN_PLACE_PRODUCTS = 64  # of one output and one tap
MAX_STREAMED = 9  # weights of a filter
MAX_POINTERS = 16  # to rows that are read in place


class Sizes(NamedTuple):
    """A layer as planes of flat rows, in words."""

    lanes: int
    inputs: int  # of a group
    groups: int  # that have planes of their own: 1 in NHWC
    in_planes: int  # of each of those
    out_planes: int
    pixel: int
    out_pixel: int
    column: int  # the words of a filter's column
    lines: int  # the words of a filter
    row_step: int  # from one row of words to the next, in dilated rows
    first_row: int  # the lowest row in a window's first word
    series_rows: int  # the most output rows that are one dilation apart

    @staticmethod
    def of(plan: ConvPlan, words: Words) -> "Sizes":
        rows, is_nhwc = plan.rows, plan.format == "NHWC"
        inputs = plan.in_channels // plan.groups // words.channels
        column = ceil_div(rows.kernel, words.rows)
        return Sizes(
            lanes=current_target().vector_bytes // words.dtype.itemsize,
            inputs=inputs,
            groups=1 if is_nhwc else plan.groups,
            in_planes=1 if is_nhwc else inputs,
            out_planes=1 if is_nhwc else plan.out_channels // plan.groups,
            pixel=plan.groups * inputs if is_nhwc else 1,
            out_pixel=plan.out_channels if is_nhwc else 1,
            column=column,
            lines=inputs * column * plan.cols.kernel,
            row_step=rows.stride if column == 1 else math.gcd(rows.stride, words.rows),
            first_row=(rows.kernel - 1) % words.rows,
            series_rows=ceil_div(rows.outputs, rows.dilation),
        )


class Method(NamedTuple):
    """All that shapes the code, besides the store. A tap is one pass of the inner loop."""

    words: Words
    channels_last: bool
    in_place: bool  # the image is not staged, and each tap is shuffled as it is read
    by_pixel: bool  # the stride is left to the loop over the output, not to ``pattern``
    pattern: Pattern  # from a row of the image to planes that line up with the output
    streamed: int  # the filter's width, if all its weights stay in registers; else 0
    height: int  # output rows in registers
    steps: int  # words of a filter's column that one tap takes
    row_stride: int  # rows of words from one output to the next
    step_stride: int  # and from one step to the next
    new_rows: int  # rows of the image that a row of words takes in
    early_rows: int  # those that the first takes in besides

    @property
    def inputs(self) -> int:
        """The input channels that one tap takes."""
        return len(self.pattern.picks) if self.in_place else 1

    def given(self, lanes: int) -> int:
        """How many outputs of a row one strip gives."""
        return self.pattern.steps(lanes)[1] if self.in_place else lanes


def _pattern(sizes: Sizes, stride: int, phases: int) -> Pattern:
    """A plane for each phase of ``stride`` and each input, with a word under every output."""
    inputs = sizes.inputs // sizes.in_planes
    groups = sizes.pixel // inputs
    outputs = sizes.out_pixel // groups
    if stride == 1:
        return Pattern(inputs, tuple((c,) * outputs for c in range(inputs)))
    firsts = [group * inputs for group in range(groups) for _ in range(outputs)]
    planes = [phase * sizes.pixel + c for phase in range(phases) for c in range(inputs)]
    return Pattern(stride * sizes.pixel, tuple(tuple(p + i for i in firsts) for p in planes))


def _staged_pattern(plan: ConvPlan, words: Words, sizes: Sizes, stride: int) -> Pattern:
    pattern = _pattern(sizes, stride, min(stride, plan.cols.span))
    if pattern != Pattern():
        return pattern
    # A plain copy of narrow elements takes a register of them at a time.
    vectors = ceil_div((plan.cols.size + 2 * plan.cols.padding) * sizes.pixel, sizes.lanes)
    width = sizes.lanes * even_part(vectors, words.dtype.itemsize // words.element.itemsize)
    return Pattern(width, (tuple(range(width)),))


def _suits_reading_in_place(words: Words, sizes: Sizes, pattern: Pattern) -> bool:
    """Staging pays only if it converts, or is used for many outputs, or replaces masks."""
    return (
        words.element == words.dtype
        and current_target().masks(words.dtype.itemsize)
        and sizes.in_planes == 1
        and pattern.steps(sizes.lanes)[1] <= sizes.lanes
        and pattern.sources(sizes.lanes) <= 2
        and sizes.column <= min(MAX_STEPS, MAX_IN_PLACE_PRODUCTS // sizes.inputs)
    )


def _height(sizes: Sizes, pointers: int) -> int:
    """The output rows to sum at once, if each needs so many more ``pointers``."""
    most = min(MAX_POINTERS // pointers, current_target().registers // 2)
    most = max(1, most if sizes.lines >= TALL_FROM else min(most, 8))
    # Every block of rows has its overhead, and a few rows cannot keep the processor busy.
    heights = (height for height in HEIGHTS if height <= most)
    return min(heights, key=lambda height: ceil_div(sizes.series_rows, height) * max(height + 1, 4))


def choose(plan: ConvPlan, words: Words, sizes: Sizes) -> Method:
    stride, row_stride = plan.cols.stride, plan.rows.stride // sizes.row_step
    by_pixel = stride > 1 and (
        2 * sizes.out_pixel > sizes.lanes or stride * sizes.pixel > MAX_SHUFFLED
    )
    shuffled_stride = 1 if by_pixel else stride
    pattern = _pattern(sizes, shuffled_stride, 1)
    in_place = _suits_reading_in_place(words, sizes, pattern)
    streams = in_place and sizes.inputs == 1 and sizes.lines <= MAX_STREAMED and not words.exact
    if streams and plan.cols.dilation == 1:
        pattern = _pattern(sizes, shuffled_stride, min(shuffled_stride, plan.cols.kernel))
    new_rows = min(sizes.row_step, words.rows)
    return Method(
        words=words,
        channels_last=sizes.out_pixel > 1,
        in_place=in_place,
        by_pixel=by_pixel,
        pattern=pattern if in_place else _staged_pattern(plan, words, sizes, shuffled_stride),
        streamed=plan.cols.kernel if streams else 0,
        height=1 if streams else _height(sizes, row_stride if in_place else 1),
        steps=max(n for n in range(1, MAX_STEPS + 1) if sizes.column % n == 0),
        row_stride=row_stride,
        step_stride=max(1, words.rows // sizes.row_step),
        new_rows=new_rows,
        early_rows=max(0, sizes.first_row + 1 - new_rows),
    )
