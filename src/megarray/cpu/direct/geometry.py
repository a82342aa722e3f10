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
from megarray.cpu.sliding import Pattern, ceil_div, even_part, pitch_for, tile_numbers
from megarray.plans.products import ConvPlan

HEIGHTS = (8, 7, 4, 1)  # how many output rows may be summed in registers
MAX_STEPS = 32  # the words of a filter's column that are unrolled
MAX_SHUFFLED = 32  # source elements that may be shuffled for one pixel
TILE_BYTES = 24 << 10
HALO = 4  # a tile is at least so many times as wide as what it shares with the next
PREFETCH_BYTES = 512


class Method(NamedTuple):
    """All that shapes the code, besides the store."""

    words: Words
    channels_last: bool
    pattern: Pattern  # from a row of the image to staged planes
    height: int  # output rows in registers
    steps: int  # words of a filter's column that one tap takes
    row_stride: int  # staged rows from one output to the next
    step_stride: int  # and from one word to the next
    new_rows: int  # rows of the image that a staged row takes in
    early_rows: int  # those that the first staged row needs besides


def _pattern(plan: ConvPlan, phases: int, lanes: int) -> tuple[Pattern, bool]:
    """How a row is staged, and whether that is done one pixel and phase at a time."""
    stride, is_nhwc = plan.cols.stride, plan.format == "NHWC"
    groups = plan.groups if is_nhwc else 1
    inputs = plan.in_channels // plan.groups if is_nhwc else 1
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
        self.inputs = plan.in_channels // plan.groups
        self.pixel = plan.in_channels if is_nhwc else 1
        self.out_pixel = plan.out_channels if is_nhwc else 1
        self.phases, self.reach = min(cols.stride, cols.span), (cols.span - 1) // cols.stride
        self.wrap = self.lanes - 1 if self.out_pixel % self.lanes and self.out_pixel > 1 else 0
        self.weight_pitch = pitch_for(plan.out_channels + self.wrap, words.dtype)

        self.steps = ceil_div(rows.kernel, words.rows)
        self.first_row = (rows.kernel - 1) % words.rows  # the lowest in the first staged row
        self.row_step = rows.stride if self.steps == 1 else math.gcd(rows.stride, words.rows)
        self.series = min(rows.dilation, rows.outputs)  # of output rows that are one dilation apart
        self.series_rows = ceil_div(rows.outputs, rows.dilation)
        pattern, self.by_pixel = _pattern(plan, self.phases, self.lanes)
        new_rows = min(self.row_step, words.rows)
        self.method = Method(
            words=words,
            channels_last=self.out_pixel > 1,
            pattern=pattern,
            height=min(HEIGHTS, key=lambda h: ceil_div(self.series_rows, h) * (max(h, 3) + 1)),
            steps=max(n for n in range(1, MAX_STEPS + 1) if self.steps % n == 0),
            row_stride=rows.stride // self.row_step,
            step_stride=max(1, words.rows // self.row_step),
            new_rows=new_rows,
            early_rows=max(0, self.first_row + 1 - new_rows),
        )
        self._choose_tile()

    def _staged_rows(self, outputs: int) -> int:
        method = self.method
        return (outputs - 1) * method.row_stride + (self.steps - 1) * method.step_stride + 1

    def _choose_tile(self) -> None:
        height, planes = self.method.height, self.inputs * self.phases
        room = TILE_BYTES // self.words.dtype.itemsize // planes
        widest = room // self._staged_rows(height) // self.out_pixel - self.reach
        whole_vectors = self.lanes // math.gcd(self.lanes, self.out_pixel)
        self.chunk = even_part(
            self.plan.cols.outputs,
            max(widest, HALO * self.reach, 16 * self.lanes // self.out_pixel),
            whole_vectors if self.out_pixel < self.lanes else 1,
        )
        # Staging may write up to a vector past the end of a row.
        slack = self.lanes if self.by_pixel or self.method.pattern != Pattern() else 0
        length = (self.chunk + self.reach) * self.out_pixel + slack
        self.pitch = pitch_for(length, self.words.dtype)
        tallest = (room // self.pitch - self._staged_rows(1)) // self.method.row_stride + 1
        self.band = even_part(self.series_rows, tallest, height)
        self.plane_pitch = (self._staged_rows(self.band) | 1) * self.pitch
        self.scratch_words = planes * self.plane_pitch + self.lanes
        self.scratch = self.scratch_words * self.words.dtype.itemsize

    def taps(self) -> Array:
        """For each pass of the inner loop, its offsets into the tile and the packed weight."""
        cols, method = self.plan.cols, self.method
        c, step, j = np.ix_(
            range(self.inputs), range(0, self.steps, method.steps), range(cols.kernel)
        )
        shift, phase = np.divmod(j * cols.dilation, cols.stride)
        staged = (phase * self.inputs + c) * self.plane_pitch + shift * self.out_pixel
        staged = staged + step * method.step_stride * self.pitch
        weight = ((c * self.steps + step) * cols.kernel + j) * self.weight_pitch
        return np.stack([staged, weight], -1, dtype=INT64)

    def numbers(self) -> dict[str, Any]:
        """The arguments of ``bind``."""
        plan, rows, cols = self.plan, self.plan.rows, self.plan.cols
        is_nhwc, lines = plan.format == "NHWC", self.inputs * self.steps * cols.kernel
        groups, outputs = (1, 1) if is_nhwc else (plan.groups, plan.out_channels // plan.groups)
        vectors = ceil_div(cols.outputs * self.out_pixel, self.lanes) * groups * outputs
        nanoseconds = plan.batch * rows.outputs * vectors * (1 + 0.16 * lines)
        bands, chunks = ceil_div(self.series_rows, self.band), ceil_div(cols.outputs, self.chunk)
        return {
            **tile_numbers((plan.batch, groups, self.series, bands, chunks), nanoseconds),
            **{f"row_{name}": number for name, number in rows._asdict().items()},
            **{f"col_{name}": number for name, number in cols._asdict().items()},
            **{name: number for name, number in vars(self).items() if isinstance(number, int)},
            "nanoseconds": nanoseconds,
            "height": rows.size,
            "row_length": cols.size * self.pixel,
            "elements": plan.batch * plan.in_channels * rows.size * cols.size,
            "prefetch_distance": PREFETCH_BYTES // plan.left.dtype.itemsize,
            "out_height": rows.outputs,
            "out_width": cols.outputs,
            "groups": groups,
            "in_planes": 1 if is_nhwc else self.inputs,
            "out_planes": outputs,
            "pixel_phases": self.phases if self.by_pixel else 1,
            "extra_rows": self._staged_rows(1) - self.method.row_stride,
            "lines": lines,
            "tap_count": lines // self.method.steps,
            "fill": plan.left.zero_point,
        }
