"""``col2im``: the steps of ``windows`` backwards.

Sums are held as phases, one small image for each position within a stride, so that a tap's windows
are next to each other. The phases are merged at the end.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from megarray.arrays import INT64, Array, DType
from megarray.cpu.common.buffers import CACHE_LINE, odd_lines
from megarray.cpu.common.guard import guard_numbers
from megarray.cpu.common.phases import SHUFFLED_STEP, phase_lanes, phases_at_once
from megarray.cpu.common.runs import PREFETCH_BYTES
from megarray.cpu.fold.kernel import COLUMN, ENTRY, PLANE, ROW, fold, scatter
from megarray.cpu.permute import mover
from megarray.cpu.runtime import Launch
from megarray.cpu.runtime.boxes import MAX_INDEX, box_parameters, halved
from megarray.cpu.runtime.results import allocator
from megarray.cpu.targets import current_target
from megarray.generic.fold import prepare as exactly
from megarray.plans.base import Kernel
from megarray.plans.convert import PermutePlan
from megarray.plans.encoding import real_dtype
from megarray.plans.windows import FoldPlan
from megarray.sizes import ceil_div, round_up

SUMS_BYTES = 256 << 10  # of one plane
SMALL_PLANES_BYTES = 8 << 10  # of several
TASK_ELEMENTS = 8 << 10, 1 << 20  # of the operand: what pays for a task, and the most in one
LEAST_TASKS = 8
SCATTERED_SHARE = 0.5  # of a stride's pixels under a window, up to which elements go one by one
MAX_TAPS = 4096  # along one axis
MAX_STRIDE = 1024  # across, for phases


class Layout(NamedTuple):
    """The pitches of ``sums[plane, y phase, x phase, y, x]``, and its size, in elements."""

    x_pitch: int
    y_pitch: int
    x_phase_pitch: int
    y_phase_pitch: int
    plane_pitch: int
    room: int


def _in_phases(plan: FoldPlan, wide: DType, box: Sequence[int]) -> Layout:
    down, across = plan.rows.stride, plan.cols.stride
    row = round_up(ceil_div(box[COLUMN], across), phase_lanes(current_target(), wide))
    phase = odd_lines(ceil_div(box[ROW], down) * row, wide.itemsize)
    y_phase = round_up(across, phases_at_once(across, wide)) * phase
    plane = min(down, box[ROW]) * y_phase
    return Layout(1, row, phase, y_phase, plane, box[PLANE] * plane)


def _in_result(plan: FoldPlan, box: Sequence[int]) -> Layout:
    rows, cols = plan.rows, plan.cols
    y_pitch = min(rows.stride, rows.size) * cols.size
    return Layout(cols.stride, y_pitch, 1, cols.size, rows.size * cols.size, math.prod(box))


def _box(grid: list[int], elements: int, room: Callable[[list[int]], int]) -> list[int]:
    most = min(max(elements // LEAST_TASKS, TASK_ELEMENTS[0]), TASK_ELEMENTS[1])

    def fits(limit: int, box: list[int]) -> bool:
        return math.prod(box) * elements <= most * math.prod(grid) and room(box) <= limit

    box = halved(grid, [(PLANE, 1)], partial(fits, SMALL_PLANES_BYTES))
    return halved(box, [(ROW, 1), (COLUMN, 1)], partial(fits, SUMS_BYTES))


def _ahead(plan: FoldPlan, box: list[int]) -> int:
    """How many elements on a task will soon read: in the same tap, or else in a later one."""
    wanted, tap = PREFETCH_BYTES // plan.dtype.itemsize, plan.rows.outputs * plan.cols.outputs
    run = ceil_div(tap * box[ROW], plan.rows.size)
    return wanted if run > 8 * wanted else ceil_div(wanted, run) * tap


def _sweep_parameters(plan: FoldPlan) -> dict[str, int]:
    return {
        f"{axis}_{name}": getattr(sweep, name)
        for axis, sweep in (("y", plan.rows), ("x", plan.cols))
        for name in (*sweep._fields, "outputs")
    }


def _as_permutation(plan: FoldPlan) -> PermutePlan:
    """The plan of windows that tile the images, where there is nothing to add."""
    rows, cols = plan.rows, plan.cols
    split = plan.batch, plan.channels, rows.kernel, cols.kernel, rows.outputs, cols.outputs
    return PermutePlan(plan.out_shape, plan.out_type, split, (0, 1, 4, 2, 5, 3))


def _bound(plan: FoldPlan, wide: DType, scatters: bool, threads: int) -> Launch:
    rows, cols, step = plan.rows, plan.cols, plan.cols.stride
    layout_of = partial(_in_result, plan) if scatters else partial(_in_phases, plan, wide)
    grid = [plan.batch * plan.channels, rows.size, cols.size]
    elements = grid[PLANE] * rows.kernel * rows.outputs * cols.kernel * cols.outputs
    box = _box(grid, elements, lambda box: layout_of(box).room * wide.itemsize)
    layout = layout_of(box)
    sums_at = round_up((rows.kernel + cols.kernel) * ENTRY * INT64.itemsize, CACHE_LINE)
    if scatters:
        program, scratch = scatter(plan.dtype, wide, plan.may_wrap), sums_at
    else:
        shuffled = step if step <= SHUFFLED_STEP else None
        at_once = phases_at_once(step, wide)
        program = fold(plan.dtype, wide, plan.out_dtype, shuffled, at_once, plan.may_wrap)
        # A merged row follows the sums, and takes the zeros that the last of them overruns with.
        scratch = sums_at + (layout.room + layout.y_pitch * (step + 1)) * wide.itemsize
    return program.bind(
        nanoseconds=(elements + math.prod(grid)) * wide.itemsize / 40,
        threads=threads,
        scratch=scratch,
        **box_parameters(grid, box),
        **layout._asdict(),
        **_sweep_parameters(plan),
        **guard_numbers(plan.safe_magnitude if plan.may_wrap else 0),
        ahead=_ahead(plan, box),
        channels=plan.channels,
        sums_at=sums_at,
    )


def prepare(plan: FoldPlan, threads: int) -> Kernel | None:
    rows, cols, out_dtype = plan.rows, plan.cols, plan.out_dtype
    if out_dtype.kind not in "fiu" or out_dtype.itemsize > 8 or max(*rows, *cols) > MAX_INDEX:
        return None
    if rows.is_tiling and cols.is_tiling and plan.dtype == out_dtype:
        return Kernel("cpu.fold.tiles", mover(_as_permutation(plan), threads))
    wide = real_dtype(out_dtype) if out_dtype.kind == "f" else out_dtype
    sparse = rows.kernel * cols.kernel <= SCATTERED_SHARE * rows.stride * cols.stride
    scatters = sparse and wide == out_dtype
    if max(rows.kernel, cols.kernel) > MAX_TAPS or (cols.stride > MAX_STRIDE and not scatters):
        return None
    launch, new_result = _bound(plan, wide, scatters, threads), allocator(plan.out_shape, out_dtype)

    def run(columns: Array) -> Array:
        out = new_result()
        launch(columns, out)
        return out

    def run_guarded(columns: Array) -> Array:
        launch(columns, out := new_result(), unsafe := np.zeros(1, bool))
        return exactly(plan)(columns) if unsafe else out

    name = "cpu.fold.scatter" if scatters else "cpu.fold"
    return Kernel(name, run_guarded if plan.may_wrap else run)
