"""Bringing an operand to the form of ``pack.cu``: padded matrices with depth innermost."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from megarray.arrays import Array, DType
from megarray.cuda.arguments import (
    VECTOR_BYTES,
    Policy,
    as_bits,
    bits,
    divisor,
    narrow,
    struct,
    vector_length,
)
from megarray.cuda.launch import BLOCK_THREADS, Launch
from megarray.cuda.memory import current_stream, dense, empty
from megarray.cuda.sources import instance
from megarray.prepacked import Prepacked, derived
from megarray.sizes import ceil_div, even_part

INT8 = np.dtype("int8")
# Where a row is strided, each is given this many neighbouring vectors: one whole cache sector.
STRIDED_LANES = 2
MISALIGNED_LANES = 8  # It is given up to so many if every other row starts inside a sector.
TILE_SIDE = 128

# A form gives an operand as cuBLAS reads it, which a prepacked one remembers.
Form = Callable[[Array], Array]


class Matrices(NamedTuple):
    """The shape of an operand before and after packing."""

    batch: int
    rows: int
    columns: int
    padded_rows: int
    padded_columns: int


def signed_offset(dtype: DType) -> int:
    """What packing subtracts from each element, as cuBLAS multiplies only signed bytes."""
    return 128 if dtype == np.uint8 else 0


def _packing(dtype: DType, shape: Matrices, lanes: int) -> tuple[int, Array]:
    """The number of threads, and a ``Packing``."""
    vectors = shape.padded_columns // vector_length(dtype)
    spans = ceil_div(vectors, lanes)
    threads = shape.batch * spans * shape.padded_rows * lanes
    narrow(threads + BLOCK_THREADS)
    return threads, struct(
        lanes=divisor(lanes),
        padded_rows=divisor(shape.padded_rows),
        spans=divisor(spans),
        rows=shape.rows,
        columns=shape.columns,
        vectors=vectors,
        threads=threads,
    )


class Packer:
    """Call it with an operand and the value of a convolution's padding."""

    def __init__(
        self, dtype: DType, shape: Matrices, name: str, threads: int, *constants: Array
    ) -> None:
        flip = as_bits(signed_offset(dtype), dtype)
        self._launch = Launch("pack.cu", name, threads, *constants, flip)
        self._size = shape.batch * shape.padded_rows * shape.padded_columns
        self._dtype, self._packed_dtype = dtype, INT8 if signed_offset(dtype) else dtype

    def __call__(self, x: Array, fill: int = 0) -> Array:
        out = empty(self._size, self._packed_dtype)
        self._launch(x, out, as_bits(fill, self._dtype))
        return out


def gathering(dtype: DType, shape: Matrices, source: Policy, run: int) -> Packer:
    """Copies from a ``source``, in which ``run`` columns at a time are contiguous and aligned."""
    length = vector_length(dtype)
    lanes = vectors = shape.padded_columns // length
    if run == 1:
        lanes = even_part(vectors, MISALIGNED_LANES) if vectors % STRIDED_LANES else STRIDED_LANES
    name = instance("pack", bits(dtype), run % length == 0, source.name)
    return Packer(dtype, shape, name, *_packing(dtype, shape, lanes), source.value)


def transposing(dtype: DType, shape: Matrices, line: int, rows: range) -> Packer | None:
    """Copies bytes from (images, batch, columns, line): the ``rows`` of each image in turn.

    It takes only matrices that fill a good part of a tile.
    """
    if min(len(rows), shape.columns) < TILE_SIDE // 4:
        return None
    images, extra = shape.rows // len(rows), shape.padded_rows - shape.rows
    across, down = (ceil_div(size, TILE_SIDE) for size in (len(rows) + extra, shape.columns))
    matrices = narrow(images * shape.batch)
    tiles = struct(
        tiles_across=divisor(across),
        tiles_down=divisor(down),
        groups=divisor(shape.batch),
        size=np.int64(matrices * shape.columns * line),
        images=images,
        line_step=line,
        first=rows.start,
        rows=len(rows),
        columns=shape.columns,
        padded_rows=narrow(shape.padded_rows + TILE_SIDE) - TILE_SIDE,
        vectors=shape.padded_columns // VECTOR_BYTES,
    )
    return Packer(
        dtype, shape, "pack_columns<uint8>", matrices * across * down * BLOCK_THREADS, tiles
    )


def _matrix_packer(dtype: DType, shape: Matrices, transposed: bool) -> Packer:
    batch, rows, columns, _, padded_columns = shape
    if transposed and (tiled := transposing(dtype, shape, rows, range(rows))):
        return tiled
    if not transposed and columns != padded_columns:
        packing = _packing(dtype, shape, padded_columns // VECTOR_BYTES)
        return Packer(dtype, shape, "pack_rows<uint8>", *packing, np.int64(batch * rows * columns))
    row_step, column_step = (1, rows) if transposed else (columns, 1)
    source = struct(
        matrix_step=np.int64(rows * columns),
        row_step=np.int64(row_step),
        column_step=np.int64(column_step),
    )
    return gathering(dtype, shape, Policy("Matrices", source), 1 if transposed else columns)


def _remembered(key: Hashable, make: Form, x: Array) -> Array:
    return derived(x, (key, current_stream()), make) if type(x) is Prepacked else make(x)


def dense_form(dtype: DType) -> Form:
    """An operand in C order, as ``dtype``."""
    return partial(_remembered, ("dense", dtype), partial(dense, dtype=dtype))


def int8_form(dtype: DType, shape: Matrices, transposed: bool = False) -> Form:
    """Packs matrices of bytes, which are stored by columns if ``transposed``."""
    _, rows, columns, *padded = shape
    if dtype == INT8 and not transposed and padded == [rows, columns]:
        return dense_form(dtype)
    pack = _matrix_packer(dtype, shape, transposed)
    return partial(_remembered, (shape, transposed), lambda x: pack(dense(x)))
