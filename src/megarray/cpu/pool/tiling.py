"""The choice of loops and tiles for pooling in strips."""

from typing import Any

from megarray.cpu.common import sliding
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.common.sliding import Pattern
from megarray.cpu.pool.arithmetic import Types
from megarray.cpu.pool.strips import Method, pool_strips
from megarray.cpu.runtime import Program
from megarray.cpu.targets import current_target
from megarray.plans.windows import PoolPlan, Sweep
from megarray.sizes import ceil_div, even_part

MAX_UNROLLED = 7  # the taps of longer windows are a loop
MAX_OVERLAPPING = 15  # the same for windows that share most of their rows
MAX_SHUFFLED_STRIDE = 8
MAX_PHASES = 3  # at longer strides it is cheaper to combine every window and keep a few
MAX_ONE_PASS_LOADS = 7  # of one row of a strip. Each needs a mask.
TILE_BYTES = 16 << 10
TILE_ROWS = 4
HALO = 8  # a tile is at least so many times the size of what it shares with the next
ROW_BYTES = 64 << 10  # of a tile that needs no scratch


def _unrolled(sweep: Sweep) -> int:
    overlaps = 2 * sweep.stride <= sweep.kernel
    return sweep.kernel if sweep.kernel <= (MAX_OVERLAPPING if overlaps else MAX_UNROLLED) else 0


def _method(plan: PoolPlan, pixel: int, types: Types) -> Method:
    rows, cols, target = plan.rows, plan.cols, current_target()
    lanes, pattern = target.vector_bytes // types.total.itemsize, Pattern()
    if 1 < cols.stride <= MAX_SHUFFLED_STRIDE and 2 * pixel <= lanes:
        phases = min(_unrolled(cols) or 1, cols.stride if cols.stride <= MAX_PHASES else 1)
        picks = tuple(tuple(range(k * pixel, (k + 1) * pixel)) for k in range(phases))
        pattern = Pattern(cols.stride * pixel, picks)
    loads = ceil_div(cols.kernel, len(pattern.picks)) * pattern.sources(lanes)
    is_small = max(rows.kernel, cols.kernel) <= MAX_UNROLLED and loads <= MAX_ONE_PASS_LOADS
    fills_lanes = cols.stride <= MAX_SHUFFLED_STRIDE or 2 * pixel > lanes
    return Method(
        types=types,
        rows=_unrolled(rows),
        new_rows=min(_unrolled(rows), rows.stride),
        cols=_unrolled(cols),
        new_cols=min(_unrolled(cols), cols.stride) if pattern == Pattern() else 1,
        pattern=pattern,
        one_pass=is_small and fills_lanes and target.masks(plan.out_dtype.itemsize),
    )


def _tiling(plan: PoolPlan, pixel: int, method: Method, threads: int) -> dict[str, Any]:
    """The arguments of ``bind`` that cut the work into tiles."""
    rows, cols, size = plan.rows, plan.cols, method.types.total.itemsize
    lanes, planes = current_target().vector_bytes // size, plan.batch * plan.channels // pixel
    loads = planes * rows.outputs * (cols.size * rows.kernel + cols.outputs * cols.kernel) * pixel
    nanoseconds = 0.2 * loads / lanes + planes * rows.outputs

    shared_rows = rows.kernel - rows.stride
    least_rows = max(TILE_ROWS, HALO * shared_rows // rows.stride) if method.rows else 1
    row_bytes = ROW_BYTES if method.one_pass else TILE_BYTES // least_rows
    widest = max(row_bytes // (pixel * size), HALO * (cols.kernel - cols.stride)) // cols.stride
    bands = planes * ceil_div(rows.outputs, least_rows)
    widest = min(widest, sliding.shared_width(cols.outputs, bands, nanoseconds, threads))
    chunk = sliding.tile_width(cols.outputs, widest, pixel, lanes)
    pitch = odd_lines(
        ((chunk - 1) * cols.stride + cols.kernel) * pixel, method.types.total.itemsize
    )
    band = even_part(rows.outputs, max(least_rows, TILE_BYTES // (pitch * size)))
    plane_bytes = rows.size * cols.size * pixel * size
    stack = even_part(planes, TILE_BYTES // plane_bytes) if method.one_pass else 1

    staged = 0 if method.one_pass else (band + 1) * pitch + (MAX_SHUFFLED_STRIDE + 1) * lanes
    extents, tile_rows = (planes, rows.outputs, cols.outputs), min(band * rows.stride, rows.size)
    return {
        **sliding.image_numbers(planes, rows, cols, pixel, plan.out_dtype, stack * tile_rows),
        **sliding.tile_numbers(extents, (stack, band, chunk), nanoseconds),
        "scratch": staged * size,
        "pitch": pitch,
    }


def by_strips(
    plan: PoolPlan, pixel: int, types: Types, threads: int
) -> tuple[Program, dict[str, Any]]:
    """The kernel for pixels of so many elements, and its own arguments of ``bind``."""
    method = _method(plan, pixel, types)
    return pool_strips(method), {
        **_tiling(plan, pixel, method, threads),
        "out_length": plan.cols.outputs * pixel,
        "by_pixel": plan.cols.stride > 1 and method.pattern == Pattern(),
    }
