"""Max and average pooling: as a reduction, in strips of flat rows, or window by window."""

import math
from functools import partial

import numpy as np

from megarray.arrays import FLOAT64, INT32, INT64, Array, DType, Shape, is_float
from megarray.cuda import reduce
from megarray.cuda.arguments import (
    SECTOR_BYTES,
    Policy,
    TooLarge,
    as_bits,
    divisor,
    narrow,
    rounding,
    struct,
    vector_length,
    window_axis,
)
from megarray.cuda.launch import BLOCK_THREADS, Launch, OnePass, where_it_fits
from megarray.cuda.memory import dense, empty
from megarray.cuda.reduce.passes import BUSY_BLOCKS
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel, Write
from megarray.plans.encoding import Encoding, compute_dtype_of
from megarray.plans.qparams import QParams
from megarray.plans.reduce import ReducePlan
from megarray.plans.windows import PoolPlan
from megarray.sizes import ceil_div, even_part, round_up

STRIP_BYTES = 1 << 15
MAX_FLOAT32_TAPS = 2048  # Longer sums along one axis drift, even in runs.
LARGE_AREA = 4096  # Windows that tile the image are left to ``reduce`` from this size on.
SMALL_AREA = 25  # Wide pixels are read again for each window up to this size.
MIN_SHARES, MIN_SHARE = 16, 16  # A window is shared by so many threads, for so many pixels each.
UNSCALED = QParams()


def _inner(plan: PoolPlan) -> int:
    return plan.channels if plan.format == "NHWC" else 1


def _identity(plan: PoolPlan) -> Array:
    """What each window's total starts from, in the type of that total."""
    dtype, area = plan.out_dtype, narrow(plan.rows.kernel * plan.cols.kernel, 2**30)
    if plan.mode == "max" and is_float(dtype):
        return np.array(-np.inf, compute_dtype_of(dtype))
    if plan.mode == "max":
        return np.array(np.iinfo(dtype).min, dtype)
    if is_float(dtype):
        drifts = max(plan.rows.kernel, plan.cols.kernel) > MAX_FLOAT32_TAPS
        return np.zeros((), FLOAT64 if drifts else compute_dtype_of(dtype))
    return np.zeros((), INT32 if area * 256**dtype.itemsize < 2**31 else INT64)


def _pooler(plan: PoolPlan) -> Policy:
    identity, modes = (
        _identity(plan),
        (f"Pooling::{plan.mode}", rounding(Encoding.of(plan.out_type))),
    )
    bottom, right = plan.counted_ends
    axes = {"rows": window_axis(plan.rows), "cols": window_axis(plan.cols)}
    return Policy(
        instance("Pooler", plan.out_dtype, identity.dtype, *modes),
        struct(**axes, bottom=bottom, right=right, identity=identity),
    )


def _zero_point(qparams: QParams) -> Array:
    return as_bits(qparams.zero_point, INT32)


def _pixels(plan: PoolPlan, length: int, threads: int) -> Array:
    return struct(
        vectors=divisor(_inner(plan) // length),
        out_width=divisor(plan.cols.outputs),
        out_height=divisor(plan.rows.outputs),
        threads=threads,
    )


def _by_pixels(plan: PoolPlan, totals: DType | None = None) -> Write:
    """A thread for each window. It reads the images, or else ready ``totals`` of this type."""
    dtype, inner, pooler = totals or plan.out_dtype, _inner(plan), _pooler(plan)
    outputs, is_large = math.prod(plan.out_shape), plan.rows.kernel * plan.cols.kernel > SMALL_AREA
    is_idle = is_large and outputs < BUSY_BLOCKS * BLOCK_THREADS
    length = vector_length(dtype, inner, most=1 if is_idle else 8)
    shape = _pixels(plan, length, outputs // length)
    name = instance("pool", dtype, length, totals is not None, pooler.name)
    launch = Launch("pool.cu", name, outputs // length, pooler.value, shape)
    return OnePass(launch, numbers=_zero_point).write


def _by_strips(plan: PoolPlan) -> Write | None:
    """For narrow pixels, whose windows would not coalesce, and for large windows."""
    rows, cols, inner, dtype = plan.rows, plan.cols, _inner(plan), plan.out_dtype
    is_narrow = inner * dtype.itemsize < SECTOR_BYTES
    if cols.stride > 2 * cols.kernel or not (is_narrow or rows.kernel * cols.kernel > SMALL_AREA):
        return None
    all_lines = narrow(plan.batch * plan.channels // inner * rows.outputs)
    share = all_lines * cols.size * inner // BUSY_BLOCKS  # This keeps every multiprocessor busy.
    length = vector_length(dtype, cols.size * inner, most=8 if share >= 2 * BLOCK_THREADS else 1)

    def vectors(width: int) -> int:
        """At most so many lie under ``width`` windows, wherever they start."""
        span = ((width - 1) * cols.stride + cols.kernel) * inner
        return min(ceil_div(span + length - 1, length), cols.size * inner // length)

    room = STRIP_BYTES // _identity(plan).itemsize
    if vectors(1) * length > room:
        return None
    wanted = min(max(share, BLOCK_THREADS), room)
    lines = max(1, wanted // (vectors(cols.outputs) * length))
    width = cols.outputs
    if vectors(width) * length > wanted:
        width = even_part(width, ((wanted - 2 * length) // inner - cols.kernel) // cols.stride + 1)
    parts, pooler = ceil_div(cols.outputs, width), _pooler(plan)
    blocks = ceil_div(all_lines, lines) * parts
    if blocks < BUSY_BLOCKS // 8 and rows.kernel * cols.kernel >= LARGE_AREA:
        return None
    narrow(lines * width * inner + BLOCK_THREADS)
    shape = struct(
        parts=divisor(parts),
        out_height=divisor(rows.outputs),
        inner=divisor(inner),
        vectors=divisor(vectors(width)),
        outputs=divisor(width * inner),
        width=width,
        lines=lines,
        out_width=cols.outputs,
        all_lines=all_lines,
    )
    name = instance("pool_strips", dtype, length, pooler.name)
    launch = Launch("pool.cu", name, blocks * BLOCK_THREADS, pooler.value, shape)
    return OnePass(launch, numbers=_zero_point).write


def _reduced(write: Write, out: Array, _: QParams, images: Array) -> None:
    write(out, UNSCALED, images)


def _summed(
    write: Write, dtype: DType, finish: Write, out: Array, qparams: QParams, x: Array
) -> None:
    write(totals := empty(out.size, dtype), UNSCALED, x)
    finish(out, qparams, totals)


def _from_terms(plan: PoolPlan, shape: Shape, dtype: DType, is_whole: bool) -> Write:
    """Reduces axes 1 and 3 of an array, which holds pixels if ``is_whole``, or else totals."""
    mode, result, total = "sum", dtype, FLOAT64
    if plan.mode == "max":
        mode, total = "max", dtype
    elif not is_float(dtype):
        result = total = INT64
    elif is_whole:
        mode = "mean"
    whole = ReducePlan(
        plan.out_shape, result, shape, dtype, None, (1, 3), mode, total, same_type=result == dtype
    )
    if not (kernel := reduce.prepare(whole, 1)):
        raise TooLarge
    if is_whole and mode != "sum":
        return partial(_reduced, kernel.write)
    return partial(_summed, kernel.write, result, _by_pixels(plan, result))


def _by_reduction(plan: PoolPlan) -> Write | None:
    """For the whole image, or large windows that tile it, which many blocks must share."""
    rows, cols, inner = plan.rows, plan.cols, _inner(plan)
    is_large = rows.outputs == cols.outputs == 1 or rows.kernel * cols.kernel >= LARGE_AREA
    if not (rows.is_tiling and cols.is_tiling and is_large):
        return None
    lines = plan.batch * plan.channels // inner * rows.outputs
    shape = lines, rows.kernel, cols.outputs, cols.kernel, inner
    return _from_terms(plan, shape, plan.out_dtype, is_whole=True)


def _shared(
    launch: Launch, size: int, dtype: DType, write: Write, out: Array, qparams: QParams, x: Array
) -> None:
    launch(dense(x), shares := empty(size, dtype))
    write(out, qparams, shares)


def _by_shares(plan: PoolPlan) -> Write | None:
    """For a few large windows of any kind. Many threads share each, and ``reduce`` follows."""
    rows, cols, inner, outputs = plan.rows, plan.cols, _inner(plan), math.prod(plan.out_shape)
    area = min(rows.kernel, rows.size) * min(cols.kernel, cols.size)
    shares = min(BUSY_BLOCKS * BLOCK_THREADS // outputs, area // MIN_SHARE)
    if shares < MIN_SHARES:
        return None
    shares = round_up(max(shares, area // MAX_FLOAT32_TAPS), MIN_SHARES)
    pooler, total, threads = _pooler(plan), _identity(plan).dtype, narrow(outputs * shares)
    name = instance("pool_shares", plan.out_dtype, pooler.name)
    launch = Launch(
        "pool.cu", name, threads, pooler.value, _pixels(plan, 1, threads), divisor(shares)
    )
    write = _from_terms(plan, (outputs // inner, shares, 1, 1, inner), total, is_whole=False)
    return partial(_shared, launch, threads, total, write)


@where_it_fits
def prepare(plan: PoolPlan) -> Kernel:
    narrow(plan.rows.size * plan.cols.size * _inner(plan))
    write = _by_reduction(plan) or _by_strips(plan) or _by_shares(plan) or _by_pixels(plan)
    return Kernel("cuda.pool", write)
