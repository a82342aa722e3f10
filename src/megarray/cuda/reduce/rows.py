"""Reductions over short rows that do not fill whole vectors, such as 7 x 7 maps or RGB pixels."""

from megarray.arrays import DType
from megarray.cuda.arguments import VECTOR_BYTES, divisor, narrow, struct
from megarray.cuda.launch import WARP_LANES
from megarray.cuda.reduce.passes import BUSY_BLOCKS, Extents, Pass
from megarray.sizes import ceil_div, round_up

ROWS_BYTES = 1 << 15
MAX_ROW_BYTES = 256


def rows_pass(extents: Extents, dtype: DType) -> Pass | None:
    """The one launch of ``reduce_rows``, if the array is such rows."""
    a, b, c, d = extents.sizes
    others, rows, terms, inner = (a * b, c, d, 1) if extents.along else (extents.slabs * a, b, c, d)
    row_bytes, run = terms * inner * dtype.itemsize, d * dtype.itemsize
    if others > 1 or rows < WARP_LANES or row_bytes > MAX_ROW_BYTES or run % VECTOR_BYTES == 0:
        return None
    # A multiple of a warp's rows starts on a vector, and its results on a sector.
    most = ROWS_BYTES // row_bytes // WARP_LANES * WARP_LANES
    block_rows = min(most, round_up(max(ceil_div(rows, BUSY_BLOCKS), 4 * WARP_LANES), WARP_LANES))
    narrow(rows + block_rows)
    shape = struct(inner=divisor(inner), terms=terms, block_rows=block_rows, rows=rows)
    return Pass("reduce_rows", (), ceil_div(rows, block_rows), shape, None)
