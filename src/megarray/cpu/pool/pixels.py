"""Pooling a window at a time, for pixels of many channels and windows that share few of them."""

import math
from typing import Any

from megarray.cpu.common import sliding
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.pool.arithmetic import Arithmetic, Types
from megarray.cpu.runtime import Call, Program, traced
from megarray.cpu.targets import current_target
from megarray.plans.windows import PoolPlan
from megarray.sizes import even_part, floor_power

MAX_TAPS = 1024
MAX_FLOAT_TAPS = 64  # they are added one after another, so longer sums would drift
MAX_VECTORS = 4  # of one pixel, that are pooled together
WIDE_PIXEL_BYTES = 1024
WINDOWS_AHEAD = 2


def _clipped(xp: Lanes, call: Call, axis: str, window: Value) -> tuple[Value, Value]:
    """The first row or column of a window that is in the image, and how many are."""
    size, kernel, stride, padding = (
        call.integer(f"{axis}_{name}") for name in ("size", "kernel", "stride", "padding")
    )
    start = window * stride - padding
    return xp.maximum(start, 0), xp.minimum(start + kernel, size) - xp.maximum(start, 0)


def _pool_window(
    how: Arithmetic,
    call: Call,
    corner: Pointer,
    height: Value,
    width: Value,
    out: Pointer,
    lanes: int,
) -> None:
    xp, types = how.xp, how.types
    pixel, row_length, stride = call.integers("pixel row_length col_stride")
    inside, start = xp.astype(height * width, types.real), how.lifted(how.fill)
    if types.mode == "sum":
        start *= xp.astype(how.area - inside, types.total)
    divisor = how.divisor(inside if types.counts_pixels else how.area)
    with xp.loop(0, pixel, lanes) as channel:
        at, total = xp.minimum(channel, pixel - lanes), xp.variable(xp.splat(start, lanes))
        with xp.loop(0, height) as i, xp.loop(0, width) as j:
            tap = corner + i * row_length + j * pixel + at
            sliding.prefetch(tap + WINDOWS_AHEAD * stride * pixel, lanes)
            total.value = how.merged([total.value, how.lifted(tap.load(0, lanes))])
        out.store(at, how.finished(total.value, divisor))


@traced
def pool_pixels(xp: Lanes, call: Call, types: Types, lanes: int) -> None:
    """A pixel has at least ``lanes`` channels. Its last vector overlaps the one before."""
    how = Arithmetic(xp, call, types)
    images, out = (call.array(k, types.encoding.dtype) for k in range(2))
    pixel, row_length, image_height = call.integers("pixel row_length row_size")
    out_height, out_width = call.integers("out_height out_width")
    with sliding.tiles(xp, call, 3) as (image, row, columns):
        top, height = _clipped(xp, call, "row", row.start)
        source = images + (image.start * image_height + top) * row_length
        target = out + (image.start * out_height + row.start) * out_width * pixel
        with xp.loop(columns.start, columns.start + columns.count) as x:
            left, width = _clipped(xp, call, "col", x)
            _pool_window(how, call, source + left * pixel, height, width, target + x * pixel, lanes)


def by_pixels(plan: PoolPlan, pixel: int, types: Types) -> tuple[Program, dict[str, Any]] | None:
    """The kernel and its own arguments of ``bind``, where it beats strips."""
    rows, cols, lanes = plan.rows, plan.cols, current_target().vector_bytes // types.total.itemsize
    taps, is_wide = rows.kernel * cols.kernel, pixel * plan.out_dtype.itemsize >= WIDE_PIXEL_BYTES
    # Here a pixel is read once for each window that holds it. Strips read it about twice, but
    # jump about in memory the more, the wider it is.
    most_reads = 9 if is_wide else 2.25 if pixel >= 2 * lanes else 1 if pixel >= lanes else 0
    drifts = types.sums_own_floats and taps > MAX_FLOAT_TAPS
    if drifts or taps > min(MAX_TAPS, most_reads * rows.stride * cols.stride):
        return None
    extents, nanoseconds = (plan.batch, rows.outputs, cols.outputs), 2 + 0.3 * taps * pixel / lanes
    width = even_part(cols.outputs, int(sliding.TASK_NANOSECONDS / nanoseconds))
    return pool_pixels(types, min(floor_power(pixel), MAX_VECTORS * lanes)), {
        **sliding.image_numbers(plan.batch, rows, cols, pixel, plan.out_dtype, 1),
        **sliding.tile_numbers(extents, (1, 1, width), math.prod(extents) * nanoseconds),
    }
