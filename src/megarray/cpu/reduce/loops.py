"""The ways to take a block of elements into the totals of a tile, which ``tiling`` describes."""

from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple

from megarray.arrays import FLOAT64, is_float
from megarray.cpu.common.strided import AHEAD_BYTES, Spaced
from megarray.cpu.jit import Int, Value
from megarray.cpu.jit.shuffles import concatenate, folded_to
from megarray.cpu.reduce.combining import combined
from megarray.cpu.reduce.totals import Totals
from megarray.cpu.reduce.variant import UNROLL
from megarray.formulas.reduction import EXTREMES, SUMS

TOGETHER = 8  # So many short runs are summed at the same time.
EARLY_END_BYTES = 512  # After so much of a run, a kernel looks whether its result is decided.

# Each item is a place among the totals, partial totals for it, and how many are in use if not all.
Partials = Iterator[tuple[Value, Value, Value | None]]


class CutAxis(NamedTuple, Generic[Int]):
    """An axis of elements ``stride`` bytes apart, of which ``most`` are taken at a time."""

    size: Int
    stride: Int
    most: Int


class TileParams(NamedTuple, Generic[Int]):
    across: CutAxis[Int]
    rows: CutAxis[Int]
    run: CutAxis[Int]
    side_by_side: Int
    leftover: Int  # So many elements follow the last whole wide row.
    ahead: Int


def piece_length(axis: CutAxis[Value], first: Value) -> Value:
    return first.xp.minimum(axis.size - first, axis.most)


def _each_folded(vectors: Sequence[Value], totals: Totals) -> Value:
    """A lane for each of a power of two of vectors, with the total of its lanes."""
    length = vectors[0].size
    while length > 1:
        length //= 2
        pairs = [*zip(vectors[0::2], vectors[1::2], strict=False)] or [(vectors[0], vectors[0])]
        lanes = vectors[0].size * min(len(vectors), 2)
        low = [lane for lane in range(lanes) if not lane & length]
        high = [lane + length for lane in low]
        vectors = [totals.combine(a.shuffle(b, low), a.shuffle(b, high)) for a, b in pairs]
    return concatenate(vectors)


class TileLoop:
    """The work on a tile of ``width`` results, which takes ``slots`` totals."""

    def __init__(self, p: TileParams[Value], totals: Totals, width: Value) -> None:
        self.xp, self.p, self.totals, self.width = totals.xp, p, totals, width
        self.lanes = self.xp.lanes(totals.variant.partial)

    @property
    def slots(self) -> Value:
        return self.width

    def partials(self, source: Spaced, first_row: Value, first: Value) -> Partials:
        """Loop over the block that starts at ``source``, at that row and element of its run."""
        raise NotImplementedError

    def collapse(self) -> None:
        """Leave one total for each result, at the start."""


class Columns(TileLoop):
    """Vectors lie along the kept axis, so each lane has a total of its own.

    Narrow rows that follow each other in memory are taken ``side_by_side``, as one wide row.
    """

    @property
    def slots(self) -> Value:
        return self.width * self.p.side_by_side

    def partials(self, source: Spaced, first_row: Value, first: Value) -> Partials:
        xp, p, left, wide = self.xp, self.p, self.p.rows.size - first_row, UNROLL * self.lanes
        # What does not fill a wide row follows the last block as a shorter one.
        with xp.loop(0, xp.where((left <= p.rows.most) & (p.leftover > 0), 2, 1)) as extra:
            start = source.skip(extra * left * p.rows.stride)
            rows = xp.where(extra == 0, piece_length(p.rows, first_row), 1)
            length = xp.where(extra == 0, self.slots, p.leftover)
            with xp.loop(0, length & -wide, wide) as at:
                yield at, self._strip(start, rows, at, wide, None), None
            with xp.loop(length & -wide, length, self.lanes) as at:
                yield at, self._strip(start, rows, at, self.lanes, length - at), length - at

    def _strip(
        self, start: Spaced, rows: Value, at: Value, lanes: int, count: Value | None
    ) -> Value:
        xp, p, totals = self.xp, self.p, self.totals
        partial = xp.variable(totals.nothing(lanes))
        with xp.loop(0, rows) as row:
            line = start.skip(row * p.rows.stride)
            if totals.variant.prefetches:
                line.prefetch(at, lanes, p.ahead)
            partial.value = totals.plus(partial.value, line.load(at, lanes, count), count)
        totals.watch(partial.value, partial.value)
        return partial.value

    def collapse(self) -> None:
        xp, values, lanes = self.xp, self.totals.values, self.totals.lanes
        half = xp.variable(self.slots >> 1)
        with xp.repeat(lambda: half.value >= self.width):
            with xp.loop(0, half.value, lanes) as at:
                pair = values.load(at, lanes), values.load(at + half.value, lanes)
                values.store(at, self.totals.combine(*pair))
            half.value >>= 1


class ShortRuns(TileLoop):
    """Vectors lie along a run that fits one partial total. Several runs share the folding."""

    def partials(self, source: Spaced, first_row: Value, first: Value) -> Partials:
        xp, pitch, rows = self.xp, self.p.across.stride, piece_length(self.p.rows, first_row)
        with xp.loop(0, rows) as row, xp.loop(0, self.width, TOGETHER) as at:
            start, left = source.skip(row * self.p.rows.stride + at * pitch), self.width - at
            # Beyond the tile's end, its last run is read again.
            offsets = [xp.minimum(k * pitch, (left - 1) * pitch) for k in range(1, TOGETHER)]
            partials = self._each_run([start, *map(start.skip, offsets)])
            folded = _each_folded(partials, self.totals)
            self.totals.watch(folded, *partials)
            yield at, folded, left

    def _each_run(self, runs: list[Spaced]) -> list[Value]:
        xp, p, totals, lanes = self.xp, self.p, self.totals, self.lanes
        last, ahead = p.run.size - 1 & -lanes, xp.maximum(p.ahead, AHEAD_BYTES)
        left, partials = p.run.size - last, [xp.variable(totals.nothing(lanes)) for _ in runs]
        with xp.loop(0, last, lanes) as at:
            for partial, run in zip(partials, runs, strict=True):
                run.prefetch(at, lanes, TOGETHER * p.across.stride + ahead)
                partial.value = totals.plus(partial.value, run.load(at, lanes))
        pairs = zip(partials, runs, strict=True)
        return [totals.plus(x.value, run.load(last, lanes, left), left) for x, run in pairs]


class Runs(TileLoop):
    """Vectors lie along a run of any length, so each result has a short vector of totals."""

    @property
    def slots(self) -> Value:
        return self.width * self.xp.lanes(FLOAT64)

    def partials(self, source: Spaced, first_row: Value, first: Value) -> Partials:
        xp, p, totals, variant = self.xp, self.p, self.totals, self.totals.variant
        piece = variant.depth * UNROLL * self.lanes if variant.mode in SUMS else p.run.most
        piece, each = EARLY_END_BYTES if variant.ends_early else piece, xp.lanes(FLOAT64)
        rows, length = piece_length(p.rows, first_row), piece_length(p.run, first)
        with xp.loop(0, self.width) as result, xp.loop(0, rows) as row:
            run = source.skip(result * p.across.stride + row * p.rows.stride)
            start, at = xp.variable(0), result * each
            with xp.repeat(lambda: (start.value < length) & totals.is_open(at, each)):
                partial = self._piece(run, start.value, xp.minimum(start.value + piece, length))
                yield at, folded_to(xp.astype(partial, variant.total), totals.combine, each), None
                start.value += piece

    def _plus_pair(self, partial: Value, elements: Value) -> Value:
        """Float extremes take two vectors at a time, which share the search for NaN."""
        terms, lanes = self.xp.astype(elements, partial.dtype), partial.size
        return combined(self.xp, self.totals.variant.mode, [partial, terms[:lanes], terms[lanes:]])

    def _piece(self, run: Spaced, start: Value, stop: Value) -> Value:
        xp, totals, lanes, variant = self.xp, self.totals, self.lanes, self.totals.variant
        pairs = is_float(variant.dtype) and variant.mode in EXTREMES
        wide, plus = (1 + pairs) * UNROLL * lanes, self._plus_pair if pairs else totals.plus
        partial = xp.variable(totals.nothing(lanes))
        with xp.when(start < stop & -wide):
            several = xp.variable(totals.nothing(UNROLL * lanes))
            with xp.loop(start, stop & -wide, wide) as at:
                if variant.prefetches:
                    run.prefetch(at, wide, self.p.ahead)
                several.value = plus(several.value, run.load(at, wide))
            partial.value = folded_to(several.value, totals.combine, lanes)
            totals.watch(partial.value, several.value)
        with xp.loop(stop & -wide, stop & -lanes, lanes) as at:
            partial.value = totals.plus(partial.value, run.load(at, lanes))
        left = stop & lanes - 1
        with xp.when(left > 0):
            partial.value = totals.plus(partial.value, run.load(stop - left, lanes, left), left)
        totals.watch(partial.value, partial.value)
        return partial.value

    def collapse(self) -> None:
        values, each = self.totals.values, self.xp.lanes(FLOAT64)
        with self.xp.loop(0, self.width, each) as at:
            vectors = [values.load((at + k) * each, each) for k in range(each)]
            values.store(at, _each_folded(vectors, self.totals))
