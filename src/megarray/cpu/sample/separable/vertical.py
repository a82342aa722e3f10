"""The vertical pass: chunks of flat source rows become a vector for each element."""

from functools import partial
from typing import Any, NamedTuple

from megarray.arrays import FLOAT32, INT32, INT64, DType, is_float
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.params import record_at
from megarray.cpu.jit.routines import Routine
from megarray.cpu.jit.shuffles import transposed
from megarray.cpu.jit.values import BOOL
from megarray.cpu.sample.separable.pairs import pair_adder, pair_order, quantize_weights
from megarray.cpu.sample.separable.planes import (
    CHUNK_VECTORS,
    MOST_CHUNKS,
    Runs,
    chunk_elements,
    prefetch_chunks,
    ring_vectors,
)
from megarray.cpu.sample.separable.staging import readable, stage
from megarray.cpu.sample.separable.sweep import Sweep, sweep_chunks
from megarray.cpu.sample.separable.taps import AddTap, Taps, summed
from megarray.cpu.targets import Target


class VerticalVariant(NamedTuple):
    dtype: DType
    premultiplied: int  # If it is not 0, pixels have so many channels, and the last is opacity.
    pairs: bool  # Two rows at a time are multiplied by 16-bit weights, so sums need their gains.
    overlap: int  # If it is not 0, a band may be swept where no row is in more outputs than this.

    @staticmethod
    def of(target: Target, dtype: DType, premultiplied: int, overlap: int) -> "VerticalVariant":
        """``overlap`` must be 0 unless each output's taps read consecutive rows."""
        pairs = dtype.itemsize == 1 and not premultiplied and target.has_pair_dot
        sweeps = pairs and sweep_chunks(target, overlap) > 0
        return VerticalVariant(dtype, premultiplied, pairs, overlap * sweeps)

    def order(self, lanes: int, vector: Any, lane: Any) -> tuple[Any, Any]:
        """The element of a chunk whose total is in this vector and lane, as a term for each."""
        return pair_order(vector, lane) if self.pairs else (vector * lanes, lane)


@Routine
def prepare_rows(
    xp: Lanes, variant: VerticalVariant, *, table: Pointer, sweep: Pointer, rows: Value
) -> None:
    """Put a band's weights in the form that ``filter_rows`` reads."""
    if variant.pairs:
        quantize_weights(xp, Taps(xp, table))
    if variant.overlap:
        Sweep(xp, sweep, Taps(xp, table), variant.overlap).prepare(rows)


def _float_adder(
    xp: Lanes,
    variant: VerticalVariant,
    taps: Taps,
    row: Value,
    source: Pointer,
    pitch: Value,
    zeros: Pointer,
    chunks: int,
) -> AddTap:
    lanes, chunk, pixel = taps.lanes, chunks * chunk_elements(xp.target), variant.premultiplied

    def add(tap: Value, totals: list[Value] | None) -> list[Value]:
        at = source.skip(xp.index(taps.pixels(tap).load(row)) * pitch)
        prefetch_chunks(at, chunks)
        weight = taps.weights(tap).load(row)
        if is_float(variant.dtype):  # A NaN or an infinity must not meet a weight of 0.
            at = at.where(weight != 0, zeros)
        values = [xp.astype(at.load(x, lanes), FLOAT32) for x in range(0, chunk, lanes)]
        if pixel:
            opacities = [lane | pixel - 1 for lane in range(lanes)]
            is_colour = xp.arange(lanes) != xp.constant(opacities, INT32)
            values = [x * xp.where(is_colour, x[opacities], 1.0) for x in values]
        if totals is None:
            return [weight * x for x in values]
        return [xp.fma(weight, x, total) for x, total in zip(values, totals, strict=True)]

    return add


def _keep(variant: VerticalVariant, places: list[Pointer], row: Value, totals: list[Value]) -> None:
    """Store a row's totals so that transposing each square in place puts the elements in order."""
    lanes = totals[0].size
    for i, total in enumerate(totals):
        square, lane = variant.order(lanes, i % CHUNK_VECTORS, row)
        (places[i // CHUNK_VECTORS] + lane * lanes).store(square * lanes, total)


def _sum_rows(
    xp: Lanes,
    variant: VerticalVariant,
    taps: Taps,
    rows: Value,
    source: Pointer,
    pitch: Value,
    places: list[Pointer],
) -> None:
    """Sum one output row after another, in a chunk for each of ``places``."""
    chunks, count = len(places), taps.count
    zeros = xp.stack(variant.dtype, width := chunks * chunk_elements(xp.target))
    if is_float(variant.dtype):
        zeros.store(0, xp.constant(0, variant.dtype, width))
    with xp.loop(0, rows) as row:
        if variant.pairs:
            totals = summed(xp, count, pair_adder(xp, taps, row, source, pitch, chunks), 2)
        else:
            add = _float_adder(xp, variant, taps, row, source, pitch, zeros, chunks)
            totals = summed(xp, count, add)
        _keep(variant, places, row, totals)


@Routine
def filter_rows(
    xp: Lanes,
    variant: VerticalVariant,
    *,
    record: Pointer,
    table: Pointer,
    sweep: Pointer,
    rows: Value,
    element: Value,
    chunks: Value,
    rings: Pointer,
    staging: Pointer,
) -> None:
    """Filter the ``chunks`` from ``element`` on for a band of ``rows``, into the rings.

    There are ``MOST_CHUNKS``, which must be ``readable``, or there is one.
    """
    runs: Runs[Value] = record_at(Runs, record)
    taps, image, dtype = Taps(xp, table), runs.image, variant.dtype
    lanes, chunk = taps.lanes, chunk_elements(xp.target)
    length, slots = runs.ring_pixels * runs.step, xp.stack(INT64, MOST_CHUNKS)
    slot = element % length
    for number in range(MOST_CHUNKS):
        slots.store(number, slot)
        slot = xp.where(slot + chunk < length, slot + chunk, 0)
    with xp.loop(0, runs.rings) as ring:
        origin = record.view(INT64).follow(0, dtype).skip(ring * image.channel_stride)
        origin -= runs.first_channel
        own = rings.view(FLOAT32) + ring * ring_vectors(runs) * lanes
        places = [own + slots.load(i) * lanes for i in range(MOST_CHUNKS)]
        source, pitch = xp.variable(origin + element), xp.variable(image.row_stride)
        swept = xp.constant(0, BOOL)
        if variant.overlap:
            sweeper = Sweep(xp, sweep, taps, variant.overlap)
            count = min(sweep_chunks(xp.target, variant.overlap), MOST_CHUNKS)
            swept = (chunks > 1) & sweeper.is_chosen
            with xp.when(swept), xp.loop(0, MOST_CHUNKS, count) as first:
                part = [own + slots.load(first + i) * lanes for i in range(count)]
                keep = partial(_keep, variant, part)
                sweeper.run(rows, source.value + first * chunk, pitch.value, count, keep)
        with xp.branch(chunks > 1) as (many, one):
            with many, xp.when(~swept):
                _sum_rows(xp, variant, taps, rows, source.value, pitch.value, places)
            with one:
                highest = xp.index(taps.highest.load(rows - 1))
                low, high = readable(xp, runs, dtype, highest)
                with xp.when((element < low) | (element + chunk > high)):
                    lowest, copy = taps.lowest, staging.view(dtype)
                    first_row = origin.skip(lowest * image.row_stride)
                    stage(xp, runs, first_row, highest + 1 - lowest, element, copy)
                    source.value, pitch.value = copy - lowest * chunk, chunk * dtype.itemsize
                _sum_rows(xp, variant, taps, rows, source.value, pitch.value, places[:1])
        with xp.loop(0, CHUNK_VECTORS * chunks) as i:
            order = partial(variant.order, lanes, i % CHUNK_VECTORS)
            square = own + (slots.load(i // CHUNK_VECTORS) + order(0)[0]) * lanes
            offsets = [order(lane)[1] * lanes for lane in range(lanes)]
            columns = transposed([square.load(offset, lanes) for offset in offsets])
            for offset, column in zip(offsets, columns, strict=True):
                square.store(offset, column)
