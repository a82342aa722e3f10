"""The ways to move one tile of elements of ``size`` bytes."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, repeat
from typing import NamedTuple

import numpy as np

from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.runs import copiers
from megarray.cpu.common.strided import Spaced, walk_tasks
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import concatenate, deinterleave, interleave, transposed_squares
from megarray.cpu.runtime import Call, traced_quickly

SOURCE, RESULT, NEST = range(3)


class Tile(NamedTuple):
    """``height`` rows of the result, each ``width`` elements long. Strides are in bytes."""

    source: Pointer
    result: Pointer
    height: Value
    width: Value
    row_stride: Value  # in the source
    column_stride: Value  # in the source
    result_stride: Value  # between rows


def _tiles(xp: Lanes, call: Call, size: int) -> Iterator[Tile]:
    word = np.dtype(f"u{min(size, 8)}")
    source, result = call.array(SOURCE, word), call.array(RESULT, word)
    rows, columns, height, width = call.integers("rows columns height width")
    strides = call.integers("row_stride column_stride result_stride")
    with walk_tasks(xp, call, NEST, 4) as (offset, out_offset, row, column):
        extent = xp.minimum(rows - row, height), xp.minimum(columns - column, width)
        yield Tile(source.skip(offset), result.skip(out_offset), *extent, *strides)


def _steps(xp: Lanes, stop: Value, step: int) -> Iterator[Value]:
    """Whole steps up to ``stop``. The last moves back to end there, even into the tile before."""
    with xp.loop(0, stop, step) as at:
        yield xp.minimum(at, stop - step)


def _lines(first: Pointer, stride: Value, count: int) -> list[Pointer]:
    """Evenly spaced pointers, in fours: that needs few registers and no long chain of additions."""
    fours = accumulate(repeat(4 * stride, (count - 1) // 4), Pointer.skip, initial=first)
    return [start.skip(k * stride) for start in fours for k in range(4)][:count]


@traced_quickly
def copy_rows(xp: Lanes, call: Call, size: int) -> None:
    """For rows that are rows of the source too, and for sources that no vector can read."""
    for tile in _tiles(xp, call, size):
        for copy in copiers(xp, tile.width, tile.source.dtype, gap=tile.column_stride):
            with xp.loop(0, tile.height) as row:
                source = tile.source.skip(row * tile.row_stride)
                copy(tile.result.skip(row * tile.result_stride), source)


@traced_quickly
def pick_rows(xp: Lanes, call: Call, size: int, step: int, lanes: int) -> None:
    """For rows that take one of every ``step`` elements of the source's."""
    for tile in _tiles(xp, call, size):
        with xp.loop(0, tile.height) as row:
            source = Spaced(tile.source.skip(row * tile.row_stride), tile.column_stride, step)
            for at in _steps(xp, tile.width, lanes):
                tile.result.skip(row * tile.result_stride).store(at, source.load(at, lanes))


@traced_quickly
def interleave_planes(xp: Lanes, call: Call, size: int, planes: int, lanes: int) -> None:
    """The result is dense, with ``planes`` columns."""
    for tile in _tiles(xp, call, size):
        sources = _lines(tile.source, tile.column_stride, planes)
        for at in _steps(xp, tile.height, lanes):
            for k, vector in enumerate(interleave([line.load(at, lanes) for line in sources])):
                tile.result.store(at * planes + k * lanes, vector)


@traced_quickly
def split_planes(xp: Lanes, call: Call, size: int, planes: int, lanes: int) -> None:
    """The source is dense, with ``planes`` rows."""
    for tile in _tiles(xp, call, size):
        results = _lines(tile.result, tile.result_stride, planes)
        for at in _steps(xp, tile.width, lanes):
            vectors = [tile.source.load(at * planes + k * lanes, lanes) for k in range(planes)]
            for line, vector in zip(results, deinterleave(vectors), strict=True):
                line.store(at, vector)


def _zipped(vectors: Sequence[Value], unit: int) -> Sequence[Value]:
    """``interleave`` for a power of two of vectors, ``unit`` lanes at a time."""
    half, lanes = len(vectors) // 2, vectors[0].size
    order = [x // (2 * unit) * unit + x % unit + x // unit % 2 * lanes for x in range(2 * lanes)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [a.shuffle(b, part) for a, b in pairs for part in (order[:lanes], order[lanes:])]
    return vectors


def _rows_of(columns: list[Value], side: int, height: int) -> Iterator[tuple[int, Value]]:
    """The numbered rows of a block whose columns are ``height`` elements each."""
    if height == side:
        squares = [concatenate(columns[k::side]) for k in range(side)]
        yield from enumerate(transposed_squares(squares))
        return
    words = columns[0].size // height
    length = len(columns) * words
    bands = [transposed_squares(columns[k : k + side]) for k in range(0, len(columns), side)]
    for k, vectors in enumerate(zip(*bands, strict=True)):
        zipped = _zipped(vectors, side * words)
        rows = [v[at : at + length] for v in zipped for at in range(0, v.size, length)]
        yield from zip(range(k, height, side), rows, strict=True)


@traced_quickly
def transpose(
    xp: Lanes,
    call: Call,
    size: int,
    side: int,
    height: int,
    width: int,
    by_rows: bool,
    prefetches: bool,
) -> None:
    """In blocks of ``height`` by ``width``, which are made of squares of ``side``."""
    for tile in _tiles(xp, call, size):
        downwards, sideways = _steps(xp, tile.height, height), _steps(xp, tile.width, width)
        for outer in downwards if by_rows else sideways:
            for inner in sideways if by_rows else downwards:
                row, column = (outer, inner) if by_rows else (inner, outer)
                source = tile.source.skip(row * size + column * tile.column_stride)
                result = tile.result.skip(row * tile.result_stride + column * size)
                lanes = height * size // source.dtype.itemsize
                sources = _lines(source, tile.column_stride, width)
                for at in sources if prefetches else ():
                    at.skip(CACHE_LINE).prefetch()  # for the rows below
                columns = [at.load(0, lanes) for at in sources]
                results = _lines(result, tile.result_stride, height)
                for k, vector in _rows_of(columns, side, height):
                    results[k].store(0, vector)
