"""``im2col`` and ``sliding_window``."""

from functools import partial

from megarray.arrays import Array, DType
from megarray.cuda.arguments import (
    SECTOR_BYTES,
    as_bits,
    bits,
    divisor,
    narrow,
    struct,
    vector_length,
    wastes_sectors,
    window_axis,
)
from megarray.cuda.launch import BLOCK_THREADS, WARP_LANES, Launch, OnePass, where_it_fits
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis, WindowsPlan
from megarray.sizes import ceil_div, even_part

# With fewer threads than this, each row of taps gets its own.
BUSY_THREADS = 1 << 18
WORD_BYTES = 4  # A warp of narrower stores wastes much of its sectors, unless it is aligned.
FLAT_LENGTH = 8
MAX_FLAT = 2**31 - 2**12  # The numbers in a last block still fit an int.
TILE_BYTES, TILE_TAPS = 64, 32  # ``im2col_strided`` holds so much of each window at a time.
STAGED_BYTES, STAGED_TAPS = 1 << 14, 32  # A block that stages its result holds so much of it.


def _geometry(rows: WindowAxis, cols: WindowAxis) -> Array:
    narrow(rows.size * cols.size)
    return struct(rows=window_axis(rows), cols=window_axis(cols))


def _tap_rows(rows: WindowAxis, taps: int, width: int, windows: range, count: int) -> Array:
    return struct(
        windows=divisor(len(windows)),
        kernel_height=divisor(rows.kernel),
        kernel_width=divisor(taps),
        out_width=divisor(width),
        first=windows.start,
        count=count,
    )


def _strided_launch(
    dtype: DType, count: int, rows: WindowAxis, cols: WindowAxis, width: int, windows: range
) -> Launch:
    size, line = dtype.itemsize, len(windows)
    is_staged = cols.kernel <= STAGED_TAPS and wastes_sectors(line * size, WARP_LANES * size)
    if is_staged:
        taps, most = cols.kernel, min(BLOCK_THREADS, STAGED_BYTES // (cols.kernel * size))
        span = max(line, most // line * line)
        length = even_part(span, most)
    else:
        taps = even_part(cols.kernel, min(TILE_BYTES // size, TILE_TAPS))
        span = length = BLOCK_THREADS
    pieces, name = ceil_div(span, length), instance("im2col_strided", bits(dtype), is_staged)
    shapes = _geometry(rows, cols), _tap_rows(rows, taps, width, windows, count)
    cut = struct(pieces=divisor(pieces), span=span, length=length)
    return Launch("windows.cu", name, ceil_div(count, span) * pieces * BLOCK_THREADS, *shapes, cut)


def im2col_launch(
    dtype: DType, planes: int, rows: WindowAxis, cols: WindowAxis, width: int, windows: range
) -> Launch:
    """Writes (planes, KH, KW, windows), where windows are numbered along rows of ``width``."""
    # A thread's windows start within one cache sector, so that a warp's reads share cache lines.
    nearby = max(1, SECTOR_BYTES // (cols.stride * dtype.itemsize))
    length = vector_length(dtype, len(windows), most=min(4, 1 << nearby.bit_length() - 1))
    geometry, tap_rows = _geometry(rows, cols), planes * rows.kernel * len(windows)
    narrow(windows.stop)
    is_transposition = cols.kernel > 1 and cols.stride > (1 if cols.kernel <= cols.stride else 2)
    if is_transposition and abs(cols.dilation) == 1 and tap_rows < MAX_FLAT:
        return _strided_launch(dtype, tap_rows, rows, cols, width, windows)
    if length * dtype.itemsize < WORD_BYTES and (count := tap_rows * cols.kernel) < MAX_FLAT:
        shape = _tap_rows(rows, cols.kernel, width, windows, count)
        name = instance("im2col_flat", bits(dtype), FLAT_LENGTH)
        return Launch("windows.cu", name, ceil_div(count, FLAT_LENGTH), geometry, shape)
    vectors = len(windows) // length
    bands = rows.kernel if planes * vectors < BUSY_THREADS else 1
    threads, size = planes * bands * vectors, length * dtype.itemsize
    thread_bytes = rows.kernel // bands * cols.kernel * size
    most = min(BLOCK_THREADS, STAGED_BYTES // thread_bytes) // vectors * vectors
    is_staged = 2 * most > BLOCK_THREADS and wastes_sectors(vectors * size, WARP_LANES * size)
    block_threads = most if is_staged else BLOCK_THREADS
    shape = struct(
        vectors=divisor(vectors),
        bands=divisor(bands),
        out_width=divisor(width),
        first=windows.start,
        band_rows=rows.kernel // bands,
        threads=threads,
        block_threads=block_threads,
    )
    name, blocks = (
        instance("im2col", bits(dtype), length, is_staged),
        ceil_div(threads, block_threads),
    )
    return Launch("windows.cu", name, blocks * BLOCK_THREADS, geometry, shape)


def _sliding_launch(dtype: DType, planes: int, rows: WindowAxis, cols: WindowAxis) -> Launch:
    elements = narrow(rows.outputs * cols.outputs * rows.kernel * cols.kernel)
    length = vector_length(dtype, elements, most=8)
    threads = planes * elements // length
    shape = struct(
        vectors=divisor(elements // length),
        kernel_width=divisor(cols.kernel),
        kernel_height=divisor(rows.kernel),
        out_width=divisor(cols.outputs),
        threads=threads,
    )
    sizes = cols.size, cols.kernel, cols.stride, cols.before
    is_whole = length > 1 and cols.dilation == 1 and all(size % length == 0 for size in sizes)
    name = instance("sliding_window", bits(dtype), length, is_whole)
    return Launch("windows.cu", name, threads, _geometry(rows, cols), shape)


def _fill(dtype: DType, qparams: QParams) -> Array:
    return as_bits(qparams.zero_point, dtype)


@where_it_fits
def prepare(plan: WindowsPlan) -> Kernel:
    rows, cols = plan.rows, plan.cols
    images = (plan.out_dtype, plan.batch * plan.channels, rows, cols)
    if plan.taps_first:
        launch = im2col_launch(*images, cols.outputs, range(rows.outputs * cols.outputs))
    else:
        launch = _sliding_launch(*images)
    return Kernel("cuda.windows", OnePass(launch, numbers=partial(_fill, plan.out_dtype)).write)
