"""The loops of a reduction. ``schedule`` explains their parameters."""

from megarray.arrays import FLOAT64, INT64
from megarray.cpu.reduce.totals import (
    ARRIVALS,
    KEPT,
    PARTIALS,
    REDUCED,
    RESULT,
    SIGNALS,
    SOURCE,
    UNROLL,
    Arithmetic,
    Totals,
    stored,
)
from megarray.cpu.simd import Call, Lanes, Value, traced
from megarray.cpu.simd.squares import halved
from megarray.cpu.strided import Spaced, walk


class Columns:
    """Vectors lie along a kept axis, so each lane has a total of its own.

    Narrow rows that follow each other in memory are taken ``side_by_side``, as one wide row.
    """

    def __init__(self, xp: Lanes, call: Call, totals: Totals, width: Value) -> None:
        self.xp, self.totals, self.width = xp, totals, width
        self.lanes = xp.lanes(totals.how.partial)
        self.rows, self.block, self.row_stride = call.integers("rows block row_stride")
        self.span, self.leftover = width * call.integer("side_by_side"), call.integer("leftover")
        self.slots = self.span + self.lanes - 1 & -self.lanes

    def add_block(self, source: Spaced, first_row: Value, _: Value) -> None:
        xp, left = self.xp, self.rows - first_row
        # What does not fill a wide row follows the last block as a shorter one.
        with xp.loop(0, xp.where((left <= self.block) & (self.leftover > 0), 2, 1)) as extra:
            start = source.skip(extra * left * self.row_stride)
            rows = xp.where(extra == 0, xp.minimum(left, self.block), 1)
            span = xp.where(extra == 0, self.span, self.leftover)
            wide = UNROLL * self.lanes
            with xp.loop(0, span & -wide, wide) as column:
                self._add_strip(start, rows, column, wide, None)
            with xp.loop(span & -wide, span, self.lanes) as column:
                self._add_strip(start, rows, column, self.lanes, span - column)

    def _add_strip(
        self, source: Spaced, rows: Value, column: Value, lanes: int, count: Value | None
    ) -> None:
        totals = self.totals
        partial = self.xp.variable(totals.nothing(lanes))
        with self.xp.loop(0, rows) as row:
            elements = source.skip(row * self.row_stride).load(column, lanes, count)
            partial.value = totals.plus(partial.value, elements, count)
        totals.watch(partial.value)
        totals.add(column, partial.value)

    def collapse(self) -> None:
        xp, values, lanes = self.xp, self.totals.values, self.totals.lanes
        half = xp.variable(self.span >> 1)
        with xp.repeat(lambda: half.value >= self.width):
            with xp.loop(0, half.value, lanes) as at:
                pair = values.load(at, lanes), values.load(at + half.value, lanes)
                values.store(at, self.totals.combine(*pair))
            half.value >>= 1


class Runs:
    """Vectors lie along a reduced axis, so each result has a short vector of totals."""

    def __init__(self, xp: Lanes, call: Call, totals: Totals, width: Value) -> None:
        self.xp, self.totals, self.width = xp, totals, width
        self.lanes, self.each = xp.lanes(totals.how.partial), xp.lanes(FLOAT64)
        self.rows, self.block, self.row_stride = call.integers("rows block row_stride")
        self.run, self.span, self.pitch = call.integers("run span pitch")
        self.slots = width * self.each

    def add_block(self, source: Spaced, first_row: Value, first: Value) -> None:
        xp, totals = self.xp, self.totals
        piece = totals.how.depth * UNROLL * self.lanes
        rows = xp.minimum(self.rows - first_row, self.block)
        length = xp.minimum(self.run - first, self.span)
        with xp.loop(0, self.width) as result, xp.loop(0, rows) as row:
            run = source.skip(result * self.pitch + row * self.row_stride)
            with xp.loop(0, length, piece) as start:
                partial = self._partial(run, start, xp.minimum(start + piece, length))
                total = halved(xp.astype(partial, totals.how.total), totals.combine, self.each)
                totals.add(result * self.each, total)

    def _partial(self, run: Spaced, start: Value, stop: Value) -> Value:
        xp, totals, lanes, wide = self.xp, self.totals, self.lanes, UNROLL * self.lanes
        partial = xp.variable(totals.nothing(lanes))
        with xp.when(start < stop & -wide):
            several = xp.variable(totals.nothing(wide))
            with xp.loop(start, stop & -wide, wide) as at:
                several.value = totals.plus(several.value, run.load(at, wide))
            totals.watch(several.value)
            partial.value = halved(several.value, totals.combine, lanes)
        with xp.loop(stop & -wide, stop & -lanes, lanes) as at:
            partial.value = totals.plus(partial.value, run.load(at, lanes))
        left = stop & lanes - 1
        with xp.when(left > 0):
            partial.value = totals.plus(partial.value, run.load(stop - left, lanes, left), left)
        totals.watch(partial.value)
        return partial.value

    def collapse(self) -> None:
        values, each = self.totals.values, self.each
        with self.xp.loop(0, self.width, each) as at:
            x = values.load(at * each, each * each)
            while x.size > each:
                x = self.totals.combine(x[0::2], x[1::2])
            values.store(at, x)


def _merge_parts(
    xp: Lanes, call: Call, totals: Totals, tile: Value, part: Value, width: Value
) -> Value:
    """Hand in one part's totals. The last to do so combines all in order, and is told so."""
    parts, pitch = call.integers("parts partial_pitch")
    lanes, complete = totals.lanes, xp.variable(parts == 1)
    with xp.when(parts > 1):
        partials = call.array(PARTIALS, totals.how.total) + tile * parts * pitch
        with xp.loop(0, width, lanes) as at:
            partials.store(part * pitch + at, totals.values.load(at, lanes))
        arrivals = call.array(SIGNALS, INT64) + ARRIVALS + tile
        complete.value = arrivals.atomic("add", 1) == parts - 1
        with xp.when(complete.value):
            totals.clear(width)
            with xp.loop(0, parts) as other, xp.loop(0, width, lanes) as at:
                totals.add(at, partials.load(other * pitch + at, lanes))
            totals.settle(width)
    return complete.value


@traced
def reduce_tiles(xp: Lanes, call: Call, how: Arithmetic, along_runs: bool, step: int) -> None:
    origin = call.array(SOURCE, stored(how.dtype)).skip(call.integer("origin"))
    source = Spaced(origin, call.integer("stride"), step)
    out = call.array(RESULT, stored(how.conversion.encoding.dtype)) + call.integer("out_origin")
    tiles, tiles_per_task, extent, tile_width = call.integers("tiles tiles_per_task extent width")
    blocks, blocks_per_part, parts = call.integers("blocks blocks_per_part parts")
    out_step, totals = call.integer("out_step"), Totals(xp, call, how)
    with call.tasks() as task:
        first_tile, part = task // parts * tiles_per_task, task % parts
        tile_range = first_tile, xp.minimum(first_tile + tiles_per_task, tiles)
        block_range = part * blocks_per_part, xp.minimum((part + 1) * blocks_per_part, blocks)
        with walk(xp, call, KEPT, 3, *tile_range) as (tile, tile_offset, out_offset, position):
            width = xp.minimum(extent - position, tile_width)
            loops = (Runs if along_runs else Columns)(xp, call, totals, width)
            totals.clear(loops.slots)
            with walk(xp, call, REDUCED, 3, *block_range) as (_, block_offset, row, first):
                loops.add_block(source.skip(tile_offset + block_offset), row, first)
            totals.settle(loops.slots)
            loops.collapse()
            with xp.when(_merge_parts(xp, call, totals, tile, part, width)):
                totals.store(out + out_offset, out_step, width)
