"""The choice of loops and tiles for pooling in strips."""

from megarray.cpu.common import sliding
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.common.sliding import Pattern
from megarray.cpu.pool.arithmetic import PoolTypes
from megarray.cpu.pool.strips import StripParams, StripVariant, pool_strips
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Launch, Work
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.windows import PoolPlan, WindowAxis
from megarray.sizes import ceil_div, even_part

MAX_UNROLLED = 7  # The taps of longer windows are a loop.
MAX_OVERLAPPING = 15  # Windows that share most of their rows are unrolled up to here.
MAX_SHUFFLED_STRIDE = 8
MAX_PHASES = 3  # At longer strides it is cheaper to combine every window and keep a few.
MAX_ONE_PASS_LOADS = 7  # Each load of a strip's row needs a mask.
TILE_ROWS = 4
HALO = 8  # A tile is at least so many times the size of what it shares with the next.


def _unrolled(window: WindowAxis) -> int:
    overlaps = 2 * window.stride <= window.kernel
    return window.kernel if window.kernel <= (MAX_OVERLAPPING if overlaps else MAX_UNROLLED) else 0


def _variant(plan: PoolPlan, pixel: int, types: PoolTypes) -> StripVariant:
    rows, cols, target = plan.rows, plan.cols, current_target()
    lanes, pattern = target.lanes(types.total), Pattern()
    if 1 < cols.stride <= MAX_SHUFFLED_STRIDE and 2 * pixel <= lanes:
        phases = min(_unrolled(cols) or 1, cols.stride if cols.stride <= MAX_PHASES else 1)
        picks = tuple(tuple(range(k * pixel, (k + 1) * pixel)) for k in range(phases))
        pattern = Pattern(cols.stride * pixel, picks)
    loads = ceil_div(cols.kernel, len(pattern.picks)) * pattern.sources(lanes)
    is_small = max(rows.kernel, cols.kernel) <= MAX_UNROLLED and loads <= MAX_ONE_PASS_LOADS
    fills_lanes = cols.stride <= MAX_SHUFFLED_STRIDE or 2 * pixel > lanes
    masks = rows.is_padded or cols.is_padded
    return StripVariant(
        types=types,
        rows=_unrolled(rows),
        new_rows=min(_unrolled(rows), rows.stride),
        cols=_unrolled(cols),
        new_cols=min(_unrolled(cols), cols.stride) if pattern == Pattern() else 1,
        pattern=pattern,
        one_pass=is_small and fills_lanes and (target.masks(plan.out_dtype.itemsize) or not masks),
        masks=masks,
    )


def by_strips(plan: PoolPlan, pixel: int, types: PoolTypes, threads: int) -> Launch | None:
    """The launch for pixels of so many elements, unless its scratch is too large."""
    variant, caches = _variant(plan, pixel, types), current_tuning().caches
    tile_bytes = caches.l1 // 3
    rows, cols, size = plan.rows, plan.cols, variant.types.total.itemsize
    lanes, planes = current_target().vector_bytes // size, plan.batch * plan.channels // pixel
    loads = planes * rows.outputs * (cols.size * rows.kernel + cols.outputs * cols.kernel) * pixel
    nanoseconds = 0.2 * loads / lanes + planes * rows.outputs

    shared_rows = rows.kernel - rows.stride
    least_rows = max(TILE_ROWS, HALO * shared_rows // rows.stride) if variant.rows else 1
    row_bytes = caches.l2 // 16 if variant.one_pass else tile_bytes // least_rows
    widest = max(row_bytes // (pixel * size), HALO * (cols.kernel - cols.stride)) // cols.stride
    bands = planes * ceil_div(rows.outputs, least_rows)
    widest = min(widest, sliding.shared_width(cols.outputs, bands, nanoseconds, threads))
    chunk = sliding.tile_width(cols.outputs, widest, pixel, lanes)
    pitch = odd_lines(((chunk - 1) * cols.stride + cols.kernel) * pixel, size)
    band = even_part(rows.outputs, max(least_rows, tile_bytes // (pitch * size)))
    plane_bytes = rows.size * cols.size * pixel * size
    stack = even_part(planes, tile_bytes // plane_bytes) if variant.one_pass else 1

    staged = 0 if variant.one_pass else (band + 1) * pitch + (MAX_SHUFFLED_STRIDE + 1) * lanes
    if staged * size > MAX_SCRATCH_BYTES:
        return None
    tile_rows = stack * min(band * rows.stride, rows.size)
    params = StripParams(
        image=sliding.image_params(planes, rows, cols, pixel, plan.out_dtype, tile_rows),
        out_length=cols.outputs * pixel,
        pitch=pitch,
        by_pixel=cols.stride > 1 and variant.pattern == Pattern(),
    )
    work = Work.in_boxes((planes, rows.outputs, cols.outputs), (stack, band, chunk), nanoseconds)
    return pool_strips(variant).bind(params, work.grouped(), threads, staged * size)
