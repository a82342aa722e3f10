"""The ways to take a block of elements into the totals of a tile.

``schedule`` explains the parameters.
"""

from collections.abc import Callable, Sequence

from megarray.arrays import FLOAT64
from megarray.cpu.common.strided import AHEAD_BYTES, Spaced
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.shuffles import concatenate, folded_to
from megarray.cpu.reduce.arithmetic import SUMS, UNROLL
from megarray.cpu.reduce.totals import Totals
from megarray.cpu.runtime import Call

TOGETHER = 8  # short runs that are summed at the same time
EARLY_END_BYTES = 512  # of a run, between looks at whether its result is decided

# Takes a place among the totals, partial totals for there, and how many are real if not all.
Sink = Callable[[Value, Value, Value | None], None]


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


class Loop:
    """The work on a tile of ``width`` results, which takes ``slots`` totals.

    Partial totals are added to those, unless there is a ``sink`` for them.
    """

    def __init__(
        self, xp: Lanes, call: Call, totals: Totals, width: Value, sink: Sink | None = None
    ) -> None:
        self.xp, self.totals, self.width, self.slots = xp, totals, width, width
        self.sink = sink or (lambda at, partial, _: totals.add(at, partial))
        self.lanes = xp.lanes(totals.how.partial)
        self.rows, self.block, self.row_stride = call.integers("rows block row_stride")
        self.run, self.span, self.pitch, self.ahead = call.integers("run span pitch ahead")

    def add_block(self, source: Spaced, first_row: Value, first: Value) -> None:
        """Take the block that starts at ``source``, at that row and element of its run."""
        raise NotImplementedError

    def collapse(self) -> None:
        """Leave one total for each result, at the start."""


class Columns(Loop):
    """Vectors lie along the kept axis, so each lane has a total of its own.

    Narrow rows that follow each other in memory are taken ``side_by_side``, as one wide row.
    """

    def __init__(
        self, xp: Lanes, call: Call, totals: Totals, width: Value, sink: Sink | None = None
    ) -> None:
        super().__init__(xp, call, totals, width, sink)
        self.slots, self.leftover = width * call.integer("side_by_side"), call.integer("leftover")

    def add_block(self, source: Spaced, first_row: Value, first: Value) -> None:
        xp, left, wide = self.xp, self.rows - first_row, UNROLL * self.lanes
        # What does not fill a wide row follows the last block as a shorter one.
        with xp.loop(0, xp.where((left <= self.block) & (self.leftover > 0), 2, 1)) as extra:
            start = source.skip(extra * left * self.row_stride)
            rows = xp.where(extra == 0, xp.minimum(left, self.block), 1)
            length = xp.where(extra == 0, self.slots, self.leftover)
            with xp.loop(0, length & -wide, wide) as column:
                self._add_strip(start, rows, column, wide, None)
            with xp.loop(length & -wide, length, self.lanes) as column:
                self._add_strip(start, rows, column, self.lanes, length - column)

    def _add_strip(
        self, source: Spaced, rows: Value, column: Value, lanes: int, count: Value | None
    ) -> None:
        totals = self.totals
        partial = self.xp.variable(totals.nothing(lanes))
        with self.xp.loop(0, rows) as row:
            line = source.skip(row * self.row_stride)
            with self.xp.when(self.ahead != 0, likely=False):
                line.prefetch(column, lanes, self.ahead)
            partial.value = totals.plus(partial.value, line.load(column, lanes, count), count)
        totals.watch(partial.value, partial.value)
        self.sink(column, partial.value, count)

    def collapse(self) -> None:
        xp, values, lanes = self.xp, self.totals.values, self.totals.lanes
        half = xp.variable(self.slots >> 1)
        with xp.repeat(lambda: half.value >= self.width):
            with xp.loop(0, half.value, lanes) as at:
                pair = values.load(at, lanes), values.load(at + half.value, lanes)
                values.store(at, self.totals.combine(*pair))
            half.value >>= 1


class ShortRuns(Loop):
    """Vectors lie along a run that fits one partial total. Several runs share the folding."""

    def add_block(self, source: Spaced, first_row: Value, first: Value) -> None:
        xp, rows = self.xp, self.xp.minimum(self.rows - first_row, self.block)
        with xp.loop(0, rows) as row, xp.loop(0, self.width, TOGETHER) as result:
            start = source.skip(row * self.row_stride + result * self.pitch)
            left = self.width - result
            # Beyond the tile's end, its last run is read again.
            offsets = [
                xp.minimum(k * self.pitch, (left - 1) * self.pitch) for k in range(1, TOGETHER)
            ]
            partials = self._partials([start, *map(start.skip, offsets)])
            folded = _each_folded(partials, self.totals)
            self.totals.watch(folded, *partials)
            self.sink(result, folded, left)

    def _partials(self, runs: list[Spaced]) -> list[Value]:
        xp, totals, lanes = self.xp, self.totals, self.lanes
        last = self.run - 1 & -lanes
        left, nothing = self.run - last, totals.nothing(lanes)
        partials = [xp.variable(nothing) for _ in runs]
        with xp.loop(0, last, lanes) as at:
            for partial, run in zip(partials, runs, strict=True):
                run.skip(TOGETHER * self.pitch).prefetch(
                    at, lanes, xp.maximum(self.ahead, AHEAD_BYTES)
                )
                partial.value = totals.plus(partial.value, run.load(at, lanes))
        for partial, run in zip(partials, runs, strict=True):
            partial.value = totals.plus(partial.value, run.load(last, lanes, left), left)
        return [partial.value for partial in partials]


class Runs(Loop):
    """Vectors lie along a run of any length, so each result has a short vector of totals."""

    def __init__(
        self, xp: Lanes, call: Call, totals: Totals, width: Value, sink: Sink | None = None
    ) -> None:
        super().__init__(xp, call, totals, width, sink)
        self.each = xp.lanes(FLOAT64)
        self.slots = width * self.each

    def add_block(self, source: Spaced, first_row: Value, first: Value) -> None:
        xp, totals = self.xp, self.totals
        piece = totals.how.depth * UNROLL * self.lanes if totals.how.mode in SUMS else self.span
        piece = EARLY_END_BYTES if totals.how.ends_early else piece
        rows = xp.minimum(self.rows - first_row, self.block)
        length = xp.minimum(self.run - first, self.span)
        with xp.loop(0, self.width) as result, xp.loop(0, rows) as row:
            run = source.skip(result * self.pitch + row * self.row_stride)
            start, at = xp.variable(0), result * self.each
            with xp.repeat(lambda: (start.value < length) & totals.is_open(at, self.each)):
                partial = self._partial(run, start.value, xp.minimum(start.value + piece, length))
                total = folded_to(xp.astype(partial, totals.how.total), totals.combine, self.each)
                self.sink(at, total, None)
                start.value += piece

    def _partial(self, run: Spaced, start: Value, stop: Value) -> Value:
        xp, totals, lanes, pairs = self.xp, self.totals, self.lanes, self.totals.how.takes_pairs
        wide, plus = (1 + pairs) * UNROLL * lanes, totals.plus_pair if pairs else totals.plus
        partial = xp.variable(totals.nothing(lanes))
        with xp.when(start < stop & -wide):
            several = xp.variable(totals.nothing(UNROLL * lanes))
            with xp.loop(start, stop & -wide, wide) as at:
                with xp.when(self.ahead != 0, likely=False):
                    run.prefetch(at, wide, self.ahead)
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
        values, each = self.totals.values, self.each
        with self.xp.loop(0, self.width, each) as at:
            vectors = [values.load((at + k) * each, each) for k in range(each)]
            values.store(at, _each_folded(vectors, self.totals))
