"""The vertical pass: a chunk of flat source rows becomes a vector for each element."""

from functools import partial
from typing import Any, NamedTuple

from megarray.arrays import FLOAT32, INT32, INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Lanes, Pointer, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.params import record_at
from megarray.cpu.jit.routines import Routine
from megarray.cpu.jit.shuffles import transposed
from megarray.cpu.sample.separable.planes import Runs, chunk_elements, most_chunks, ring_vectors
from megarray.cpu.sample.separable.taps import AddTap, Taps, summed
from megarray.cpu.targets import Target
from megarray.cpu.targets.dots import dot_pairs

UNIT = 16  # Every target shuffles quickly within so many bytes.
AHEAD = 320  # Each row is prefetched so many elements ahead.


class VerticalVariant(NamedTuple):
    dtype: DType
    premultiplied: int  # If it is not 0, pixels have so many channels, and the last is opacity.

    def takes_pairs(self, target: Target) -> bool:
        """Whether two rows at a time are multiplied by 16-bit weights. Sums then need gains."""
        return self.dtype.itemsize == 1 and not self.premultiplied and target.has_pair_dot


def prepare_rows(xp: Lanes, variant: VerticalVariant, taps: Taps) -> None:
    """Put a band's weights in the form that ``filter_rows`` reads.

    For pairs, each row's weights are scaled by a power of two until the largest fills 16 bits, and
    its gain undoes that. Each weight takes on the rounding error of the last, so their sum is kept.
    """
    if not variant.takes_pairs(xp.target):
        return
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


def _pair_adder(
    xp: Lanes, taps: Taps, row: Value, source: Pointer, pitch: Value, chunks: int
) -> AddTap:
    """The totals of each chunk come in an order of their own: see ``_order``."""
    lanes, side = taps.lanes, UNIT // 2
    low = [i // side * side + i % side // 2 + i % 2 * 2 * lanes for i in range(2 * lanes)]
    signed = source.dtype.kind == "i"

    def add(tap: Value, totals: list[Value] | None) -> list[Value]:
        rows = [source + xp.index(taps.pixels(tap + i).load(row)) * pitch for i in range(2)]
        rows = [opaque(at).view(xp.int16 if signed else xp.uint16) for at in rows]
        for at in rows:
            _prefetch(at.view(source.dtype), chunks)
        weights = xp.splat(taps.weights(tap).view(INT32).load(row), lanes)
        sums: list[Value] = []
        for chunk in range(chunks):
            a, b = (at.load(chunk * 2 * lanes, 2 * lanes) for at in rows)
            for half in 0, side // 2:
                words = opaque(a.shuffle(b, [i + half for i in low]))
                for x in words << 8 >> 8 if signed else words & 0xFF, words >> 8:
                    total = totals[len(sums)] if totals else xp.constant(0, INT32, lanes)
                    sums.append(dot_pairs(xp, total, x, weights))
        return sums

    return add


def _prefetch(at: Pointer, chunks: int) -> None:
    for line in range(0, chunks * chunk_elements(at.xp.target) * at.dtype.itemsize, CACHE_LINE):
        (at + AHEAD).skip(line).prefetch()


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
        _prefetch(at, chunks)
        weight = taps.weights(tap).load(row)
        if variant.dtype.kind == "f":  # A NaN or an infinity must not meet a weight of 0.
            at = at.like(xp.builder.select((weight != 0).ir, at.ir, zeros.ir))
        values = [xp.astype(at.load(x, lanes), FLOAT32) for x in range(0, chunk, lanes)]
        if pixel:
            opacities = [lane | pixel - 1 for lane in range(lanes)]
            is_colour = xp.arange(lanes) != xp.constant(opacities, INT32)
            values = [x * xp.where(is_colour, x[opacities], 1.0) for x in values]
        if totals is None:
            return [weight * x for x in values]
        return [xp.fma(weight, x, total) for x, total in zip(values, totals, strict=True)]

    return add


def _stage(
    xp: Lanes, runs: Runs[Value], first_row: Pointer, rows: Value, element: Value, staging: Pointer
) -> None:
    """Copy what exists of a chunk of ``rows`` runs, so that nothing around them is read."""
    image, chunk, size = runs.image, chunk_elements(xp.target), staging.dtype.itemsize
    pitch = preload(image.row_stride)
    with xp.branch(runs.gathered != 0) as (gathered, flat):
        with gathered, xp.loop(0, xp.minimum(image.width * runs.step - element, chunk)) as i:
            pixel = (element + i) // runs.step
            channel = element + i - pixel * runs.step
            source = first_row.skip(pixel * image.pixel_stride + channel * image.channel_stride)
            with xp.loop(0, rows) as row:
                staging.store(row * chunk + i, source.skip(row * pitch).load())
        with flat:
            low, high = _bounds(xp, runs)
            start, stop = xp.maximum(low, element), xp.minimum(high, element + chunk)
            with xp.when(start < stop), xp.loop(0, rows) as row:
                source = first_row.skip(row * pitch + start * size)
                (staging + row * chunk + (start - element)).copy_from(source, stop - start)


def _bounds(xp: Lanes, runs: Runs[Value]) -> tuple[Value, Value]:
    """The first element of a run that is in memory, and the one after the last."""
    last_pixel = (runs.image.width - 1) * runs.step * runs.direction
    others = xp.where(runs.rings > 1, 0, xp.abs(runs.channel_step) * (runs.image.channels - 1))
    return xp.minimum(last_pixel, 0), xp.maximum(last_pixel, 0) + others + 1


def readable(xp: Lanes, runs: Runs[Value], dtype: DType, last_row: Value) -> tuple[Value, Value]:
    """The elements that need no staging. A row may run on into one that follows without a gap."""
    low, high = _bounds(xp, runs)
    runs_on = (runs.image.row_stride == high * dtype.itemsize) & (last_row + 1 < runs.image.height)
    high = xp.where(runs_on & (low == 0), 2 * high, high)
    return low, xp.where(runs.gathered != 0, low, high)


def _filter_chunks(
    xp: Lanes,
    variant: VerticalVariant,
    taps: Taps,
    rows: Value,
    source: Pointer,
    pitch: Value,
    places: list[Pointer],
) -> None:
    """Store the totals so that transposing each square in place puts the elements in order."""
    lanes, chunks, pairs = taps.lanes, len(places), variant.takes_pairs(xp.target)
    count, chunk = taps.count, chunk_elements(xp.target)
    zeros = xp.stack(variant.dtype, chunks * chunk)
    if variant.dtype.kind == "f":
        zeros.store(0, xp.constant(0, variant.dtype, chunks * chunk))
    with xp.loop(0, rows) as row:
        if pairs:
            totals = summed(xp, count, _pair_adder(xp, taps, row, source, pitch, chunks), 2)
        else:
            add = _float_adder(xp, variant, taps, row, source, pitch, zeros, chunks)
            totals = summed(xp, count, add)
        for i, total in enumerate(totals):
            square, lane = _order(pairs, lanes, i % 4, row)
            (places[i // 4] + lane * lanes).store(square * lanes, total)


def _order(pairs: bool, lanes: int, vector: Any, lane: Any) -> tuple[Any, Any]:
    """The element of a chunk whose total is in this vector and lane, as a term for each."""
    if pairs:
        return vector // 2 * UNIT // 2 + vector % 2, lane // 4 * UNIT + lane % 4 * 2
    return vector * lanes, lane


@Routine
def filter_rows(
    xp: Lanes,
    variant: VerticalVariant,
    *,
    record: Pointer,
    table: Pointer,
    rows: Value,
    element: Value,
    chunks: Value,
    rings: Pointer,
    staging: Pointer,
) -> None:
    """Filter the ``chunks`` from ``element`` on for a band of ``rows``, into the rings.

    There are ``most_chunks``, which must be ``readable``, or there is one.
    """
    runs: Runs[Value] = record_at(Runs, record)
    taps, image, dtype = Taps(xp, table), runs.image, variant.dtype
    lanes, chunk, most = taps.lanes, chunk_elements(xp.target), most_chunks(xp.target)
    length, slots = runs.ring_pixels * runs.step, xp.stack(INT64, most)
    slot = element % length
    for number in range(most):
        slots.store(number, slot)
        slot = xp.where(slot + chunk < length, slot + chunk, 0)
    with xp.loop(0, runs.rings) as ring:
        origin = record.view(INT64).follow(0, dtype).skip(ring * image.channel_stride)
        origin -= runs.first_channel
        own = rings.view(FLOAT32) + ring * ring_vectors(runs) * lanes
        places = [own + slots.load(i) * lanes for i in range(most)]
        source, pitch = xp.variable(origin + element), xp.variable(image.row_stride)
        with xp.branch(chunks > 1) as (many, one):
            with many:
                _filter_chunks(xp, variant, taps, rows, source.value, pitch.value, places)
            with one:
                highest = xp.index(taps.highest.load(rows - 1))
                low, high = readable(xp, runs, dtype, highest)
                with xp.when((element < low) | (element + chunk > high)):
                    lowest, copy = taps.lowest, staging.view(dtype)
                    first_row = origin.skip(lowest * image.row_stride)
                    _stage(xp, runs, first_row, highest + 1 - lowest, element, copy)
                    source.value, pitch.value = copy - lowest * chunk, chunk * dtype.itemsize
                _filter_chunks(xp, variant, taps, rows, source.value, pitch.value, places[:1])
        with xp.loop(0, 4 * chunks) as i:
            order = partial(_order, variant.takes_pairs(xp.target), lanes, i % 4)
            square = own + (slots.load(i // 4) + order(0)[0]) * lanes
            offsets = [order(lane)[1] * lanes for lane in range(lanes)]
            columns = transposed([square.load(offset, lanes) for offset in offsets])
            for offset, column in zip(offsets, columns, strict=True):
                square.store(offset, column)
