"""What the code of a direct convolution is specialised on, chosen from a plan."""

import math
from typing import Generic, NamedTuple

from megarray.arrays import is_half
from megarray.cpu.common.sliding import Pattern
from megarray.cpu.common.sums import is_long
from megarray.cpu.conv.direct.words import Words
from megarray.cpu.jit import Int
from megarray.cpu.targets import current_target
from megarray.plans.products import ConvPlan
from megarray.sizes import ceil_div, even_part

HEIGHTS = (14, 8, 7, 4, 1)  # So many output rows may be summed in registers.
TALL_FROM = 10  # With fewer words in a filter, 14 rows are not worth their compile time.
MAX_STEPS = 32  # So many words of a filter's column are unrolled.
MAX_SHUFFLED = 32  # Output pixels that are more words apart are not shuffled together.
MAX_IN_PLACE_PRODUCTS = 64  # One tap adds up to so many to an output.
MAX_STREAMED = 9  # So many weights stay in registers.
MAX_ROW_POINTERS = 16


class Sizes(NamedTuple, Generic[Int]):
    """A layer as planes of flat rows, in words. NHWC has one plane, whose rows hold all groups."""

    lanes: Int
    group_inputs: Int
    groups: Int
    in_planes: Int  # Each group has so many, as it has ``out_planes``.
    out_planes: Int
    pixel: Int
    out_pixel: Int
    column_words: Int
    filter_words: Int
    row_step: Int  # One row of words lies so many dilated rows below the last.
    first_row: Int  # A window's first word ends at this row.
    series_rows: Int  # At most so many output rows are one dilation apart.

    @staticmethod
    def of(plan: ConvPlan, words: Words) -> "Sizes[int]":
        rows, is_nhwc = plan.rows, plan.format == "NHWC"
        inputs = plan.in_channels // plan.groups // words.channels
        column = ceil_div(rows.kernel, words.rows)
        return Sizes(
            lanes=current_target().lanes(words.dtype),
            group_inputs=inputs,
            groups=1 if is_nhwc else plan.groups,
            in_planes=1 if is_nhwc else inputs,
            out_planes=1 if is_nhwc else plan.out_channels // plan.groups,
            pixel=plan.groups * inputs if is_nhwc else 1,
            out_pixel=plan.out_channels if is_nhwc else 1,
            column_words=column,
            filter_words=inputs * column * plan.cols.kernel,
            row_step=rows.stride if column == 1 else math.gcd(rows.stride, words.rows),
            first_row=(rows.kernel - 1) % words.rows,
            series_rows=ceil_div(rows.outputs, rows.dilation),
        )


class DirectVariant(NamedTuple):
    """All that shapes the code, besides the store. A tap is one pass of the inner loop."""

    words: Words
    channels_last: bool
    in_place: bool  # The image is not staged, and each tap is shuffled as it is read.
    by_pixel: bool  # The stride is left to the loop over the output, not to ``pattern``.
    pattern: Pattern  # It makes planes that line up with the output from a row of the image.
    streamed: int  # A filter whose weights all stay in registers is so wide. Others have 0.
    height: int  # So many output rows are in registers.
    steps: int  # One tap takes so many words of a filter's column.
    row_stride: int  # One output is so many rows of words below the last.
    step_stride: int  # One step is so many below the last.
    new_rows: int  # A row of words takes in so many rows of the image.
    early_rows: int  # The first takes in so many more.
    long: bool

    @property
    def inputs(self) -> int:
        """The input channels that one tap takes."""
        return len(self.pattern.picks) if self.in_place else 1

    def given(self, lanes: int) -> int:
        """How many outputs of a row one strip gives."""
        return self.pattern.steps(lanes)[1] if self.in_place else lanes


def _pattern(sizes: Sizes[int], stride: int, phases: int) -> Pattern:
    """A plane for each phase of ``stride`` and each input, with a word under every output."""
    inputs = sizes.group_inputs // sizes.in_planes
    groups = sizes.pixel // inputs
    outputs = sizes.out_pixel // groups
    if stride == 1:
        return Pattern(inputs, tuple((c,) * outputs for c in range(inputs)))
    firsts = [group * inputs for group in range(groups) for _ in range(outputs)]
    planes = [phase * sizes.pixel + c for phase in range(phases) for c in range(inputs)]
    return Pattern(stride * sizes.pixel, tuple(tuple(p + i for i in firsts) for p in planes))


def _staged_pattern(plan: ConvPlan, words: Words, sizes: Sizes[int], stride: int) -> Pattern:
    pattern = _pattern(sizes, stride, min(stride, plan.cols.span))
    if pattern != Pattern():
        return pattern
    # A plain copy of narrow elements takes a register of them at a time.
    vectors = ceil_div(plan.cols.padded_size * sizes.pixel, sizes.lanes)
    width = sizes.lanes * even_part(vectors, words.dtype.itemsize // words.element.itemsize)
    return Pattern(width, (tuple(range(width)),))


def _suits_reading_in_place(words: Words, sizes: Sizes[int], pattern: Pattern) -> bool:
    """Staging pays only if it converts integers, or is used for many outputs, or replaces masks."""
    return (
        (words.element == words.dtype or is_half(words.image))
        and current_target().masks(words.element.itemsize)
        and sizes.in_planes == 1
        and pattern.steps(sizes.lanes)[1] <= sizes.lanes
        and pattern.sources(sizes.lanes) <= 2
        and sizes.column_words <= min(MAX_STEPS, MAX_IN_PLACE_PRODUCTS // sizes.group_inputs)
    )


def _height(sizes: Sizes[int], pointers: int) -> int:
    """The output rows to sum at once, if each needs so many more ``pointers``."""
    most = min(MAX_ROW_POINTERS // pointers, current_target().registers // 2)
    most = max(1, most if sizes.filter_words >= TALL_FROM else min(most, 8))
    # Every block of rows has its overhead, and a few rows cannot keep the processor busy.
    heights = (height for height in HEIGHTS if height <= most)
    return min(heights, key=lambda height: ceil_div(sizes.series_rows, height) * max(height + 1, 4))


def choose(plan: ConvPlan, words: Words, sizes: Sizes[int]) -> DirectVariant:
    stride, row_stride = plan.cols.stride, plan.rows.stride // sizes.row_step
    by_pixel = stride > 1 and (
        2 * sizes.out_pixel > sizes.lanes or stride * sizes.pixel > MAX_SHUFFLED
    )
    shuffled_stride = 1 if by_pixel else stride
    pattern = _pattern(sizes, shuffled_stride, 1)
    in_place = _suits_reading_in_place(words, sizes, pattern)
    streams = (
        in_place
        and sizes.group_inputs == 1
        and sizes.filter_words <= MAX_STREAMED
        and not words.exact
    )
    if streams and plan.cols.dilation == 1:
        pattern = _pattern(sizes, shuffled_stride, min(shuffled_stride, plan.cols.kernel))
    new_rows = min(sizes.row_step, words.rows)
    return DirectVariant(
        words=words,
        channels_last=sizes.out_pixel > 1,
        in_place=in_place,
        by_pixel=by_pixel,
        pattern=pattern if in_place else _staged_pattern(plan, words, sizes, shuffled_stride),
        streamed=plan.cols.kernel if streams else 0,
        height=1 if streams else _height(sizes, row_stride if in_place else 1),
        steps=max(n for n in range(1, MAX_STEPS + 1) if sizes.column_words % n == 0),
        row_stride=row_stride,
        step_stride=max(1, words.rows // sizes.row_step),
        new_rows=new_rows,
        long=is_long(plan, sizes.filter_words),
        early_rows=max(0, sizes.first_row + 1 - new_rows),
    )
