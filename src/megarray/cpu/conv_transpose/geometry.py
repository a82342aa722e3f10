"""All phases of a transposed convolution as parts of one window over its input.

A *cell* is one output of each phase. Cells form a grid, over which that window slides at stride 1.
"""

import itertools
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import INT64, Array
from megarray.cpu.jit import Int
from megarray.plans.adjoints import ConvTransposePlan, Phase, phase_count, phases
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div

MAX_PHASES = 1 << 12
MAX_SPAN = 1 << 20


def is_listable(plan: ConvTransposePlan) -> bool:
    """Whether tables of the phases are small, and places near the image fit in 64 bits."""
    is_near = all(max(x.span, x.before, abs(x.after)) <= MAX_SPAN for x in (plan.rows, plan.cols))
    return is_near and phase_count(plan.rows) * phase_count(plan.cols) <= MAX_PHASES


def cells(axis: WindowAxis) -> int:
    return ceil_div(axis.size, phase_count(axis))


class OutAxis(NamedTuple, Generic[Int]):
    """The result has ``size`` places along an axis, and a cell has ``phases`` of them."""

    size: Int
    phases: Int

    @staticmethod
    def of(axis: WindowAxis) -> "OutAxis[int]":
        return OutAxis(axis.size, phase_count(axis))


def window_of(axis: WindowAxis, found: list[Phase]) -> WindowAxis:
    """The window that holds the taps of all the phases ``found`` along an axis."""
    offsets = [offset for phase in found for offset in phase.offsets] or [0]
    low, high = min(offsets), max(offsets)
    return WindowAxis(axis.outputs, high - low + 1, 1, -low, cells(axis) + high - axis.outputs, 1)


class Geometry(NamedTuple):
    """The window's axes, and a list of the taps of each phase in turn."""

    rows: WindowAxis
    cols: WindowAxis
    starts: Array  # These are where each phase starts in the list, and then where the last ends.
    taps: Array  # Each is numbered through the filter.
    ys: Array  # Each lies in this row of the window.
    xs: Array

    @staticmethod
    def of(plan: ConvTransposePlan) -> "Geometry":
        downs, acrosses = phases(plan.rows), phases(plan.cols)
        rows, cols = window_of(plan.rows, downs), window_of(plan.cols, acrosses)
        listed: list[tuple[int, int, int]] = []
        starts = [0]
        for down, across in itertools.product(downs, acrosses):
            listed += [
                (i * plan.cols.kernel + j, y + rows.before, x + cols.before)
                for i, y in zip(down.taps, down.offsets, strict=True)
                for j, x in zip(across.taps, across.offsets, strict=True)
            ]
            starts.append(len(listed))
        taps, ys, xs = np.array(listed, INT64).reshape(-1, 3).T
        return Geometry(rows, cols, np.array(starts, INT64), taps, ys, xs)
