"""The order in which a reduction visits memory.

Results are made a *tile* at a time: up to ``width`` neighbours along one kept axis. A tile takes
its elements a *block* at a time: up to ``block`` rows along one reduced axis, and, if vectors lie
along another, ``span`` elements of that run. Where tiles are few, their blocks are shared out in
*parts*. None of this looks at the thread count, so neither does the rounding of a result.
"""

import math
from typing import NamedTuple

from megarray.arrays import Array, Shape
from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.reduce.totals import Arithmetic
from megarray.cpu.strided import (
    ANY_STEP,
    NO_AXIS,
    Axis,
    dense_strides,
    distance,
    merged,
    nest_table,
    step_of,
)
from megarray.plans.reduce import ReducePlan

SHORTEST_VECTOR = 5  # a shorter axis wastes too many lanes
TOTALS_BYTES = 16 << 10  # of one tile, to stay in the first cache
WIDE_ROW_BYTES = 1 << 10
STREAMS = 8  # distant rows that are read together, which prefetchers can follow
SPAN_BYTES = 32 << 10
WANTED_TASKS, SMALLEST_TASK_BYTES, LARGEST_TASK_BYTES = 64, 64 << 10, 4 << 20
READ_PER_PARTIAL_BYTE = 128  # a part reads so much more than it hands in
MAX_PARTIAL_BYTES = 32 << 20


class Tiling(NamedTuple):
    """The axes that the innermost loops take, and how much of each."""

    across: Axis
    width: int
    rows: Axis
    block: int
    run: Axis = NO_AXIS
    span: int = 1
    side_by_side: int = 1


class Schedule(NamedTuple):
    along_runs: bool
    step: int
    kept: Array
    reduced: Array
    tasks: int
    cost: int  # as bytes read in order
    scratch: int
    shared_tiles: int
    partial_bytes: int
    parameters: dict[str, int]


def _memory_order(plan: ReducePlan, strides: Shape) -> tuple[list[Axis], int, int]:
    """The axes as they lie in memory, and where their first element and its result are.

    A reduced axis is one that does not move in the result.
    """
    kept_shape = [1 if axis in plan.axes else size for axis, size in enumerate(plan.shape)]
    axes, origin, out_origin = [], 0, 0
    for size, stride, kept, out in zip(
        plan.shape, strides, kept_shape, dense_strides(kept_shape), strict=True
    ):
        axis = Axis(size, stride, out if kept > 1 else 0)
        if stride < 0:
            origin, out_origin = origin + (size - 1) * stride, out_origin + (kept - 1) * out
            axis = Axis(size, -stride, -axis.result)
        axes.append(axis)
    return merged(sorted(reversed(axes), key=distance)), origin, out_origin


def _take(axes: list[Axis], *, kept: bool) -> Axis:
    """Remove the innermost kept or reduced axis."""
    found = next((i for i, axis in enumerate(axes) if bool(axis.result) == kept), None)
    return NO_AXIS if found is None else axes.pop(found)


def _even_width(size: int, most: int) -> int:
    """The width of the fewest equal tiles, in whole vectors."""
    width = -(-size // -(-size // most))
    return min(size, most, width + -width % CACHE_LINE)


def _side_by_side(axes: list[Axis], how: Arithmetic) -> int:
    """How many narrow rows to take as one: a power of two."""
    if len(axes) < 2 or not axes[0].result or axes[1].result:
        return 1
    across, rows = axes[:2]
    if rows.source != across.size * across.source:
        return 1
    most = min(WIDE_ROW_BYTES * 2 // (across.size * how.partial.itemsize), rows.size // 8)
    return 1 << max(most.bit_length() - 1, 0)


def _tile_columns(across: Axis, rows: Axis, how: Arithmetic, side_by_side: int = 1) -> Tiling:
    width = _even_width(across.size, TOTALS_BYTES // max(how.total.itemsize, 2))
    if across.source > how.dtype.itemsize:  # rows may share their cache lines
        width = _even_width(width, max(SPAN_BYTES // 2 // across.source, CACHE_LINE))
    if side_by_side > 1:
        width = across.size
    far = rows.source * side_by_side > WIDE_ROW_BYTES * 2
    block = min(how.depth, STREAMS * (1 if how.dtype.itemsize > 2 else 2)) if far else how.depth
    return Tiling(across, width, rows, block, side_by_side=side_by_side)


def _tile_runs(run: Axis, across: Axis, rows: Axis, how: Arithmetic) -> Tiling:
    pitch = min(max(run.source, how.dtype.itemsize), CACHE_LINE)
    span = min(run.size, SPAN_BYTES // pitch + -(SPAN_BYTES // pitch) % 256)
    fit = max(1, SPAN_BYTES // (span * pitch))
    if distance(rows) < distance(across):
        block = min(rows.size, max(fit, SHORTEST_VECTOR))
        width = fit // block
    else:
        block, width = 1, fit
    width = max(width, SHORTEST_VECTOR if distance(across) < run.source else 1)
    return Tiling(
        across, min(across.size, width, TOTALS_BYTES // CACHE_LINE), rows, block, run, span
    )


def _tiling(axes: list[Axis], how: Arithmetic) -> Tiling:
    """Choose the axis that vectors lie along. The axes that tiles use are removed."""
    if how.in_order:
        return _tile_columns(_take(axes, kept=True), _take(axes, kept=False), how)._replace(block=1)
    if (count := _side_by_side(axes, how)) > 1:
        return _tile_columns(axes.pop(0), axes.pop(0), how, count)
    if not axes:
        return _tile_columns(NO_AXIS, NO_AXIS, how)
    best = axes.pop(max(range(len(axes)), key=lambda i: min(axes[i].size, SHORTEST_VECTOR)))
    if best.result:
        return _tile_columns(best, _take(axes, kept=False), how)
    return _tile_runs(best, _take(axes, kept=True), _take(axes, kept=False), how)


def schedule(plan: ReducePlan, strides: Shape, how: Arithmetic) -> Schedule:
    axes, origin, out_origin = _memory_order(plan, strides)
    across, width, rows, block, run, span, side_by_side = _tiling(axes, how)
    wide_rows, leftover = divmod(rows.size, side_by_side)
    rows = Axis(wide_rows, rows.source * side_by_side, 0)

    kept = [across._replace(other=1).pieces(width), *(axis for axis in axes if axis.result)]
    kept.sort(key=lambda axis: abs(axis.result))
    # Blocks have no place in the result, so they count rows and the elements of a run instead.
    reduced = [rows._replace(result=1).pieces(block), run._replace(other=1).pieces(span)]
    reduced = sorted([*reduced, *(axis for axis in axes if not axis.result)], key=distance)
    tiles, blocks = (math.prod(axis.size for axis in nest) for nest in (kept, reduced))

    along_runs = run is not NO_AXIS
    stride = (run if along_runs else across).source
    step = step_of(stride, how.dtype.itemsize)
    element_bytes = 16 if step == ANY_STEP else max(stride, how.partial.itemsize)
    tile_bytes = width * (plan.count * element_bytes + plan.out_dtype.itemsize) + 512 * blocks
    task_bytes = tiles * tile_bytes // WANTED_TASKS
    task_bytes = min(max(task_bytes, SMALLEST_TASK_BYTES), LARGEST_TASK_BYTES)
    partial_bytes = width * how.total.itemsize + -(width * how.total.itemsize) % CACHE_LINE
    parts = tile_bytes // max(task_bytes, READ_PER_PARTIAL_BYTE * partial_bytes * side_by_side)
    parts = 1 if how.in_order else max(1, min(parts, MAX_PARTIAL_BYTES // (tiles * partial_bytes)))
    blocks_per_part = -(-blocks // parts)
    parts = -(-blocks // blocks_per_part)
    tiles_per_task = 1 if parts > 1 else max(1, task_bytes // tile_bytes)
    capacity = width * (8 if along_runs else side_by_side) + 2 * CACHE_LINE & -CACHE_LINE

    parameters = {
        "origin": origin,
        "out_origin": out_origin,
        "stride": stride,
        "extent": across.size,
        "pitch": across.source,
        "out_step": across.result,
        "width": width,
        "rows": rows.size,
        "row_stride": rows.source,
        "block": block,
        "side_by_side": side_by_side,
        "leftover": leftover * width,
        "run": run.size,
        "span": span,
        "tiles": tiles,
        "tiles_per_task": tiles_per_task,
        "blocks": blocks,
        "blocks_per_part": blocks_per_part,
        "parts": parts,
        "partial_pitch": partial_bytes // how.total.itemsize,
        "capacity": capacity,
    }
    shared_tiles = tiles if parts > 1 else 0
    return Schedule(
        along_runs,
        step,
        nest_table(kept),
        nest_table(reduced),
        tasks=-(-tiles // tiles_per_task) * parts,
        cost=tiles * tile_bytes,
        scratch=2 * capacity * how.total.itemsize,
        shared_tiles=shared_tiles,
        partial_bytes=shared_tiles * parts * partial_bytes,
        parameters=parameters,
    )
