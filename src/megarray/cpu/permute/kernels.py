"""The kernels that move tiles of elements of ``size`` bytes."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, repeat
from typing import Generic, NamedTuple

import numpy as np

from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.phases import write_pieces
from megarray.cpu.common.runs import copiers
from megarray.cpu.common.strided import load_picked, walk_units
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.shuffles import concatenate, deinterleave, interleave, transposed_squares
from megarray.cpu.runtime import Call, program

NEST, SOURCE, RESULT = range(3)


class TileParams(NamedTuple, Generic[Int]):
    """A tile is ``height`` of the result's ``rows`` by ``width`` of its ``columns``."""

    rows: Int
    columns: Int
    height: Int
    width: Int
    row_stride: Int  # Strides are in bytes. These two are the source's.
    column_stride: Int
    result_stride: Int


def _tiles(
    xp: Lanes, call: Call, p: TileParams[Value], size: int
) -> Iterator[tuple[Pointer, Pointer, TileParams[Value]]]:
    """Loop over each tile's source, its result, and ``p`` with its own height and width."""
    word, p = np.dtype(f"u{min(size, 8)}"), preload(p)
    source, result = call.array(SOURCE, word), call.array(RESULT, word)
    with walk_units(xp, call, NEST, 4) as (offset, out_offset, row, column):
        height, width = xp.minimum(p.rows - row, p.height), xp.minimum(p.columns - column, p.width)
        yield source.skip(offset), result.skip(out_offset), p._replace(height=height, width=width)


def _steps(xp: Lanes, stop: Value, step: int) -> Iterator[Value]:
    """Whole steps up to ``stop``. The last moves back to end there, even into the tile before."""
    with xp.loop(0, stop, step) as at:
        yield xp.minimum(at, stop - step)


def _lines(first: Pointer, stride: Value, count: int) -> list[Pointer]:
    """Evenly spaced pointers, in fours: that needs few registers and no long chain of additions."""
    fours = accumulate(repeat(4 * stride, (count - 1) // 4), Pointer.skip, initial=first)
    return [start.skip(k * stride) for start in fours for k in range(4)][:count]


@program(TileParams[int], quick=True)
def copy_rows(xp: Lanes, call: Call, p: TileParams[Value], size: int) -> None:
    """Copy rows that are rows of the source too, or whose source no vector can read."""
    for source, result, tile in _tiles(xp, call, p, size):
        for copy in copiers(xp, tile.width, source.dtype, gap=tile.column_stride):
            with xp.loop(0, tile.height) as row:
                copy(result.skip(row * tile.result_stride), source.skip(row * tile.row_stride))


@program(TileParams[int], quick=True)
def copy_pixels(xp: Lanes, call: Call, p: TileParams[Value], size: int) -> None:
    """Copy elements one at a time, if their size is no power of two."""
    for source, result, tile in _tiles(xp, call, p, 1):
        with xp.loop(0, tile.height) as row:
            line, out = source + row * tile.row_stride, result + row * tile.result_stride
            with xp.loop(0, tile.width & -4, 4) as x:
                for k, at in enumerate(
                    _lines(line + x * tile.column_stride, tile.column_stride, 4)
                ):
                    (out + x * size + k * size).copy_from(at, size)
            with xp.loop(tile.width & -4, tile.width) as x:
                (out + x * size).copy_from(line + x * tile.column_stride, size)


class Picks(NamedTuple):
    """A row of pixels that are ``step`` elements apart, with elements at ``channels``."""

    size: int
    channels: tuple[int, ...]
    step: int


@program(TileParams[int], quick=True)
def pick_rows(xp: Lanes, call: Call, p: TileParams[Value], picks: Picks, lanes: int) -> None:
    """Copy rows that skip or reverse elements of the source's, ``lanes`` pixels at a time."""
    size, channels, step = picks
    places = [x * step + channel for x in range(lanes) for channel in channels]
    for source, result, tile in _tiles(xp, call, p, size):
        with xp.loop(0, tile.height) as row:
            line, out = source.skip(row * tile.row_stride), result.skip(row * tile.result_stride)
            for x in _steps(xp, tile.width, lanes):
                parts = (places[k : k + lanes] for k in range(0, len(places), lanes))
                vectors = [load_picked(line + x * step, part) for part in parts]
                write_pieces(out + x * len(channels), vectors)


@program(TileParams[int], quick=True)
def interleave_planes(
    xp: Lanes, call: Call, p: TileParams[Value], size: int, planes: int, lanes: int
) -> None:
    """Transpose into a dense result of ``planes`` columns."""
    for source, result, tile in _tiles(xp, call, p, size):
        lines = _lines(source, tile.column_stride, planes)
        for at in _steps(xp, tile.height, lanes):
            write_pieces(result + at * planes, interleave([x.load(at, lanes) for x in lines]))


@program(TileParams[int], quick=True)
def split_planes(
    xp: Lanes, call: Call, p: TileParams[Value], size: int, planes: int, lanes: int
) -> None:
    """Transpose a dense source into a result of ``planes`` rows."""
    for source, result, tile in _tiles(xp, call, p, size):
        lines = _lines(result, tile.result_stride, planes)
        for at in _steps(xp, tile.width, lanes):
            vectors = [source.load(at * planes + k * lanes, lanes) for k in range(planes)]
            for line, vector in zip(lines, deinterleave(vectors), strict=True):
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


class TransposeVariant(NamedTuple):
    """A transpose moves blocks of ``height`` by ``width``, which are squares of ``side``."""

    side: int
    height: int
    width: int
    by_rows: bool  # It finishes a row of blocks before it starts the next.
    prefetches: bool


@program(TileParams[int], quick=True)
def transpose(
    xp: Lanes, call: Call, p: TileParams[Value], size: int, variant: TransposeVariant
) -> None:
    side, height, width, by_rows, prefetches = variant
    for source, result, tile in _tiles(xp, call, p, size):
        downwards, sideways = _steps(xp, tile.height, height), _steps(xp, tile.width, width)
        for outer in downwards if by_rows else sideways:
            for inner in sideways if by_rows else downwards:
                row, column = (outer, inner) if by_rows else (inner, outer)
                corner = source.skip(row * size + column * tile.column_stride)
                sources = _lines(corner, tile.column_stride, width)
                for at in sources if prefetches else ():
                    at.skip(CACHE_LINE).prefetch()  # The rows below will need this line.
                columns = [at.load(0, height * size // source.dtype.itemsize) for at in sources]
                corner = result.skip(row * tile.result_stride + column * size)
                results = _lines(corner, tile.result_stride, height)
                for k, vector in _rows_of(columns, side, height):
                    results[k].store(0, vector)
