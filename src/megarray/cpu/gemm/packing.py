"""Routines that copy part of the right operand into a panel: one row of words for each depth."""

from typing import NamedTuple

from megarray.arrays import FLOAT32, FLOAT64, INT32, DType, is_half
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.gemm.arithmetic import (
    INT16,
    SINGLES,
    Arithmetic,
    converted,
    has_zero_point,
)
from megarray.cpu.jit import Lanes, Pointer, Value, shuffles
from megarray.cpu.jit.routines import Routine

AHEAD_ROWS = 16


class PackVariant(NamedTuple):
    arithmetic: Arithmetic
    dtype: DType  # The operand is stored so.
    registers: int = 0  # If this is not 0, no panel is wider.


def _limbs(arithmetic: Arithmetic, words: Value) -> list[Value]:
    if arithmetic.limbs == 1:
        return [words]
    pairs = words.view(INT16)
    return [(pairs & 255).view(INT32), (pairs >> 8).view(INT32)]


def zero_points(
    xp: Lanes, zeros: Pointer, dtype: DType, column: Value | int, lanes: int | None = None
) -> Value:
    if not has_zero_point(dtype):
        return xp.constant(0, dtype, lanes)
    return zeros.view(dtype).load(column, lanes)


def write_first_row(
    xp: Lanes,
    arithmetic: Arithmetic,
    panel: Pointer,
    pitch: Value,
    depth: Value,
    sums_columns: Value,
) -> None:
    """Write each column's sum if ``sums_columns``, and else 0. The left zero point scales it."""
    lanes, size = xp.lanes(INT32), xp.target.vector_bytes
    ones = xp.constant(1, arithmetic.left, size).view(INT32)
    totals = [xp.variable(xp.constant(0, INT32, lanes)) for _ in range(xp.target.register_tile[1])]
    with xp.loop(0, xp.where(sums_columns == 0, 0, (depth + 3) // 4)) as k:
        row = (panel + (k + 1) * pitch).view(INT32)
        for j, total in enumerate(totals):
            total.value = arithmetic.multiply_add(xp, total.value, ones, row.load(j * lanes, lanes))
    for j, total in enumerate(totals):
        with xp.when(pitch > j * size):
            panel.view(INT32).store(j * lanes, total.value)


@Routine
def pack_rows(
    xp: Lanes,
    variant: PackVariant,
    *,
    panel: Pointer,
    pitch: Value,
    source: Pointer,
    stride: Value,
    columns: Value,
    depth: Value,
    zeros: Pointer,
    sums_columns: Value,
) -> None:
    """Pack a matrix whose rows are ``stride`` bytes apart. ``zeros`` are its columns' zero points.

    They also fill the last word, and they can be read a panel's width past the last column.
    """
    arithmetic, dtype, registers = variant
    word, lanes, size = arithmetic.word, xp.lanes(arithmetic.lane), xp.target.vector_bytes
    width = (registers or xp.target.register_tile[1]) // arithmetic.limbs * lanes
    piece = min(width, lanes * word)
    firsts = range(0, width, piece)
    pieces = [zero_points(xp, zeros, dtype, i, piece) for i in firsts]
    out = xp.variable(panel + pitch * int(arithmetic.keeps_zero_points))
    with xp.loop(0, depth, word) as k:
        lines = [source + xp.minimum(k + j, depth - 1) * stride for j in range(word)]
        for line in lines:  # No processor foresees reads that are so far apart.
            for at in range(0, width * dtype.itemsize + CACHE_LINE, CACHE_LINE):
                line.prefetch(AHEAD_ROWS * stride + at)
        for first, zero in zip(firsts, pieces, strict=True):
            rows = []
            for j, line in enumerate(lines):
                stored = line.view(dtype).load(first, piece, count=columns - first)
                stored = xp.where(k + j < depth, stored, zero) if j else stored
                rows.append(converted(xp, stored, arithmetic.right, zero))
            words = shuffles.concatenate(shuffles.interleave(rows)).view(arithmetic.lane)
            for column in range(0, piece, lanes):
                place = (first + column) * arithmetic.total.itemsize
                with xp.when(pitch > place):
                    for i, limb in enumerate(_limbs(arithmetic, words[column : column + lanes])):
                        (out.value + (place + i * size)).view(arithmetic.lane).store(0, limb)
        out.value += pitch
    if arithmetic.keeps_zero_points:
        write_first_row(xp, arithmetic, panel, pitch, depth, sums_columns)


@Routine
def pack_columns(
    xp: Lanes,
    variant: PackVariant,
    *,
    panel: Pointer,
    pitch: Value,
    source: Pointer,
    stride: Value,
    columns: Value,
    depth: Value,
    zeros: Pointer,
    sums_columns: Value,
) -> None:
    """``pack_rows`` for a matrix whose columns are ``stride`` bytes apart.

    It writes whole squares of registers: extra rows hold zero, extra columns repeat the last.
    """
    arithmetic, dtype, _ = variant
    word, lanes, size = arithmetic.word, xp.lanes(arithmetic.lane), xp.target.vector_bytes
    body = panel + pitch * int(arithmetic.keeps_zero_points)
    with xp.loop(0, columns, lanes) as first, xp.loop(0, depth, lanes * word) as k:
        square, count, last = [], depth - k, columns - 1
        start = source + k * dtype.itemsize
        for i in range(lanes):
            column = xp.minimum(first + i, last)
            zero = zero_points(xp, zeros, dtype, column)
            line = (start + column * stride).view(dtype)
            line.skip(2 * CACHE_LINE).prefetch()  # Masked loads start no prefetching themselves.
            stored = line.load(0, lanes * word, count=count, fill=zero)
            square.append(converted(xp, stored, arithmetic.right, zero).view(arithmetic.lane))
        out = body + k // word * pitch + first * arithmetic.total.itemsize
        for words in shuffles.transposed(square):
            for i, limb in enumerate(_limbs(arithmetic, words)):
                (out + i * size).view(arithmetic.lane).store(0, limb)
            out += pitch
    if arithmetic.keeps_zero_points:
        write_first_row(xp, arithmetic, panel, pitch, depth, sums_columns)


def transposer(dtype: DType) -> int:
    """The routine that ``transpose`` calls for elements of 4 or 8 bytes, or to widen floats."""
    bits = FLOAT32 if dtype.itemsize <= 4 else FLOAT64
    return pack_columns.address(PackVariant(SINGLES[bits], dtype if is_half(dtype) else bits))


def transpose(
    xp: Lanes,
    address: Value,
    out: Pointer,
    out_stride: Value | int,
    source: Pointer,
    stride: Value | int,
    rows: Value | int,
    columns: Value | int,
) -> None:
    """Transpose a matrix with a ``pack_columns`` for floats, which only moves their bits."""
    pack_columns.call(
        xp,
        address,
        panel=out,
        pitch=xp.index(out_stride),
        source=source,
        stride=xp.index(stride),
        columns=xp.index(rows),
        depth=xp.index(columns),
        zeros=source,
        sums_columns=xp.index(0),
    )
