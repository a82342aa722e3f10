"""``im2col`` and ``sliding_window``.

Both are ``out[plane, a, b, c, d] = padded[plane, a*a_step + c*c_step, b*b_step + d*d_step]``: the
outer axes a and b count taps and the inner axes c and d count windows, or the other way round. Rows
are split into ``d_step`` phases, after which the last axis is a run to copy.
"""

import math
from dataclasses import replace

import numpy as np

from megarray.arrays import Array
from megarray.cpu.common.phases import SHUFFLED_STEP, phases_at_once
from megarray.cpu.common.planar import planar
from megarray.cpu.permute import mover
from megarray.cpu.runtime import Launch
from megarray.cpu.runtime.boxes import MAX_INDEX, box_parameters
from megarray.cpu.runtime.results import allocator, is_uncached
from megarray.cpu.windows.kernel import windows
from megarray.cpu.windows.layout import LONG_RUN, SCRATCH_BYTES, Axis, D, Layout
from megarray.plans.base import Kernel
from megarray.plans.convert import PermutePlan
from megarray.plans.windows import Sweep, WindowsPlan
from megarray.quantized import zero_point
from megarray.sizes import ceil_div

SINGLE = Sweep(size=1, kernel=1, stride=1, padding=0, dilation=1)


def _with_longest_runs(plan: WindowsPlan) -> WindowsPlan:
    """A plan for the same result in memory. Its images may be the given ones as a single row."""
    rows, cols = plan.rows, plan.cols
    if rows.outputs == cols.outputs == 1 or rows.kernel == cols.kernel == 1:
        plan = replace(plan, taps_first=rows.kernel == cols.kernel == 1)
    keeps_rows = (cols.kernel, cols.stride, cols.padding, rows.stride) == (1, 1, 0, 1)
    if plan.taps_first and keeps_rows and cols.size < LONG_RUN:
        size, padding, dilation = (n * cols.size for n in (rows.size, rows.padding, rows.dilation))
        return replace(plan, rows=SINGLE, cols=Sweep(size, rows.kernel, 1, padding, dilation))
    return plan


def _as_permutation(plan: WindowsPlan) -> PermutePlan | None:
    """Windows that tile the images only reorder them. Wide tiles of bytes are quicker to split."""
    rows, cols = plan.rows, plan.cols
    wide_bytes = plan.taps_first and plan.out_dtype.itemsize == 1 and 8 < cols.kernel < cols.size
    if not (rows.is_tiling and cols.is_tiling) or wide_bytes:
        return None
    split = plan.batch, plan.channels, rows.outputs, rows.kernel, cols.outputs, cols.kernel
    axes = (0, 1, 3, 5, 2, 4) if plan.taps_first else (0, 1, 2, 4, 3, 5)
    return PermutePlan(plan.out_shape, plan.out_type, split, axes)


def _bound(plan: WindowsPlan, threads: int) -> Launch | None:
    dtype = np.dtype(f"u{plan.out_dtype.itemsize}")
    down, across = Axis.of(plan.rows, plan.taps_first), Axis.of(plan.cols, plan.taps_first)
    layout = Layout(plan.batch * plan.channels, down, across, dtype, plan.taps_first)
    grid, step = layout.grid, across.inner_step
    box = layout.box(ceil_div(plan.rows.span, plan.rows.stride), not is_uncached(plan))
    scratch = layout.scratch(box)
    if scratch.scratch > SCRATCH_BYTES:  # so long a step leaves nothing to gain
        return None
    shuffled = step if step <= SHUFFLED_STEP else None
    return windows(dtype, shuffled, phases_at_once(step, dtype), layout.method).bind(
        nanoseconds=math.prod(grid) * dtype.itemsize / 50 + math.prod(grid[:D]) / 2,
        threads=threads,
        **box_parameters(grid, box),
        **scratch._asdict(),
        **{f"pitch{axis}": math.prod(grid[axis + 1 :]) for axis in range(D)},
        a_step=down.outer_step,
        b_step=across.outer_step,
        c_step=down.inner_step,
        d_step=step,
        top=plan.rows.padding,
        left=plan.cols.padding,
        fill=zero_point(plan.out_type),
        uncached=is_uncached(plan),
    )


def prepare(plan: WindowsPlan, threads: int) -> Kernel | None:
    if plan.out_dtype.itemsize > 8 or max(*plan.rows, *plan.cols) > MAX_INDEX:
        return None
    if permutation := _as_permutation(plan):
        return Kernel("cpu.windows.tiles", mover(permutation, threads))
    plan = _with_longest_runs(plan)
    if (launch := _bound(plan, threads)) is None:
        return None
    shape = plan.batch, plan.channels, plan.rows.size, plan.cols.size
    new_result = allocator(plan.out_shape, plan.out_dtype)

    def run(images: Array) -> Array:
        out = new_result()
        launch(planar(images).reshape(shape), out)
        return out

    return Kernel("cpu.windows", run)
