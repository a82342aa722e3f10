"""Reductions over short rows that do not fill whole vectors, such as 7 x 7 maps or RGB pixels."""

from megarray.arrays import DType
from megarray.cuda.arguments import VECTOR_BYTES, divisor, narrow, struct
from megarray.cuda.launch import BLOCK_THREADS, WARP_LANES
from megarray.cuda.reduce.passes import BUSY_BLOCKS, Extents, Pass
from megarray.sizes import ceil_div

TILE_BYTES = 1 << 15
MAX_ROW_BYTES = 1 << 12
MIN_BLOCK_RESULTS = BLOCK_THREADS // 2  # Where a tile has fewer, several lanes share each.


def rows_pass(extents: Extents, dtype: DType) -> Pass | None:
    """The one launch of ``reduce_rows``, if the array is such rows."""
    a, b, c, d = extents.sizes
    others, rows, terms, inner = (a * b, c, d, 1) if extents.along else (extents.slabs * a, b, c, d)
    row_bytes, run = terms * inner * dtype.itemsize, d * dtype.itemsize
    if others > 1 or rows < WARP_LANES or row_bytes > MAX_ROW_BYTES or run % VECTOR_BYTES == 0:
        return None
    block_rows = min(TILE_BYTES // row_bytes, max(ceil_div(rows, BUSY_BLOCKS), MIN_BLOCK_RESULTS))
    if block_rows > WARP_LANES:  # Each block's results then start on a sector.
        block_rows -= block_rows % WARP_LANES
    results = block_rows * inner
    lanes = BLOCK_THREADS // results if results < MIN_BLOCK_RESULTS else 1
    narrow(rows + block_rows)
    shape = struct(
        inner=divisor(inner), lanes=divisor(lanes), terms=terms, block_rows=block_rows, rows=rows
    )
    return Pass("reduce_rows", (), ceil_div(rows, block_rows), shape, None)
