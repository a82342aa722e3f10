"""``im2col`` and ``sliding_window``.

Both are ``out[plane, a, b, c, d] = padded[plane, a*a_step + c*c_step, b*b_step + d*d_step]``: the
outer axes a and b count taps and the inner axes c and d count windows, or the other way round. Rows
are split into ``d_step`` phases, after which the last axis is a run to copy.
"""

import math
from dataclasses import replace

import numpy as np

from megarray.arrays import INT64, Array
from megarray.cpu.common.contiguous import planar
from megarray.cpu.common.phases import SHUFFLED_STEP, phases_at_once
from megarray.cpu.common.runs import is_uncached
from megarray.cpu.permute import Permutation
from megarray.cpu.runtime import Launch, Work
from megarray.cpu.runtime.work import MAX_INDEX
from megarray.cpu.windows.kernel import windows
from megarray.cpu.windows.tiling import LONG_RUN, D, WindowParams, WindowTiling, WindowVariant
from megarray.plans.base import Kernel
from megarray.plans.convert import PermutePlan
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis, WindowsPlan

SINGLE = WindowAxis.pointwise(1)


def _with_longest_runs(plan: WindowsPlan) -> WindowsPlan:
    """A plan for the same result in memory. Its images may be the given ones as a single row."""
    rows, cols = plan.rows, plan.cols
    if rows.outputs == cols.outputs == 1 or rows.kernel == cols.kernel == 1:
        plan = replace(plan, taps_first=rows.kernel == cols.kernel == 1)
    keeps_rows = cols.is_pointwise and rows.stride == 1
    if plan.taps_first and keeps_rows and cols.size < LONG_RUN:
        in_elements = WindowAxis(*(n * cols.size for n in rows))
        return replace(plan, rows=SINGLE, cols=in_elements._replace(kernel=rows.kernel, stride=1))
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
    tiling = WindowTiling(plan)
    grid, box, dtype, step = tiling.grid, tiling.box(), tiling.dtype, tiling.across.inner_step
    scratch, nbytes = tiling.scratch(box)
    if nbytes > tiling.max_scratch:  # So long a step leaves nothing to gain.
        return None
    shuffled = step if step <= SHUFFLED_STEP else None
    program = windows(WindowVariant(dtype, tiling.order, shuffled, phases_at_once(step, dtype)))
    params = WindowParams(tiling.down, tiling.across, scratch, is_uncached(plan))
    nanoseconds = math.prod(grid) * dtype.itemsize / 50 + math.prod(grid[:D]) / 2
    return program.bind(params, Work.in_boxes(grid, box, nanoseconds), threads, nbytes)


def _fill_value(qparams: QParams) -> Array:
    """The stored value of the padding."""
    return np.array([qparams.zero_point], INT64)


class Windows:
    def __init__(self, plan: WindowsPlan, launch: Launch) -> None:
        self._one_row = plan.rows is SINGLE and (plan.batch, plan.channels, 1, plan.cols.size)
        self._launch = launch

    def write(self, out: Array, qparams: QParams, images: Array) -> None:
        images = planar(images).reshape(self._one_row) if self._one_row else planar(images)
        self._launch.run(images, out, qparams.derived(_fill_value))


def prepare(plan: WindowsPlan, threads: int) -> Kernel | None:
    if plan.out_dtype.itemsize > 8 or max(*plan.rows, *plan.cols) > MAX_INDEX:
        return None
    if permutation := _as_permutation(plan):
        return Kernel("cpu.windows.tiles", Permutation(permutation, threads).write)
    plan = _with_longest_runs(plan)
    if (launch := _bound(plan, threads)) is None:
        return None
    return Kernel("cpu.windows", Windows(plan, launch).write)
