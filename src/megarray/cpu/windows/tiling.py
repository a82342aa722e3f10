"""How the windows of a plan are cut into boxes, and what a box keeps in scratch."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import INT64, DType
from megarray.cpu.common.phases import UNIT, phase_lanes, phases_at_once
from megarray.cpu.common.runs import is_uncached
from megarray.cpu.jit import Int
from megarray.cpu.runtime import lay_out
from megarray.cpu.runtime.work import halved
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.windows import WindowAxis, WindowsPlan
from megarray.sizes import ceil_div, round_up

PLANE, A, B, C, D = range(5)
TASK_BYTES = 32 << 10, 1 << 20  # A task writes enough to pay for itself, and no more than this.
LEAST_RUN_BYTES = 2 << 10  # So much of the result is written between jumps.
LEAST_TASKS = 16
SMALL_WINDOW_BYTES = 512
LONG_RUN = 256  # A run of so many windows gains nothing from being longer.


class WriteOrder(Enum):
    RUNS = auto()  # The result is written in its own order, from rows or their phases.
    SMALL_WINDOWS = auto()  # One row of many windows is written at a time.
    DIRECT = auto()  # Rows are split into the result, where no pixel is needed twice.


class AxisLoops(NamedTuple, Generic[Int]):
    """An axis as the result sees it: two extents, and the pixels from one index to the next."""

    outer: Int
    outer_step: Int
    inner: Int
    inner_step: Int
    before: Int


def reach(loops: AxisLoops[Int], outer: Int, inner: Int) -> Int:
    """The pixels from the first to the last of so many indices."""
    return (outer - 1) * loops.outer_step + (inner - 1) * loops.inner_step + 1


class RowScratch(NamedTuple, Generic[Int]):
    """Scratch has a list of rows, a line of padding, and then a line and phases for each row."""

    lines: Int
    line_pitch: Int
    phases: Int
    phase_pitch: Int
    lines_at: Int  # This place and the next are in bytes.
    phases_at: Int


class WindowParams(NamedTuple, Generic[Int]):
    down: AxisLoops[Int]
    across: AxisLoops[Int]
    scratch: RowScratch[Int]
    uncached: Int


class WindowVariant(NamedTuple):
    dtype: DType
    order: WriteOrder
    step: int | None  # This is the step of d, or None for any that is too long to shuffle.
    at_once: int  # So many phases are split together.


def _loops(window: WindowAxis, taps_first: bool) -> AxisLoops[int]:
    taps = window.kernel, window.dilation if window.kernel > 1 else 1
    windows = window.outputs, window.stride if window.outputs > 1 else 1
    outer, inner = (taps, windows) if taps_first else (windows, taps)
    return AxisLoops(*outer, *inner, window.before)


class WindowTiling:
    """A plan as a ``grid`` over (plane, a, b, c, d), whose elements are moved as ``dtype``."""

    def __init__(self, plan: WindowsPlan) -> None:
        self._plan, self.dtype = plan, np.dtype(f"u{plan.out_dtype.itemsize}")
        self.down = down = _loops(plan.rows, plan.taps_first)
        self.across = across = _loops(plan.cols, plan.taps_first)
        self.grid = [plan.batch * plan.channels, down.outer, across.outer, down.inner, across.inner]
        self.max_scratch = current_tuning().caches.l2 // 4
        self.order = self._order()

    def _order(self) -> WriteOrder:
        down, across, target = self.down, self.across, current_target()
        window = down.inner * across.inner * self.dtype.itemsize
        if across.inner_step == 1 and not self._plan.taps_first and window <= SMALL_WINDOW_BYTES:
            return WriteOrder.SMALL_WINDOWS
        # Without masks, the last vector of a run overlaps the one before, so runs stay whole.
        longest = self.max_scratch // (4 * across.inner_step * self.dtype.itemsize)
        fits = target.masks(1) or phase_lanes(target, self.dtype) <= across.inner <= longest
        apart = across.outer_step == 1 and across.inner_step >= max(across.outer, 2)
        once = down.outer * down.inner <= reach(down, down.outer, down.inner)
        return WriteOrder.DIRECT if fits and apart and once else WriteOrder.RUNS

    def scratch(self, box: Sequence[int]) -> tuple[RowScratch[int], int]:
        """The scratch of a box, and its bytes."""
        across, size, step = self.across, self.dtype.itemsize, self.across.inner_step
        rows, width, phases, length = box[A] * box[C], reach(across, box[B], box[D]), 0, 0
        if step > 1:
            length = round_up(ceil_div(width, step), phase_lanes(current_target(), self.dtype))
        if self.order is not WriteOrder.DIRECT:
            rows = min(rows, reach(self.down, box[A], box[C]))
            phases = round_up(min(step, reach(across, box[B], 1)), phases_at_once(step, self.dtype))
        rows, pitch = rows * box[PLANE], round_up(width, UNIT // size)
        lines = (rows + 1) * pitch + length * step  # Splitting reads past the last line.
        starts, end = lay_out((rows * INT64.itemsize, lines * size, rows * phases * length * size))
        return RowScratch(rows + 1, pitch, phases, length, starts[1], starts[2]), end

    def _held(self, box: list[int], floors: list[tuple[int, int]], nbytes: int) -> list[int]:
        """``box`` cut until its scratch is within ``nbytes``."""
        return halved(box, floors, lambda box: self.scratch(box)[1] <= nbytes)

    def box(self) -> list[int]:
        """The box of a task."""
        plan, grid, size = self._plan, self.grid, self.dtype.itemsize
        l1, direct = current_tuning().caches.l1, self.order is WriteOrder.DIRECT
        i, j, y, x = (A, B, C, D) if plan.taps_first else (C, D, A, B)
        shortest = [1, 1, 1, 1, grid[D] if direct and not current_target().masks(1) else 1]
        overlap = ceil_div(plan.rows.span, plan.rows.stride)  # So many windows share a row.
        floors = [(y, 2 * overlap), (x, LONG_RUN), (y, 1), (i, 1), (x, 1), (j, 1)]
        floors = [(axis, max(floor, shortest[axis])) for axis, floor in floors]
        box = self._held(self._held(grid, [(PLANE, 1)], l1 // 4), floors, self.max_scratch)
        # Fresh memory is best written in order. Otherwise, taps share the rows of a band.
        bands = [(y, max(overlap, LEAST_RUN_BYTES // (box[D] * size)))]
        bands = bands if plan.taps_first and not is_uncached(plan) and not direct else []
        axes = (A, C, B, D) if plan.taps_first else (A, B, C, D)
        most = min(max(math.prod(grid) * size // LEAST_TASKS, TASK_BYTES[0]), TASK_BYTES[1])
        floors = [(PLANE, 1), *bands, *[(axis, shortest[axis]) for axis in axes]]
        box = self._held(box, bands, l1 // 2)
        return halved(box, floors, lambda box: math.prod(box) * size <= most)
