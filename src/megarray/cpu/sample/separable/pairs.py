"""Sums of 8-bit rows, which are taken two at a time and multiplied by 16-bit weights."""

from collections.abc import Iterator, Sequence

from megarray.arrays import FLOAT32, INT32
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.sample.separable.planes import chunk_elements, prefetch_chunks
from megarray.cpu.sample.separable.taps import AddTap, Taps
from megarray.cpu.targets.dots import dot_pairs

UNIT = 16  # Every target shuffles quickly within so many bytes.


def quantize_weights(xp: Lanes, taps: Taps) -> None:
    """Replace each even tap's weights with a pair of int16: its own and the next tap's.

    An output's weights are scaled by a power of two until the largest fills 16 bits, and its gain
    undoes that. Each weight takes on the rounding error of the last, so their sum is kept.
    """
    lanes, count = taps.lanes, taps.count
    taps.pixels(count).store(0, taps.pixels(0).load(0, lanes))
    taps.weights(count).store(0, xp.constant(0, FLOAT32, lanes))
    largest = xp.variable(xp.constant(2.0**-100, FLOAT32, lanes))
    with xp.loop(0, count) as tap:
        largest.value = xp.maximum(largest.value, xp.abs(taps.weights(tap).load(0, lanes)))
    bound = largest.value * (1 + 2.0**-13)  # This leaves room to round up.
    scale = ((2 * 127 + 14 << 23) - (bound.view(INT32) & 0xFF << 23)).view(FLOAT32)
    carried = xp.variable(xp.constant(0, FLOAT32, lanes))
    with xp.loop(0, count, 2) as tap:
        pair = []
        for own in tap, tap + 1:
            wanted = taps.weights(own).load(0, lanes) * scale + carried.value
            rounded = xp.round(wanted)
            carried.value = wanted - rounded
            pair.append(xp.astype(rounded, INT32))
        taps.weights(tap).view(INT32).store(0, pair[0] & 0xFFFF | pair[1] << 16)
    taps.gains.store(0, 1.0 / scale)


def paired(xp: Lanes, rows: Sequence[Pointer], chunks: int) -> Iterator[Value]:
    """Vectors whose words hold an element of both ``rows``. See ``pair_order`` for which."""
    signed, size, side = rows[0].dtype.kind == "i", chunk_elements(xp.target) // 2, UNIT // 2
    low = [i // side * side + i % side // 2 + i % 2 * size for i in range(size)]
    rows = [opaque(at) for at in rows]
    for at in rows:
        prefetch_chunks(at, chunks)
    for chunk in range(chunks):
        a, b = (at.view(xp.int16 if signed else xp.uint16).load(chunk * size, size) for at in rows)
        for half in 0, side // 2:
            words = opaque(a.shuffle(b, [i + half for i in low]))
            yield words << 8 >> 8 if signed else words & 0xFF
            yield words >> 8


def pair_order(vector: Value, lane: Value) -> tuple[Value, Value]:
    """The element of a chunk that ``paired`` puts in this vector and lane, as a term for each."""
    return vector // 2 * (UNIT // 2) + vector % 2, lane // 4 * UNIT + lane % 4 * 2


def pair_adder(
    xp: Lanes, taps: Taps, row: Value, source: Pointer, pitch: Value, chunks: int
) -> AddTap:
    def add(tap: Value, totals: list[Value] | None) -> list[Value]:
        rows = [source + xp.index(taps.pixels(tap + i).load(row)) * pitch for i in range(2)]
        weights = xp.splat(taps.weights(tap).view(INT32).load(row), taps.lanes)
        zero = xp.constant(0, INT32, taps.lanes)
        return [
            dot_pairs(xp, totals[i] if totals else zero, x, weights)
            for i, x in enumerate(paired(xp, rows, chunks))
        ]

    return add
