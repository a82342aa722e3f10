"""The tiles of a direct convolution, and where everything lies in scratch.

A staged tile has a plane for each input channel of a group and each phase of the stride. A tile's
output rows are one dilation apart, so that they share input rows as if there were no dilation.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import INT64, Array
from megarray.cpu.direct.words import Words
from megarray.cpu.simd import current_target
from megarray.cpu.sizes import ceil_div, even_part, round_up
from megarray.cpu.sliding import SHORT_ROW_BYTES, Pattern, image_numbers, pitch_for, tile_numbers
from megarray.plans.products import ConvPlan

HEIGHTS = (8, 7, 4, 1)  # how many output rows may be summed in registers
LEAST_VECTORS = 16  # of a staged row, if the image has so many
MAX_STEPS = 32  # the words of a filter's column that are unrolled
MAX_SHUFFLED = 32  # source elements that may be shuffled for one pixel
TILE_BYTES = 24 << 10
HALO = 4  # a tile is at least so many times as wide as what it shares with the next
MAX_IN_PLACE_PRODUCTS = 64  # of one output, in one pass of the inner loop
ROW_BYTES = 64 << 10  # of a tile that is read in place
MAX_ROWS_IN_PLACE = 16  # each needs a pointer
CACHED_BYTES = 1 << 20  # of images and result together
STREAMED_BYTES = 8 << 20


class Method(NamedTuple):
    """All that shapes the code, besides the store."""

    words: Words
    channels_last: bool
    in_place: bool  # the image is not staged, and each tap is shuffled as it is read
    pattern: Pattern  # from a row of the image to planes that line up with the output
    skips: bool  # a strip is followed by one in the next pixel but one, or further
    height: int  # output rows in registers
    steps: int  # words of a filter's column that one tap takes
    row_stride: int  # staged rows from one output to the next
    step_stride: int  # and from one word to the next
    new_rows: int  # rows of the image that a staged row takes in
    early_rows: int  # those that the first staged row needs besides

    @property
    def inputs(self) -> int:
        """The input channels that one tap takes."""
        return len(self.pattern.picks) if self.in_place else 1

    def given(self, lanes: int) -> int:
        """How many outputs of a row one strip gives."""
        return self.pattern.steps(lanes)[1] if self.in_place else lanes


def _pattern(plan: ConvPlan, inputs: int, phases: int, lanes: int) -> tuple[Pattern, bool]:
    """How a row is staged, and whether that is done one pixel and phase at a time."""
    stride, is_nhwc = plan.cols.stride, plan.format == "NHWC"
    groups = plan.groups if is_nhwc else 1
    inputs = inputs if is_nhwc else 1
    outputs = plan.out_channels // plan.groups if is_nhwc else 1
    pixel = groups * inputs
    if stride == 1 or 2 * groups * outputs > lanes or stride * pixel > MAX_SHUFFLED:
        return Pattern(inputs, tuple((c,) * outputs for c in range(inputs))), stride > 1
    firsts = [group * inputs for group in range(groups) for _ in range(outputs)]
    planes = [phase * pixel + c for phase in range(phases) for c in range(inputs)]
    return Pattern(stride * pixel, tuple(tuple(p + i for i in firsts) for p in planes)), False


class Geometry:
    """Sizes and offsets count words."""

    def __init__(self, plan: ConvPlan, words: Words) -> None:
        self.plan, self.words = plan, words
        rows, cols, is_nhwc = plan.rows, plan.cols, plan.format == "NHWC"
        self.lanes = current_target().vector_bytes // words.dtype.itemsize
        self.inputs = plan.in_channels // plan.groups // words.channels
        self.groups = 1 if is_nhwc else plan.groups
        self.out_planes = 1 if is_nhwc else plan.out_channels // plan.groups
        self.in_planes = 1 if is_nhwc else self.inputs
        self.pixel = plan.groups * self.inputs if is_nhwc else 1
        self.out_pixel = plan.out_channels if is_nhwc else 1
        self.phases, self.reach = min(cols.stride, cols.span), (cols.span - 1) // cols.stride

        self.steps = ceil_div(rows.kernel, words.rows)
        self.first_row = (rows.kernel - 1) % words.rows  # the lowest in the first staged row
        self.row_step = rows.stride if self.steps == 1 else math.gcd(rows.stride, words.rows)
        self.series = min(rows.dilation, rows.outputs)  # of output rows that are one dilation apart
        self.series_rows = ceil_div(rows.outputs, rows.dilation)
        pattern, self.by_pixel = _pattern(plan, self.inputs, 1, self.lanes)
        in_place = self._reads_in_place(pattern)
        if not in_place:
            pattern = _pattern(plan, self.inputs, self.phases, self.lanes)[0]
        if not in_place and pattern == Pattern():
            pixels = 1 if self.by_pixel else cols.outputs + self.reach
            vectors = ceil_div(pixels * self.out_pixel, self.lanes)
            width = self.lanes * even_part(vectors, 4 // words.image.itemsize)
            pattern = Pattern(width, (tuple(range(width)),))
        given = pattern.steps(self.lanes)[1] if in_place else self.lanes
        is_even = self.out_pixel == 1 or (given == self.lanes and self.out_pixel % given == 0)
        self.wrap = 0 if is_even else self.lanes - 1
        self.weight_pitch = pitch_for(plan.out_channels + self.wrap, words.dtype)
        new_rows = min(self.row_step, words.rows)
        self.lines = self.inputs * self.steps * cols.kernel  # of a packed weight
        steps = max(n for n in range(1, MAX_STEPS + 1) if self.steps % n == 0)
        self.tap_count = cols.kernel if in_place else self.lines // steps
        heights = [h for h in HEIGHTS if h * rows.stride <= MAX_ROWS_IN_PLACE or not in_place] or [
            1
        ]
        self.method = Method(
            words=words,
            channels_last=self.out_pixel > 1,
            in_place=in_place,
            skips=self.by_pixel,
            pattern=pattern,
            height=min(heights, key=lambda h: ceil_div(self.series_rows, h) * (max(h, 3) + 1)),
            steps=steps,
            row_stride=rows.stride // self.row_step,
            step_stride=max(1, words.rows // self.row_step),
            new_rows=new_rows,
            early_rows=max(0, self.first_row + 1 - new_rows),
        )
        if in_place:
            self._tile_in_place(given)
        else:
            self._tile_staged()

    def _reads_in_place(self, pattern: Pattern) -> bool:
        """Staging pays only if it converts, or is used for many outputs, or replaces masks."""
        plan, words, lanes = self.plan, self.words, self.lanes
        return (
            words.image == words.dtype
            and current_target().masks(words.dtype.itemsize)
            and len(pattern.picks) == self.inputs
            and pattern.steps(lanes)[1] <= lanes
            and pattern.sources(lanes) <= 2
            and not (self.by_pixel and 2 * self.out_pixel <= lanes)
            and self.steps <= min(MAX_STEPS, MAX_IN_PLACE_PRODUCTS // self.inputs)
        )

    def _tile_in_place(self, given: int) -> None:
        """Scratch is a row of zeros, which stands in for those of the padding."""
        cols, size = self.plan.cols, self.words.dtype.itemsize
        step = cols.stride * self.pixel * size
        self.chunk = even_part(
            cols.outputs,
            ROW_BYTES // step,
            given // math.gcd(given, self.out_pixel) if self.out_pixel < given else 1,
        )
        tallest = TILE_BYTES // (self.chunk * step * self.plan.rows.stride)
        self.band = even_part(self.series_rows, tallest, self.method.height)
        self.plane_size = self.plan.rows.size * cols.size
        self.stack = even_part(self.groups, TILE_BYTES // (self.plane_size * size))
        span = (self.chunk * cols.stride + cols.span) * self.pixel
        self.scratch_words = (self.stack - 1) * self.plane_size + span + 2 * self.lanes

    def _staged_rows(self, outputs: int) -> int:
        method = self.method
        return (outputs - 1) * method.row_stride + (self.steps - 1) * method.step_stride + 1

    def _tile_staged(self) -> None:
        height, planes = self.method.height, self.inputs * self.phases
        room = TILE_BYTES // self.words.dtype.itemsize // planes
        widest = room // self._staged_rows(height) // self.out_pixel - self.reach
        whole_vectors = self.lanes // math.gcd(self.lanes, self.out_pixel)
        self.chunk = even_part(
            self.plan.cols.outputs,
            max(widest, HALO * self.reach, LEAST_VECTORS * self.lanes // self.out_pixel // self.in_planes),
            whole_vectors if self.out_pixel < self.lanes else 1,
        )
        # Staging may write up to a vector past the end of a row.
        given = self.method.pattern.steps(self.lanes)[1]
        pixels = self.chunk + self.reach
        run = self.out_pixel * (1 if self.by_pixel else pixels)
        length = pixels * self.out_pixel - run + round_up(run, given) + -given % self.lanes
        self.pitch = pitch_for(length, self.words.dtype)
        tallest = (room // self.pitch - self._staged_rows(1)) // self.method.row_stride + 1
        self.stack, self.band = 1, even_part(self.series_rows, tallest, height)
        self.plane_pitch = (self._staged_rows(self.band) | 1) * self.pitch
        self.scratch_words = planes * self.plane_pitch + self.lanes

    @property
    def scratch(self) -> int:
        """In bytes, for each thread."""
        return self.scratch_words * self.words.dtype.itemsize

    def taps(self) -> Array:
        """For each pass of the inner loop, its offsets into the tile and the packed weight."""
        cols, method = self.plan.cols, self.method
        if method.in_place:
            return np.outer(range(cols.kernel), [cols.dilation * self.pixel, self.weight_pitch])
        c, step, j = np.ix_(
            range(self.inputs), range(0, self.steps, method.steps), range(cols.kernel)
        )
        shift, phase = np.divmod(j * cols.dilation, cols.stride)
        staged = (phase * self.inputs + c) * self.plane_pitch + shift * self.out_pixel
        staged = staged + step * method.step_stride * self.pitch
        weight = ((c * self.steps + step) * cols.kernel + j) * self.weight_pitch
        return np.stack([staged, weight], -1, dtype=INT64)

    def _prefetches(self) -> bool:
        """The processor's own prefetching does for long rows, unless they come from afar."""
        plan, size = self.plan, self.plan.left.dtype.itemsize
        read = plan.batch * plan.in_channels * plan.rows.size * plan.cols.size * size
        is_short = plan.cols.size * self.pixel * self.words.image.itemsize <= SHORT_ROW_BYTES
        moved = read + math.prod(plan.out_shape) * plan.out_dtype.itemsize
        return moved > (CACHED_BYTES if is_short else STREAMED_BYTES)

    def numbers(self) -> dict[str, Any]:
        """The arguments of ``bind``."""
        plan, rows, cols = self.plan, self.plan.rows, self.plan.cols
        vectors = (
            ceil_div(cols.outputs * self.out_pixel, self.lanes) * self.groups * self.out_planes
        )
        nanoseconds = plan.batch * rows.outputs * vectors * (1 + 0.16 * self.lines)
        planes = plan.batch * self.groups * self.in_planes
        stacks, bands = ceil_div(self.groups, self.stack), ceil_div(self.series_rows, self.band)
        counts = (plan.batch, stacks, self.series, bands, ceil_div(cols.outputs, self.chunk))
        return {
            **tile_numbers(counts, nanoseconds),
            **image_numbers(
                planes,
                rows,
                cols,
                self.pixel,
                self.words.image,
                min(self.band * rows.stride, rows.size),
            ),
            **{name: number for name, number in vars(self).items() if isinstance(number, int)},
            "nanoseconds": nanoseconds,
            "scratch": self.scratch,
            "full_series": (rows.outputs - 1) % rows.dilation + 1,
            "advance": self.method.given(self.lanes) % self.out_pixel,
            "pixel_phases": self.phases if self.by_pixel else 1,
            "extra_rows": self._staged_rows(1) - self.method.row_stride,
            "prefetches": self._prefetches(),
            "zero_point": plan.left.zero_point,
        }
