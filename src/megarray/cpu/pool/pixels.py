"""Pooling a window at a time, for pixels of many channels and windows that share few of them."""

import math

from megarray.cpu.common import sliding
from megarray.cpu.common.sliding import AxisParams, ImageParams
from megarray.cpu.jit import Lanes, Pointer, Value, preload
from megarray.cpu.pool.arithmetic import IMAGES, OUT, PoolTypes, Totals
from megarray.cpu.runtime import Call, Launch, Work, program
from megarray.cpu.runtime.work import TASK_NANOSECONDS
from megarray.cpu.targets import current_target
from megarray.plans.windows import PoolPlan
from megarray.sizes import even_part, floor_power

MAX_TAPS = 1024
MAX_FLOAT_TAPS = 64  # Floats are added one after another, so longer sums would drift.
MAX_VECTORS = 4  # So many registers of a pixel are pooled together.
WIDE_PIXEL_BYTES = 1024
WINDOWS_AHEAD = 2


def _clipped(xp: Lanes, axis: AxisParams[Value], window: Value) -> tuple[Value, Value]:
    """The first row or column of a window that is in the image, and how many are."""
    start = window * axis.stride - axis.before
    return xp.maximum(start, 0), xp.minimum(start + axis.kernel, axis.size) - xp.maximum(start, 0)


def _before(xp: Lanes, axis: AxisParams[Value], window: Value, end: Value) -> Value:
    """How many rows or columns of a window come before ``end``."""
    return xp.minimum(end + axis.before - window * axis.stride, axis.kernel)


def _pool_window(
    totals: Totals,
    p: ImageParams[Value],
    corner: Pointer,
    height: Value,
    width: Value,
    counted: Value,
    out: Pointer,
    lanes: int,
) -> None:
    xp, types, pixel = totals.xp, totals.types, p.pixel
    inside, start = xp.astype(height * width, types.compute_dtype), totals.lifted(totals.fill)
    if types.mode == "sum":
        start *= xp.astype(counted - inside, types.total)
    divisor = totals.divisor(inside if types.counts_pixels and not types.overhangs else counted)
    with xp.loop(0, pixel, lanes) as channel:
        at, total = xp.minimum(channel, pixel - lanes), xp.variable(xp.splat(start, lanes))
        with xp.loop(0, height) as i, xp.loop(0, width) as j:
            tap = corner + i * p.row_length + j * pixel + at
            sliding.prefetch(tap + WINDOWS_AHEAD * p.cols.stride * pixel, lanes)
            total.value = totals.merged([total.value, totals.lifted(tap.load(0, lanes))])
        out.store(at, totals.finished(total.value, divisor))


@program(ImageParams[int])
def pool_pixels(xp: Lanes, call: Call, p: ImageParams[Value], types: PoolTypes, lanes: int) -> None:
    """A pixel has at least ``lanes`` channels. Its last vector overlaps the one before."""
    p, totals = preload(p), Totals(xp, call, types)
    images, out = (call.array(k, types.encoding.dtype) for k in (IMAGES, OUT))
    with call.boxes(3) as (image, row, columns):
        top, height = _clipped(xp, p.rows, row.start)
        source = images + (image.start * p.rows.size + top) * p.row_length
        target = out + (image.start * p.rows.outputs + row.start) * p.cols.outputs * p.pixel
        with xp.loop(columns.start, columns.start + columns.count) as x:
            left, width = _clipped(xp, p.cols, x)
            corner = source + left * p.pixel
            counted = totals.area
            if types.overhangs:
                down = _before(xp, p.rows, row.start, totals.bottom)
                counted = xp.astype(down * _before(xp, p.cols, x, totals.right), counted.dtype)
            _pool_window(totals, p, corner, height, width, counted, target + x * p.pixel, lanes)


def by_pixels(plan: PoolPlan, pixel: int, types: PoolTypes, threads: int) -> Launch | None:
    """The launch, where this beats strips."""
    rows, cols, lanes = plan.rows, plan.cols, current_target().lanes(types.total)
    taps, is_wide = rows.kernel * cols.kernel, pixel * plan.out_dtype.itemsize >= WIDE_PIXEL_BYTES
    # Here a pixel is read once for each window that holds it. Strips read it about twice, but
    # jump about in memory the more, the wider it is.
    most_reads = 9 if is_wide else 2.25 if pixel >= 2 * lanes else 1 if pixel >= lanes else 0
    drifts = types.sums_own_floats and types.encoding.dtype.itemsize > 2 and taps > MAX_FLOAT_TAPS
    if drifts or taps > min(MAX_TAPS, most_reads * rows.stride * cols.stride):
        return None
    grid, nanoseconds = (plan.batch, rows.outputs, cols.outputs), 2 + 0.3 * taps * pixel / lanes
    box = (1, 1, even_part(cols.outputs, int(TASK_NANOSECONDS / nanoseconds)))
    work = Work.in_boxes(grid, box, math.prod(grid) * nanoseconds).grouped()
    params = sliding.image_params(plan.batch, rows, cols, pixel, plan.out_dtype, 1)
    return pool_pixels(types, min(floor_power(pixel), MAX_VECTORS * lanes)).bind(
        params, work, threads
    )
