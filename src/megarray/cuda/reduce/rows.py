"""Reductions over short rows that do not fill whole vectors, such as 7 x 7 maps or RGB pixels."""

from megarray.arrays import DType
from megarray.cuda.arguments import VECTOR_BYTES, divisor, narrow, struct
from megarray.cuda.launch import BLOCK_THREADS, WARP_LANES
from megarray.cuda.reduce.passes import BUSY_BLOCKS, Extents, Pass
from megarray.sizes import ceil_div

TILE_BYTES = 1 << 15
MAX_ROW_BYTES = 1 << 12
MIN_BLOCK_RESULTS = BLOCK_THREADS // 2  # Where a tile has fewer, several lanes share each.
MAX_LAYERS = 64  # With more, a block would load too little of each.


def rows_pass(extents: Extents, dtype: DType, is_exact: bool) -> Pass | None:
    """The one launch of ``reduce_rows``, if the array is such rows.

    Layers of rows, as in the tiles of an RGB image, are taken only where the total ``is_exact``.
    """
    a, b, c, d = extents.sizes
    slabs, layers, rows, terms, inner = (
        (a, b, c, d, 1) if extents.along else (extents.slabs, a, b, c, d)
    )
    row_bytes, run = terms * inner * dtype.itemsize, d * dtype.itemsize
    if layers * row_bytes > MAX_ROW_BYTES or run % VECTOR_BYTES == 0:
        return None
    if is_layered := slabs * layers > 1:
        # ``reduce`` loads a run of a power of two as one vector.
        if not is_exact or layers > MAX_LAYERS or rows * inner < WARP_LANES or run.bit_count() == 1:
            return None
        # Each layer leaves a vector for its skew.
        most = min(rows, (TILE_BYTES // VECTOR_BYTES // layers - 1) * VECTOR_BYTES // row_bytes)
    elif rows < WARP_LANES:
        return None
    else:
        most = TILE_BYTES // row_bytes
    block_rows = min(most, max(ceil_div(slabs * rows, BUSY_BLOCKS), MIN_BLOCK_RESULTS))
    # Each block's results then start on a sector, if their slab does.
    if block_rows > WARP_LANES and not (is_layered and block_rows == rows):
        block_rows -= block_rows % WARP_LANES
    results, blocks = block_rows * inner, ceil_div(rows, block_rows)
    lanes = BLOCK_THREADS // results if results < MIN_BLOCK_RESULTS else 1
    narrow(rows + block_rows)
    shape = struct(
        inner=divisor(inner),
        lanes=divisor(lanes),
        blocks=divisor(blocks),
        layer_chunks=divisor(ceil_div(block_rows * row_bytes, VECTOR_BYTES) + 1),
        slabs=slabs,
        layers=layers,
        rows=rows,
        terms=terms,
        block_rows=block_rows,
    )
    return Pass("reduce_rows", (is_layered,), slabs * blocks, shape, None)
