"""Max and average pooling, on flat rows, so that no layout or channel count leaves lanes idle."""

from dataclasses import replace
from typing import Any

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from megarray.cpu import reduce, sliding
from megarray.cpu.buffers import odd_lines
from megarray.cpu.contiguous import contiguous
from megarray.cpu.pool.kernel import Method, pool
from megarray.cpu.results import allocator
from megarray.cpu.simd import current_target
from megarray.cpu.simd.launch import MAX_SCRATCH_BYTES
from megarray.cpu.sliding import Pattern
from megarray.plans.base import Kernel
from megarray.plans.encoding import Encoding
from megarray.plans.reduce import ReducePlan
from megarray.plans.windows import PoolPlan, Sweep
from megarray.quantized import qint8, quint8, zero_point
from megarray.sizes import ceil_div, even_part

MAX_UNROLLED = 7  # the taps of longer windows are a loop
MAX_OVERLAPPING = 15  # the same for windows that share most of their rows
MAX_SHUFFLED_STRIDE = 8
MAX_PHASES = 3  # at longer strides it is cheaper to combine every window and keep a few
MAX_ONE_PASS_LOADS = 7  # of one row of a strip. Each needs a mask.
MAX_FLOAT32_TAPS = 32  # along one axis; longer sums drift
TILE_BYTES = 16 << 10
TILE_ROWS = 4
HALO = 8  # a tile is at least so many times the size of what it shares with the next
ROW_BYTES = 64 << 10  # of a tile that needs no scratch


def _as_reduction(plan: PoolPlan) -> ReducePlan | None:
    """The same work, if the one window is the whole image."""
    rows, cols, dtype = plan.rows, plan.cols, plan.out_dtype
    if (rows.kernel, cols.kernel, rows.padding, cols.padding) != (rows.size, cols.size, 0, 0):
        return None
    sizes = {"N": plan.batch, "C": plan.channels, "H": rows.size, "W": cols.size}
    shape, axes = tuple(map(sizes.__getitem__, plan.format)), tuple(map(plan.format.index, "HW"))
    whole = ReducePlan(plan.out_shape, dtype, shape, dtype, None, axes, "max", dtype, False)
    if plan.mode == "max":
        return whole
    if dtype.kind == "f":
        return replace(whole, mode="mean", accumulator=FLOAT64)
    if dtype.itemsize > 1:
        return None
    rounding = Encoding.of(plan.out_type).rounding  # only a quantized mean is rounded
    levels = qint8(1, rounding=rounding) if dtype.kind == "i" else quint8(1, 0, rounding=rounding)
    return replace(whole, mode="mean", accumulator=INT64, qtype=levels, out_type=levels)


def _number_types(plan: PoolPlan) -> tuple[DType, DType] | None:
    """The types of a window's total and of its mean, or None if none would be exact."""
    dtype, area = plan.out_dtype, plan.rows.kernel * plan.cols.kernel
    if dtype.kind == "f":
        drifts = plan.mode != "max" and max(plan.rows.kernel, plan.cols.kernel) > MAX_FLOAT32_TAPS
        return (FLOAT64, FLOAT64) if dtype == FLOAT64 or drifts else (FLOAT32, FLOAT32)
    if plan.mode == "max":
        return dtype, FLOAT32
    # A quotient is nearer to a tie than a float can tell only if the sum outgrows its precision.
    bound = area << 8 * dtype.itemsize
    if bound < 2**23:
        return np.dtype(np.int16) if bound <= 2**15 else INT32, FLOAT32
    return (INT32 if bound <= 2**31 else FLOAT64, FLOAT64) if bound < 2**52 else None


def _unrolled(sweep: Sweep) -> int:
    overlaps = 2 * sweep.stride <= sweep.kernel
    return sweep.kernel if sweep.kernel <= (MAX_OVERLAPPING if overlaps else MAX_UNROLLED) else 0


def _method(plan: PoolPlan, pixel: int, total: DType, real: DType) -> Method:
    rows, cols, target = plan.rows, plan.cols, current_target()
    lanes, pattern = target.vector_bytes // total.itemsize, Pattern()
    if 1 < cols.stride <= MAX_SHUFFLED_STRIDE and 2 * pixel <= lanes:
        phases = min(_unrolled(cols) or 1, cols.stride if cols.stride <= MAX_PHASES else 1)
        picks = tuple(tuple(range(k * pixel, (k + 1) * pixel)) for k in range(phases))
        pattern = Pattern(cols.stride * pixel, picks)
    loads = ceil_div(cols.kernel, len(pattern.picks)) * pattern.sources(lanes)
    is_small = max(rows.kernel, cols.kernel) <= MAX_UNROLLED and loads <= MAX_ONE_PASS_LOADS
    fills_lanes = cols.stride <= MAX_SHUFFLED_STRIDE or 2 * pixel > lanes
    return Method(
        mode="max" if plan.mode == "max" else "sum",
        encoding=Encoding.of(plan.out_type)._replace(scaled=False),
        total=total,
        real=real,
        counts_pixels=plan.mode not in ("max", "average") and rows.padding + cols.padding > 0,
        rows=_unrolled(rows),
        new_rows=min(_unrolled(rows), rows.stride),
        cols=_unrolled(cols),
        new_cols=min(_unrolled(cols), cols.stride) if pattern == Pattern() else 1,
        pattern=pattern,
        one_pass=is_small and fills_lanes and target.masks(plan.out_dtype.itemsize),
    )


def _tiling(plan: PoolPlan, pixel: int, method: Method, threads: int) -> dict[str, Any]:
    """The arguments of ``bind`` that cut the work into tiles."""
    rows, cols, size = plan.rows, plan.cols, method.total.itemsize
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
    pitch = odd_lines(((chunk - 1) * cols.stride + cols.kernel) * pixel, method.total.itemsize)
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


def prepare(plan: PoolPlan, threads: int) -> Kernel | None:
    if reduction := _as_reduction(plan):
        return reduce.prepare(reduction, threads)
    pixel, types = plan.channels if plan.format == "NHWC" else 1, _number_types(plan)
    if not types or not sliding.is_countable(plan.rows, plan.cols, pixel):
        return None
    method, area = _method(plan, pixel, *types), plan.rows.kernel * plan.cols.kernel
    tiling = _tiling(plan, pixel, method, threads)
    if tiling["scratch"] > MAX_SCRATCH_BYTES:
        return None
    launch = pool(method).bind(
        **tiling,
        threads=threads,
        out_length=plan.cols.outputs * pixel,
        by_pixel=plan.cols.stride > 1 and method.pattern == Pattern(),
        area=area,
        shrink=0.5 ** area.bit_length(),
        fill=zero_point(plan.out_type) if plan.mode == "average" else 0,
    )
    new_result = allocator(plan.out_shape, plan.out_dtype)

    def run(images: Array) -> Array:
        out = new_result()
        launch(contiguous(images), out)
        return out

    return Kernel("cpu.pool", run)
