"""How the windows of a plan are cut into boxes, and what a box keeps in scratch."""

import math
from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from megarray.arrays import INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.phases import UNIT, phase_lanes, phases_at_once
from megarray.cpu.runtime.boxes import halved
from megarray.cpu.targets import current_target
from megarray.plans.windows import Sweep
from megarray.sizes import ceil_div, round_up

PLANE, A, B, C, D = range(5)
SCRATCH_BYTES = 256 << 10  # for the rows of one plane
SMALL_PLANES_BYTES = 12 << 10  # for the rows of several
TASK_BYTES = 32 << 10, 1 << 20  # of the result: what pays for a task, and the most in one
FIRST_CACHE_BYTES = 24 << 10  # for rows that every tap reads again
LEAST_RUN_BYTES = 2 << 10  # of the result, between jumps
LEAST_TASKS = 16
SMALL_WINDOW_BYTES = 512
LONG_RUN = 256  # windows

Floors = list[tuple[int, int]]
Measure = Callable[[list[int]], int]


class Method(Enum):
    """How the result is written."""

    RUNS = auto()  # in its own order, from rows or their phases
    SMALL_WINDOWS = auto()  # one row of many windows at a time
    DIRECT = auto()  # as the rows are split, where no pixel is needed twice


class Axis(NamedTuple):
    """A sweep as the result sees it: two extents, and the pixels from one index to the next."""

    outer: int
    outer_step: int
    inner: int
    inner_step: int

    @staticmethod
    def of(sweep: Sweep, taps_first: bool) -> "Axis":
        taps = sweep.kernel, sweep.dilation if sweep.kernel > 1 else 1
        windows = sweep.outputs, sweep.stride if sweep.outputs > 1 else 1
        return Axis(*taps, *windows) if taps_first else Axis(*windows, *taps)

    def reach(self, outer: int, inner: int) -> int:
        """The pixels from the first to the last of so many indices."""
        return (outer - 1) * self.outer_step + (inner - 1) * self.inner_step + 1


class Scratch(NamedTuple):
    """A list of rows, a line of padding, and then a line and phases for each row."""

    rows: int
    line_pitch: int
    phases: int
    phase_pitch: int
    lines_at: int  # bytes, as are the rest
    phases_at: int
    scratch: int


class Layout(NamedTuple):
    planes: int
    down: Axis
    across: Axis
    dtype: DType
    taps_first: bool

    @property
    def grid(self) -> list[int]:
        down, across = self.down, self.across
        return [self.planes, down.outer, across.outer, down.inner, across.inner]

    @property
    def method(self) -> Method:
        down, across, target = self.down, self.across, current_target()
        window = down.inner * across.inner * self.dtype.itemsize
        if across.inner_step == 1 and not self.taps_first and window <= SMALL_WINDOW_BYTES:
            return Method.SMALL_WINDOWS
        # Without masks, the last vector of a run overlaps the one before, so runs stay whole.
        longest = SCRATCH_BYTES // (4 * across.inner_step * self.dtype.itemsize)
        fits = target.masks(1) or phase_lanes(target, self.dtype) <= across.inner <= longest
        apart = across.outer_step == 1 and across.inner_step >= max(across.outer, 2)
        once = down.outer * down.inner <= down.reach(down.outer, down.inner)
        return Method.DIRECT if fits and apart and once else Method.RUNS

    def scratch(self, box: Sequence[int]) -> Scratch:
        across, size, step = self.across, self.dtype.itemsize, self.across.inner_step
        rows, reach, phases, length = box[A] * box[C], across.reach(box[B], box[D]), 0, 0
        if step > 1:
            length = round_up(ceil_div(reach, step), phase_lanes(current_target(), self.dtype))
        if self.method is not Method.DIRECT:
            rows = min(rows, self.down.reach(box[A], box[C]))
            phases = round_up(min(step, across.reach(box[B], 1)), phases_at_once(step, self.dtype))
        rows, pitch = rows * box[PLANE], round_up(reach, UNIT // size)
        lines_at = round_up(rows * INT64.itemsize, CACHE_LINE)
        overrun = length * step * size + CACHE_LINE
        phases_at = round_up(lines_at + (rows + 1) * pitch * size + overrun, CACHE_LINE)
        end = phases_at + rows * phases * length * size
        return Scratch(rows, pitch, phases, length, lines_at, phases_at, end)

    def box(self, overlap: int, cached: bool) -> list[int]:
        """The box of a task, where ``overlap`` windows above each other share a row."""
        grid, size, direct = self.grid, self.dtype.itemsize, self.method is Method.DIRECT
        i, j, y, x = (A, B, C, D) if self.taps_first else (C, D, A, B)
        whole = (D,) if direct and not current_target().masks(1) else ()

        def cut(box: list[int], floors: Floors, measure: Measure, most: int) -> list[int]:
            allowed = [(axis, floor) for axis, floor in floors if axis not in whole]
            return halved(box, allowed, lambda box: measure(box) <= most)

        def held(box: list[int]) -> int:
            return self.scratch(box).scratch

        box = cut(grid, [(PLANE, 1)], held, SMALL_PLANES_BYTES)
        floors = [(y, 2 * overlap), (x, LONG_RUN), (y, 1), (i, 1), (x, 1), (j, 1)]
        box = cut(box, floors, held, SCRATCH_BYTES)
        # Fresh memory is best written in order. Otherwise, taps share the rows of a band.
        bands = [(y, max(overlap, LEAST_RUN_BYTES // (box[D] * size)))]
        bands = bands if self.taps_first and cached and not direct else []
        box = cut(box, bands, held, FIRST_CACHE_BYTES)
        order = (A, C, B, D) if self.taps_first else (A, B, C, D)
        most = min(max(math.prod(grid) * size // LEAST_TASKS, TASK_BYTES[0]), TASK_BYTES[1])
        floors = [(PLANE, 1), *bands, *[(axis, 1) for axis in order]]
        return cut(box, floors, math.prod, most // size)
