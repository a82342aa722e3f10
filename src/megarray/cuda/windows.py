"""``im2col`` and ``sliding_window``."""

from functools import partial

from megarray.arrays import Array, DType
from megarray.cuda.arguments import (
    as_bits,
    bits,
    divisor,
    narrow,
    struct,
    vector_length,
    window_axis,
)
from megarray.cuda.launch import Launch, OnePass, where_it_fits
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis, WindowsPlan

# With fewer threads than this, each row of taps gets its own.
BUSY_THREADS = 1 << 18
# A thread's windows start within one cache sector, so that a warp's reads share cache lines.
SECTOR_BYTES = 32


def _geometry(rows: WindowAxis, cols: WindowAxis) -> Array:
    narrow(rows.size * cols.size)
    return struct(rows=window_axis(rows), cols=window_axis(cols))


def im2col_launch(
    dtype: DType, planes: int, rows: WindowAxis, cols: WindowAxis, width: int, windows: range
) -> Launch:
    """Writes (planes, KH, KW, windows), where windows are numbered along rows of ``width``."""
    nearby = max(1, SECTOR_BYTES // (cols.stride * dtype.itemsize))
    length = vector_length(dtype, len(windows), most=min(4, 1 << nearby.bit_length() - 1))
    vectors = len(windows) // length
    bands = rows.kernel if planes * vectors < BUSY_THREADS else 1
    threads = planes * bands * vectors
    narrow(windows.stop)
    shape = struct(
        vectors=divisor(vectors),
        bands=divisor(bands),
        out_width=divisor(width),
        first=windows.start,
        band_rows=rows.kernel // bands,
        threads=threads,
    )
    name = instance("im2col", bits(dtype), length)
    return Launch("windows.cu", name, threads, _geometry(rows, cols), shape)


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
    name = instance("sliding_window", bits(dtype), length)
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
