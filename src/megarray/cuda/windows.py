"""``im2col`` and ``sliding_window``."""

from megarray.arrays import Array, DType
from megarray.cuda.arguments import as_bits, bits, divisor, narrow, struct, sweep, vector_length
from megarray.cuda.launch import Launch, one_pass, where_it_fits
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.windows import Sweep, WindowsPlan
from megarray.quantized import zero_point

# With fewer threads than this, each row of taps gets its own.
BUSY_THREADS = 1 << 18
# A thread's windows start within one cache sector, so that a warp's reads share cache lines.
SECTOR_BYTES = 32


def _geometry(rows: Sweep, cols: Sweep) -> Array:
    narrow(rows.size * cols.size)
    return struct(rows=sweep(rows), cols=sweep(cols))


def im2col_launch(
    dtype: DType, planes: int, rows: Sweep, cols: Sweep, width: int, windows: range, fill: int = 0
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
    return Launch("windows.cu", name, threads, _geometry(rows, cols), shape, as_bits(fill, dtype))


def _sliding_launch(dtype: DType, planes: int, rows: Sweep, cols: Sweep, fill: int) -> Launch:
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
    return Launch("windows.cu", name, threads, _geometry(rows, cols), shape, as_bits(fill, dtype))


@where_it_fits
def prepare(plan: WindowsPlan) -> Kernel:
    rows, cols, fill = plan.rows, plan.cols, zero_point(plan.out_type)
    images = (plan.out_dtype, plan.batch * plan.channels, rows, cols)
    if plan.taps_first:
        launch = im2col_launch(*images, cols.outputs, range(rows.outputs * cols.outputs), fill)
    else:
        launch = _sliding_launch(*images, fill)
    return Kernel("cuda.windows", one_pass(plan, launch))
