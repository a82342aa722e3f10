"""The order in which a reduction visits memory.

Results are made a *tile* at a time: up to ``width`` neighbours along one kept axis. A tile takes
its elements a *block* at a time: up to ``block`` rows along one reduced axis, and, if vectors lie
along another, ``span`` elements of that *run*. Where tiles are few, their blocks are shared out in
*parts*. None of this looks at the thread count, so neither does the rounding of a result.
"""

import math
from typing import NamedTuple

from megarray.arrays import Array, Shape
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.strided import (
    ANY_STEP,
    NO_AXIS,
    Axis,
    dense_strides,
    distance,
    is_crowded,
    merged,
    nest_table,
    step_of,
)
from megarray.cpu.reduce.arithmetic import INT16, UNROLL, Arithmetic
from megarray.cpu.reduce.loops import TOGETHER, Columns, Loop, Runs, ShortRuns
from megarray.cpu.runtime.results import CACHED_BYTES
from megarray.cpu.targets import current_target
from megarray.plans.reduce import ReducePlan
from megarray.sizes import ceil_div, even_part, floor_power, round_up

SHORTEST_VECTOR = 5  # a shorter axis wastes too many lanes
TOTALS_BYTES = 32 << 10  # of one tile
WIDE_ROW_BYTES = 2 << 10
RUN_AHEAD_BYTES, ROW_AHEAD_BYTES = 16 << 10, 512
STREAMS = 16  # distant rows that are read together, which prefetchers can follow
BLOCK_BYTES = 32 << 10
# Work is counted in the bytes that could be read in its time.
GATHER_COST, BLOCK_COST = 16, 512
WANTED_TASKS, SMALLEST_TASK, LARGEST_TASK = 64, 128 << 10, 4 << 20
READ_PER_PARTIAL_BYTE = 128  # a part reads so much more than it hands in
MAX_PARTIAL_BYTES = 32 << 20


class Tiling(NamedTuple):
    """The axes that the innermost loops take, and how much of each."""

    loop: type[Loop]
    across: Axis
    width: int
    rows: Axis
    block: int
    run: Axis = NO_AXIS
    span: int = 1
    side_by_side: int = 1


class Schedule(NamedTuple):
    loop: type[Loop]
    step: int
    direct: bool
    kept: Array
    reduced: Array
    tasks: int
    cost: int
    scratch: int
    shared_tiles: int
    partial_bytes: int
    parameters: dict[str, int]


def _memory_order(plan: ReducePlan, strides: Shape) -> tuple[list[Axis], int, int]:
    """The axes as they lie in memory, and where their first element and its result are.

    A reduced axis is one that does not move in the result.
    """
    axes: list[Axis] = []
    origin = out_origin = 0
    for size, stride, kept, out in zip(
        plan.shape, strides, plan.kept_shape, dense_strides(plan.kept_shape), strict=True
    ):
        axis = Axis(size, stride, out if kept > 1 else 0)
        if stride < 0:
            origin, out_origin = origin + (size - 1) * stride, out_origin + (kept - 1) * out
            axis = Axis(size, -stride, -axis.result)
        axes.insert(0, axis)
    return merged(sorted(axes, key=distance)), origin, out_origin


def _dense_bytes(axes: list[Axis], itemsize: int) -> int:
    """How far the array's memory reaches without a gap."""
    reach = itemsize
    for axis in axes:
        reach *= axis.size if axis.source == reach else 1
    return reach


def _take(axes: list[Axis], *, kept: bool) -> Axis:
    """Remove the innermost kept or reduced axis."""
    found = next((i for i, axis in enumerate(axes) if bool(axis.result) == kept), None)
    return NO_AXIS if found is None else axes.pop(found)


def _side_by_side(axes: list[Axis], how: Arithmetic) -> int:
    """How many narrow rows to take as one: a power of two."""
    if len(axes) < 2 or not axes[0].result or axes[1].result:
        return 1
    across, rows = axes[:2]
    if rows.source != across.size * across.source:
        return 1
    most = min(WIDE_ROW_BYTES // (across.size * how.partial.itemsize), rows.size // 8)
    return floor_power(most)


def _tile_columns(across: Axis, rows: Axis, how: Arithmetic, side_by_side: int = 1) -> Tiling:
    most = TOTALS_BYTES // max(how.total.itemsize, 2)
    if across.source > how.dtype.itemsize:  # rows may share their cache lines
        most = min(most, BLOCK_BYTES // 2 // across.source)
    width = even_part(across.size, most, UNROLL * CACHE_LINE // how.partial.itemsize)
    width = across.size if side_by_side > 1 else min(width, across.size)
    block = how.depth
    if rows.source * side_by_side > WIDE_ROW_BYTES:
        block = STREAMS // 2 if is_crowded(rows.source) else STREAMS
    return Tiling(Columns, across, width, rows, block, side_by_side=side_by_side)


def _is_short(run: Axis, how: Arithmetic) -> bool:
    """Whether a whole run fits one partial total, and gains by sharing its fold with others."""
    if how.partial == INT16 or how.ends_early:
        return run.size <= UNROLL * how.depth
    return run.size * how.partial.itemsize <= how.depth * current_target().vector_bytes


def _tile_runs(run: Axis, across: Axis, rows: Axis, how: Arithmetic) -> Tiling:
    pitch = min(max(run.source, how.dtype.itemsize), CACHE_LINE)
    span = min(run.size, round_up(BLOCK_BYTES // pitch, UNROLL * CACHE_LINE))
    fit = max(1, BLOCK_BYTES // (span * pitch))
    block = min(rows.size, max(fit, SHORTEST_VECTOR)) if distance(rows) < distance(across) else 1
    width = min(fit // block, TOTALS_BYTES // 2 // CACHE_LINE)
    short = across.size >= TOGETHER and span == run.size and _is_short(run, how)
    if short or distance(across) < run.source:
        width = round_up(max(width, 1), TOGETHER)
    width = min(max(width, 1), across.size)
    return Tiling(ShortRuns if short else Runs, across, width, rows, block, run, span)


def _tiling(axes: list[Axis], how: Arithmetic) -> Tiling:
    """Choose the axis that vectors lie along. The axes that tiles use are removed."""
    if how.in_order or not axes:
        return _tile_columns(_take(axes, kept=True), _take(axes, kept=False), how)._replace(block=1)
    if (count := _side_by_side(axes, how)) > 1:
        return _tile_columns(axes.pop(0), axes.pop(0), how, count)
    best = axes.pop(max(range(len(axes)), key=lambda i: min(axes[i].size, SHORTEST_VECTOR)))
    if best.result:
        return _tile_columns(best, _take(axes, kept=False), how)
    return _tile_runs(best, _take(axes, kept=True), _take(axes, kept=False), how)


def _ahead(plan: ReducePlan, loop: type[Loop], rows: Axis, block: int) -> int:
    """The bytes from what is read to what is prefetched, or 0 for an array that may be cached."""
    pauses = loop is Runs and len(plan.sides) > 1  # while a block is taken again
    if math.prod(plan.shape) * plan.dtype.itemsize <= CACHED_BYTES and not pauses:
        return 0
    if loop is not Columns:
        return RUN_AHEAD_BYTES
    return block * rows.source if rows.source <= 2 * WIDE_ROW_BYTES else ROW_AHEAD_BYTES


def _shares(tiles: int, blocks: int, tile_cost: int, partial_bytes: int) -> dict[str, int]:
    """How tiles and their blocks become tasks."""
    task_cost = min(max(tiles * tile_cost // WANTED_TASKS, SMALLEST_TASK), LARGEST_TASK)
    parts = tile_cost // max(task_cost, READ_PER_PARTIAL_BYTE * partial_bytes)
    blocks_per_part = ceil_div(
        blocks, max(1, min(parts, MAX_PARTIAL_BYTES // (tiles * partial_bytes)))
    )
    parts = ceil_div(blocks, blocks_per_part)
    each = 1 if parts > 1 else max(1, task_cost // tile_cost)
    return {
        "turns": tiles,
        "each": each,
        "blocks": blocks,
        "blocks_per_part": blocks_per_part,
        "parts": parts,
    }


def schedule(plan: ReducePlan, strides: Shape, how: Arithmetic) -> Schedule:
    axes, origin, out_origin = _memory_order(plan, strides)
    dense_bytes = _dense_bytes(axes, how.dtype.itemsize)
    loop, across, width, rows, block, run, span, side_by_side = _tiling(axes, how)
    wide_rows, leftover = divmod(rows.size, side_by_side)
    rows = Axis(wide_rows, rows.source * side_by_side, 0)

    kept = [across._replace(other=1).pieces(width), *(axis for axis in axes if axis.result)]
    kept.sort(key=lambda axis: abs(axis.result))
    # Blocks have no place in the result, so they count rows and the elements of a run instead.
    reduced = [rows._replace(result=1).pieces(block), run._replace(other=1).pieces(span)]
    reduced = sorted([*reduced, *(axis for axis in axes if not axis.result)], key=distance)
    tiles, blocks = (math.prod(axis.size for axis in nest) for nest in (kept, reduced))

    stride = (across if loop is Columns else run).source
    step = step_of(stride, how.dtype.itemsize)
    element_cost = GATHER_COST if step == ANY_STEP else max(stride, how.partial.itemsize)
    sides = len(plan.sides)
    tile_cost = width * (plan.count * element_cost + plan.out_dtype.itemsize) + blocks * BLOCK_COST
    partial_bytes = round_up(width * how.total.itemsize, CACHE_LINE)
    shares = _shares(tiles, blocks, tile_cost, partial_bytes * side_by_side)
    shared_tiles = sides * tiles if shares["parts"] > 1 else 0
    # Vectors of totals are read and written whole, also beyond the last one in use.
    capacity = round_up(width * (8 if loop is Runs else side_by_side), CACHE_LINE) + CACHE_LINE
    one_partial = blocks == 1 and side_by_side == 1 and (rows.size == 1 or loop is Columns)
    direct = one_partial and loop is not Runs and sides == 1
    return Schedule(
        loop,
        step,
        direct and across.result == 1 and not how.divides_integers,
        nest_table(kept),
        nest_table(reduced),
        tasks=ceil_div(tiles, shares["each"]) * shares["parts"],
        cost=tiles * tile_cost,
        scratch=2 * sides * capacity * how.total.itemsize,
        shared_tiles=shared_tiles,
        partial_bytes=shared_tiles * shares["parts"] * partial_bytes,
        parameters={
            **shares,
            "origin": origin,
            "dense_bytes": dense_bytes,
            "out_origin": out_origin,
            "stride": stride,
            "extent": across.size,
            "pitch": across.source,
            "results": math.prod(plan.kept_shape),
            "out_step": across.result,
            "width": width,
            "rows": rows.size,
            "row_stride": rows.source,
            "block": block,
            "ahead": _ahead(plan, loop, rows, block),
            "side_by_side": side_by_side,
            "leftover": leftover * width,
            "run": run.size,
            "span": span,
            "partial_pitch": partial_bytes // how.total.itemsize,
            "capacity": capacity,
        },
    )
