"""``col2im``: the steps of ``windows`` backwards.

Sums are held as phases, one small image for each position within a stride, so that a tap's windows
are next to each other. The phases are merged at the end.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from megarray.arrays import INT64, Array, DType, is_float, kind_of
from megarray.cpu.common.buffers import CACHE_LINE, odd_lines
from megarray.cpu.common.guard import redo_with, safe_bits
from megarray.cpu.common.phases import SHUFFLED_STEP, phase_lanes, phases_at_once
from megarray.cpu.common.runs import PREFETCH_BYTES
from megarray.cpu.common.sliding import axis_params
from megarray.cpu.fold.kernel import ENTRY, FoldParams, SumPitches, fold, scatter
from megarray.cpu.permute import Permutation
from megarray.cpu.runtime import Launch, Retry, Work
from megarray.cpu.runtime.work import MAX_INDEX, halved
from megarray.cpu.targets import current_target, current_tuning
from megarray.generic.fold import prepare as exactly
from megarray.plans.base import Kernel
from megarray.plans.convert import PermutePlan
from megarray.plans.encoding import compute_dtype_of
from megarray.plans.qparams import QParams
from megarray.plans.windows import FoldPlan
from megarray.sizes import ceil_div, round_up

PLANE, ROW, COLUMN = range(3)
# The sums of a box may take so much if it lies in one plane, or if it has several.
SUMS_BYTES, SMALL_PLANES_BYTES = current_tuning().caches.l2 // 4, current_tuning().caches.l1 // 6
LEAST_TASKS, SMALLEST_TASK, LARGEST_TASK = 8, 8 << 10, 1 << 20  # Sizes count operand elements.
SCATTERED_SHARE = 0.5  # Elements go one by one if a window covers no more of a stride's pixels.
MAX_TAPS, MAX_STRIDE = 4096, 1024  # The first is for either axis, and the second for phases across.


def _in_phases(plan: FoldPlan, sum_dtype: DType, box: Sequence[int]) -> SumPitches[int]:
    down, across = plan.rows.stride, plan.cols.stride
    row = round_up(ceil_div(box[COLUMN], across), phase_lanes(current_target(), sum_dtype))
    phase = odd_lines(ceil_div(box[ROW], down) * row, sum_dtype.itemsize)
    y_phase = round_up(across, phases_at_once(across, sum_dtype)) * phase
    plane = min(down, box[ROW]) * y_phase
    return SumPitches(1, row, phase, y_phase, plane, box[PLANE] * plane)


def _in_result(plan: FoldPlan, box: Sequence[int]) -> SumPitches[int]:
    rows, cols = plan.rows, plan.cols
    y_pitch = min(rows.stride, rows.size) * cols.size
    return SumPitches(cols.stride, y_pitch, 1, cols.size, rows.size * cols.size, math.prod(box))


def _box(grid: list[int], elements: int, sum_bytes: Callable[[list[int]], int]) -> list[int]:
    most = min(max(elements // LEAST_TASKS, SMALLEST_TASK), LARGEST_TASK)

    def fits(limit: int, box: list[int]) -> bool:
        return math.prod(box) * elements <= most * math.prod(grid) and sum_bytes(box) <= limit

    box = halved(grid, [(PLANE, 1)], partial(fits, SMALL_PLANES_BYTES))
    return halved(box, [(ROW, 1), (COLUMN, 1)], partial(fits, SUMS_BYTES))


def _ahead(plan: FoldPlan, box: list[int]) -> int:
    """How many elements on a task will soon read: in the same tap, or else in a later one."""
    wanted, tap = PREFETCH_BYTES // plan.dtype.itemsize, plan.rows.outputs * plan.cols.outputs
    run = ceil_div(tap * box[ROW], plan.rows.size)
    return wanted if run > 8 * wanted else ceil_div(wanted, run) * tap


def _bound(plan: FoldPlan, sum_dtype: DType, scatters: bool, threads: int) -> Launch:
    rows, cols = axis_params(plan.rows), axis_params(plan.cols)
    pitches_of = partial(_in_result, plan) if scatters else partial(_in_phases, plan, sum_dtype)
    grid = [plan.batch * plan.channels, rows.size, cols.size]
    size, step = sum_dtype.itemsize, cols.stride
    elements = grid[PLANE] * rows.kernel * rows.outputs * cols.kernel * cols.outputs
    box = _box(grid, elements, lambda box: pitches_of(box).size * size)
    scratch = sums_at = round_up((rows.kernel + cols.kernel) * ENTRY * INT64.itemsize, CACHE_LINE)
    pitches, bits = pitches_of(box), safe_bits(plan.safe_magnitude) if plan.may_wrap else 0
    if scatters:
        program = scatter(plan.dtype, sum_dtype, plan.may_wrap)
    else:
        shuffled, at_once = step if step <= SHUFFLED_STEP else None, phases_at_once(step, sum_dtype)
        program = fold((plan.dtype, sum_dtype, plan.out_dtype), shuffled, at_once, plan.may_wrap)
        # A merged row follows the sums, and takes the zeros that the last of them overruns with.
        scratch += (pitches.size + pitches.y * (step + 1)) * size
    params = FoldParams(rows, cols, pitches, plan.channels, _ahead(plan, box), sums_at, bits)
    work = Work.in_boxes(grid, box, (elements + math.prod(grid)) * size / 40)
    return program.bind(params, work, threads, scratch)


def _run(launch: Launch, out: Array, _: QParams, columns: Array) -> int:
    return launch.run(out, columns)


def prepare(plan: FoldPlan, threads: int) -> Kernel | None:
    rows, cols, out_dtype = plan.rows, plan.cols, plan.out_dtype
    if kind_of(out_dtype) not in "fiu" or out_dtype.itemsize > 8 or max(*rows, *cols) > MAX_INDEX:
        return None
    if rows.is_tiling and cols.is_tiling and plan.dtype == out_dtype:  # There is nothing to add.
        split = plan.batch, plan.channels, rows.kernel, cols.kernel, rows.outputs, cols.outputs
        tiles = PermutePlan(plan.out_shape, plan.out_type, split, (0, 1, 4, 2, 5, 3))
        return Kernel("cpu.fold.tiles", Permutation(tiles, threads).write)
    sum_dtype = compute_dtype_of(out_dtype) if is_float(out_dtype) else out_dtype
    sparse = rows.kernel * cols.kernel <= SCATTERED_SHARE * rows.stride * cols.stride
    scatters = sparse and sum_dtype == out_dtype
    if max(rows.kernel, cols.kernel) > MAX_TAPS or (cols.stride > MAX_STRIDE and not scatters):
        return None
    fast = partial(_run, _bound(plan, sum_dtype, scatters, threads))
    write = Retry(fast, lambda: partial(redo_with, exactly(plan))).run if plan.may_wrap else fast
    return Kernel("cpu.fold.scatter" if scatters else "cpu.fold", write)
