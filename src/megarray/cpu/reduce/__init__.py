"""``reduce`` in one pass over an array of any strides."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, Shape
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.guard import redo_with, safe_bits
from megarray.cpu.common.strided import ANY_STEP, distance, nest_size, step_of
from megarray.cpu.common.transposed import AnyView
from megarray.cpu.reduce.kernel import PartParams, ReduceParams, reduce_tiles
from megarray.cpu.reduce.loops import Columns, Runs
from megarray.cpu.reduce.tiling import choose_tiling
from megarray.cpu.reduce.totals import TotalsParams
from megarray.cpu.reduce.variant import ReduceVariant
from megarray.cpu.runtime import Retry, Work
from megarray.cpu.runtime.retry import Step
from megarray.formulas.reduction import ReduceScales
from megarray.generic.reduce import exactly
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.reduce import ReducePlan
from megarray.sizes import ceil_div, round_up
from megarray.strides import Axis, broadcast_strides, merged

# A cost counts the bytes that could be read in the same time.
NANOSECONDS_PER_BYTE, GATHER_COST, BLOCK_COST = 0.01, 16, 512
WANTED_PARTS, SMALLEST_PART, LARGEST_PART = 64, 128 << 10, 4 << 20
READ_PER_HANDED_BYTE = 128  # A part reads so much more than it hands in.
MAX_HANDED_BYTES = 32 << 20


def _memory_order(plan: ReducePlan, strides: Shape) -> tuple[list[Axis], int, int]:
    """The axes as they lie in memory, and where their first element and its result are.

    A reduced axis is one that does not move in the result.
    """
    axes: list[Axis] = []
    origin, out_origin, out_strides = 0, 0, broadcast_strides(plan.kept_shape)
    for size, stride, out in zip(plan.shape, strides, out_strides, strict=True):
        if stride < 0:
            origin, out_origin = origin + (size - 1) * stride, out_origin + (size - 1) * out
        axes.insert(0, Axis(size, abs(stride), -out if stride < 0 else out))
    return merged(sorted(axes, key=distance)), origin, out_origin


def _dense_bytes(axes: list[Axis], itemsize: int) -> int:
    """How far the array's memory reaches without a gap."""
    reach = itemsize
    for axis in axes:
        reach *= axis.size if axis.source == reach else 1
    return reach


def _blocks_per_part(tiles: int, blocks: int, tile_cost: int, handed_bytes: int) -> int:
    part_cost = min(max(tiles * tile_cost // WANTED_PARTS, SMALLEST_PART), LARGEST_PART)
    parts = tile_cost // max(part_cost, READ_PER_HANDED_BYTE * handed_bytes)
    return ceil_div(blocks, max(1, min(parts, MAX_HANDED_BYTES // (tiles * handed_bytes))))


def _scale_table(plan: ReducePlan, qparams: QParams) -> Array:
    return np.array(ReduceScales.of(plan, qparams), FLOAT64)


class ReducePass:
    """The launch of a reduction for one set of strides."""

    def __init__(self, plan: ReducePlan, strides: Shape, threads: int, careful: bool) -> None:
        variant, *_ = variants = tuple(ReduceVariant.of(side, careful) for side in plan.sides)
        axes, origin, out_origin = _memory_order(plan, strides)
        dense_bytes = _dense_bytes(axes, plan.dtype.itemsize)
        self.tiling = tiling = choose_tiling(axes, variant)
        kind, width, side_by_side = tiling.kind, tiling.width, tiling.side_by_side
        self._kept, self._reduced = tiling.nests(axes)
        tiles, blocks = nest_size(self._kept), nest_size(self._reduced)

        stride = (tiling.across if kind is Columns else tiling.run).source
        self.step = step_of(stride, plan.dtype.itemsize)
        cost = GATHER_COST if self.step == ANY_STEP else max(stride, variant.partial.itemsize)
        tile_cost = width * (plan.count * cost + plan.out_dtype.itemsize) + blocks * BLOCK_COST
        size = variant.total.itemsize
        handed = round_up(width * size, CACHE_LINE)  # A part hands in so many bytes of totals.
        per_part = _blocks_per_part(tiles, blocks, tile_cost, handed * side_by_side)
        self.parts = parts = ceil_div(blocks, per_part)
        self._shared_tiles, self._handed_bytes = len(variants) * tiles, parts * handed
        work = Work(tiles * parts, tiles * tile_cost * NANOSECONDS_PER_BYTE)

        one_partial = blocks == side_by_side == 1 and (tiling.rows.size == 1 or kind is Columns)
        is_plain = len(variants) == tiling.across.result == 1 and not variant.divides_integers
        self.direct = one_partial and is_plain and kind is not Runs
        # Vectors of totals are read and written whole, also beyond the last one in use.
        capacity = round_up(width * (8 if kind is Runs else side_by_side), CACHE_LINE) + CACHE_LINE
        bits = safe_bits(plan.safe_magnitude) if plan.may_wrap else 0
        params = ReduceParams(
            tile=tiling.params(plan),
            totals=TotalsParams(capacity, plan.count, bits),
            parts=PartParams(parts, blocks, per_part, handed // size),
            origin=origin,
            dense_bytes=dense_bytes,
            out_origin=out_origin,
            out_step=tiling.across.result,
            results=math.prod(plan.kept_shape),
        )
        variants = tuple(own._replace(prefetches=params.tile.ahead > 0) for own in variants)
        self._launch = reduce_tiles(variants, kind, self.step, self.direct).bind(
            params,
            work if parts > 1 else work.grouped(),
            threads=1 if variant.in_order and parts > 1 else threads,
            scratch=2 * len(variants) * capacity * size,
        )
        self._scales = partial(_scale_table, plan)

    def run(self, out: Array, qparams: QParams, x: Array) -> int:
        scales = qparams.derived(self._scales)
        if self.parts == 1:
            return self._launch.run(scales, self._kept, self._reduced, out, x)
        arrivals = np.zeros(self._shared_tiles, INT64)
        totals = np.empty(self._shared_tiles * self._handed_bytes, np.uint8)
        return self._launch.run(scales, self._kept, self._reduced, out, x, arrivals, totals)


def _careful(plan: ReducePlan, strides: Shape, threads: int) -> Step:
    if plan.may_wrap:
        return partial(redo_with, exactly(plan, lambda part: prepare(part, threads).write))
    return ReducePass(plan, strides, threads, careful=True).run


def _for_box(plan: ReducePlan, threads: int, order: Shape, shape: Shape, strides: Shape) -> Step:
    box = replace(plan, axes=tuple(sorted(map(order.index, plan.axes)))).of_part(shape)
    fast = ReducePass(box, strides, threads, careful=False)
    return Retry(fast.run, partial(_careful, box, strides, threads)).run


def prepare(plan: ReducePlan, threads: int) -> Kernel:
    return Kernel("cpu.reduce", AnyView(plan, threads, partial(_for_box, plan, threads)).write)
