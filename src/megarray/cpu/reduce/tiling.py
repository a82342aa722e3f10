"""The order in which a reduction visits memory.

Results are made a *tile* at a time: up to ``width`` neighbours along one kept axis. A tile takes
its elements a *block* at a time: up to ``block`` rows along one reduced axis, and, if vectors lie
along another, ``span`` elements of that *run*. Where tiles are few, their blocks are shared out in
*parts*. None of this looks at the thread count, so neither does the rounding of a result.
"""

import math
from typing import NamedTuple

from megarray.arrays import Array
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.strided import NO_AXIS, distance, is_crowded, nest_table
from megarray.cpu.reduce.loops import (
    TOGETHER,
    Columns,
    CutAxis,
    Runs,
    ShortRuns,
    TileLoop,
    TileParams,
)
from megarray.cpu.reduce.variant import INT16, UNROLL, ReduceVariant
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.reduce import ReducePlan
from megarray.sizes import even_part, floor_power, round_up
from megarray.strides import Axis

SHORTEST_VECTOR = 5  # A shorter axis wastes too many lanes.
BLOCK_BYTES = floor_power(current_tuning().caches.l1)  # A tile's totals have this limit too.
PREFETCHED_FROM = current_tuning().caches.l3 // 2  # An array of fewer bytes may be cached.
WIDE_ROW_BYTES = 2 << 10
RUN_AHEAD_BYTES, ROW_AHEAD_BYTES = 16 << 10, 512
STREAMS = 16  # Prefetchers can follow so many distant rows that are read together.


class Tiling(NamedTuple):
    """The axes that the innermost loops take, and how much of each."""

    kind: type[TileLoop]
    across: Axis
    width: int
    rows: Axis
    block: int
    run: Axis = NO_AXIS
    span: int = 1
    side_by_side: int = 1

    @property
    def wide_rows(self) -> Axis:
        return Axis(self.rows.size // self.side_by_side, self.rows.source * self.side_by_side, 0)

    def nests(self, others: list[Axis]) -> tuple[Array, Array]:
        """The tables of the tiles, and of the blocks of each, given the remaining axes."""
        kept = [self.across._replace(other=1).pieces(self.width), *(a for a in others if a.result)]
        # Blocks have no place in the result, so they count rows and the elements of a run instead.
        rows, run = self.wide_rows._replace(result=1), self.run._replace(other=1)
        reduced = (
            rows.pieces(self.block),
            run.pieces(self.span),
            *(a for a in others if not a.result),
        )
        kept.sort(key=lambda axis: abs(axis.result))
        return nest_table(kept), nest_table(sorted(reduced, key=distance))

    def params(self, plan: ReducePlan) -> TileParams[int]:
        rows, ahead = self.wide_rows, RUN_AHEAD_BYTES
        pauses = self.kind is Runs and len(plan.sides) > 1  # Reading waits for the second side.
        if math.prod(plan.shape) * plan.dtype.itemsize <= PREFETCHED_FROM and not pauses:
            ahead = 0
        elif self.kind is Columns:
            is_near = rows.source <= 2 * WIDE_ROW_BYTES
            ahead = self.block * rows.source if is_near else ROW_AHEAD_BYTES
        return TileParams(
            across=CutAxis(self.across.size, self.across.source, self.width),
            rows=CutAxis(rows.size, rows.source, self.block),
            run=CutAxis(self.run.size, self.run.source, self.span),
            side_by_side=self.side_by_side,
            leftover=self.rows.size % self.side_by_side * self.width,
            ahead=ahead,
        )


def _take(axes: list[Axis], *, kept: bool) -> Axis:
    """Remove the innermost kept or reduced axis."""
    found = next((i for i, axis in enumerate(axes) if bool(axis.result) == kept), None)
    return NO_AXIS if found is None else axes.pop(found)


def _is_shallow(rows: Axis, variant: ReduceVariant) -> bool:
    """Whether one partial total holds a whole column of bytes, as in global pooling."""
    return variant.partial == INT16 and rows.size <= UNROLL * variant.depth


def _side_by_side(axes: list[Axis], variant: ReduceVariant) -> int:
    """How many narrow rows to take as one: a power of two."""
    across, rows, *_ = *axes, NO_AXIS
    if not across.result or rows.result or rows.source != across.size * across.source:
        return 1
    if _is_shallow(rows, variant) and across.size >= UNROLL * current_target().lanes(INT16):
        return 1
    fit = WIDE_ROW_BYTES // (across.size * variant.partial.itemsize)
    return floor_power(min(fit, rows.size // 8))


def _columns(across: Axis, rows: Axis, variant: ReduceVariant, side_by_side: int = 1) -> Tiling:
    most = BLOCK_BYTES // max(variant.total.itemsize, 2)
    if across.source > variant.dtype.itemsize:  # Rows may share their cache lines.
        most = min(most, BLOCK_BYTES // 2 // across.source)
    width = even_part(across.size, most, UNROLL * CACHE_LINE // variant.partial.itemsize)
    width = across.size if side_by_side > 1 else min(width, across.size)
    block = UNROLL * variant.depth if _is_shallow(rows, variant) else variant.depth
    if rows.source * side_by_side > WIDE_ROW_BYTES:
        block = STREAMS // 2 if is_crowded(rows.source) else STREAMS
    return Tiling(Columns, across, width, rows, block, side_by_side=side_by_side)


def _is_short(run: Axis, variant: ReduceVariant) -> bool:
    """Whether a whole run fits one partial total, and gains by sharing its fold with others."""
    if variant.partial == INT16 or variant.ends_early:
        return run.size <= UNROLL * variant.depth
    return run.size <= variant.depth * current_target().lanes(variant.partial)


def _runs(run: Axis, across: Axis, rows: Axis, variant: ReduceVariant) -> Tiling:
    pitch = min(max(run.source, variant.dtype.itemsize), CACHE_LINE)
    span = min(run.size, round_up(BLOCK_BYTES // pitch, UNROLL * CACHE_LINE))
    fit = max(1, BLOCK_BYTES // (span * pitch))
    block = min(rows.size, max(fit, SHORTEST_VECTOR)) if distance(rows) < distance(across) else 1
    width = max(1, min(fit // block, BLOCK_BYTES // 2 // CACHE_LINE))
    short = across.size >= TOGETHER and span == run.size and _is_short(run, variant)
    if short or distance(across) < run.source:
        width = round_up(width, TOGETHER)
    return Tiling(
        ShortRuns if short else Runs, across, min(width, across.size), rows, block, run, span
    )


def choose_tiling(axes: list[Axis], variant: ReduceVariant) -> Tiling:
    """Choose the axis that vectors lie along. The ``axes`` that tiles use are removed."""
    if variant.in_order or not axes:
        return _columns(_take(axes, kept=True), _take(axes, kept=False), variant)._replace(block=1)
    if (count := _side_by_side(axes, variant)) > 1:
        return _columns(axes.pop(0), axes.pop(0), variant, count)
    best = axes.pop(max(range(len(axes)), key=lambda i: min(axes[i].size, SHORTEST_VECTOR)))
    if best.result:
        return _columns(best, _take(axes, kept=False), variant)
    return _runs(best, _take(axes, kept=True), _take(axes, kept=False), variant)
