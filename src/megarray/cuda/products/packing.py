"""Bringing an operand to the form of ``pack.cu``: padded matrices with depth innermost."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from megarray.arrays import Array, DType
from megarray.cuda.arguments import Policy, as_bits, bits, divisor, struct, vector_length
from megarray.cuda.launch import Launch
from megarray.cuda.memory import current_stream, dense, empty
from megarray.cuda.sources import instance
from megarray.prepacked import derived
from megarray.sizes import ceil_div

INT8 = np.dtype("int8")
# Where a row is strided, each is given this many neighbouring vectors: one whole cache sector.
STRIDED_LANES = 2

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


class Packer:
    """Copies from a ``source``, in which ``run`` columns at a time are contiguous and aligned."""

    def __init__(self, dtype: DType, shape: Matrices, source: Policy, run: int) -> None:
        length = vector_length(dtype)
        vectors = shape.padded_columns // length
        lanes = vectors if run > 1 else min(vectors, STRIDED_LANES)
        spans = ceil_div(vectors, lanes)
        threads = shape.batch * spans * shape.padded_rows * lanes
        packing = struct(
            lanes=divisor(lanes),
            padded_rows=divisor(shape.padded_rows),
            spans=divisor(spans),
            rows=shape.rows,
            columns=shape.columns,
            vectors=vectors,
            threads=threads,
        )
        name = instance("pack", bits(dtype), run % length == 0, source.name)
        flip = as_bits(signed_offset(dtype), dtype)
        self._launch = Launch("pack.cu", name, threads, packing, source.value, flip)
        self._size = shape.batch * shape.padded_rows * shape.padded_columns
        self._dtype, self._packed_dtype = dtype, INT8 if signed_offset(dtype) else dtype

    def __call__(self, x: Array, fill: int = 0) -> Array:
        out = empty(self._size, self._packed_dtype)
        self._launch(x, out, as_bits(fill, self._dtype))
        return out


def _remembered(key: Hashable, make: Form, x: Array) -> Array:
    return derived(x, (key, current_stream()), make)


def dense_form(dtype: DType) -> Form:
    """An operand in C order, as ``dtype``."""
    return partial(_remembered, ("dense", dtype), partial(dense, dtype=dtype))


def int8_form(dtype: DType, shape: Matrices, transposed: bool = False) -> Form:
    """Packs matrices of bytes, which are stored by columns if ``transposed``."""
    _, rows, columns, *padded = shape
    if dtype == INT8 and not transposed and padded == [rows, columns]:
        return dense_form(dtype)
    row_step, column_step = (1, rows) if transposed else (columns, 1)
    source = struct(
        matrix_step=np.int64(rows * columns),
        row_step=np.int64(row_step),
        column_step=np.int64(column_step),
    )
    pack = Packer(dtype, shape, Policy("Matrices", source), 1 if transposed else columns)
    return partial(_remembered, (shape, transposed), lambda x: pack(dense(x)))
