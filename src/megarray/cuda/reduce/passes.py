"""How a reduction's elements are shared among passes, blocks and threads."""

import math
from typing import NamedTuple

import numpy as np

from megarray.arrays import Array, DType
from megarray.cuda.arguments import VECTOR_BYTES, divisor, narrow, struct, vector_length
from megarray.cuda.launch import BLOCK_THREADS, WARP_LANES
from megarray.plans.reduce import ReducePlan
from megarray.sizes import ceil_div
from megarray.strides import Axis, broadcast_strides, dense_strides, merged

# The numbers below are fixed, not read from the device, so that every GPU adds in the same order.
BUSY_BLOCKS = 1056  # Each multiprocessor of an H100 then has eight.
LANE_LOADS = 8  # A lane is added only for so many loads.
PART_LOADS = 16  # A block is added only for so many loads in each lane.
COALESCED_BYTES = 64  # Unaligned runs must be so long, and aligned ones half, to fill most sectors.
FOLDED_ROWS = 4096  # Fewer rows are not worth a further pass.


class Extents(NamedTuple):
    """A dense array as four axes, alternately kept and reduced, after a kept axis of ``slabs``."""

    slabs: int
    sizes: tuple[int, int, int, int]
    along: bool  # The last axis is reduced.

    @staticmethod
    def of(plan: ReducePlan) -> "Extents | None":
        steps = dense_strides(plan.shape), broadcast_strides(plan.kept_shape)
        axes = merged(reversed([*map(Axis, plan.shape, *steps)]))
        runs, along = [axis.size for axis in reversed(axes)], bool(axes) and not axes[0].result
        if along and len(runs) == 1:  # A lone run becomes a column, which can be folded.
            runs, along = [*runs, 1], False
        *beyond, a, b, c, d = [1, 1, 1, 1, *runs]
        fits = len(runs) <= (4 if along else 5)
        return Extents(math.prod(beyond), (a, b, c, d), along) if fits else None


class Pass(NamedTuple):
    """One launch."""

    kernel: str
    variant: tuple[int, ...]  # For ``reduce``: a vector's elements, and whether they are reduced.
    blocks: int
    shape: Array
    rest: Extents | None  # The next pass, if there is one, reads this.


def _fold(extents: Extents, dtype: DType) -> int:
    """How many rows to take as one, so that rows such as RGB pixels fill whole vectors."""
    outer_rows, outer, rows, width = extents.sizes
    fold = vector_length(dtype) // vector_length(dtype, width)
    aligned = rows % fold == 0 or extents.slabs == outer_rows == outer == 1
    pays = dtype.itemsize < 8 and outer_rows * rows >= FOLDED_ROWS
    return fold if pays and aligned and not extents.along else 1


def _axis_pair(sizes: list[int], steps: list[int]) -> Array:
    return struct(
        outer_step=np.int64(steps[0]),
        inner_step=np.int64(steps[1]),
        inner=divisor(sizes[1]),
    )


def _block_shape(
    along: bool, results: int, width: int, loads: int, load_bytes: int
) -> tuple[int, int]:
    """(lanes, columns), such that a warp's loads are neighbours."""
    run = load_bytes * (1 if along else width)  # A lane and the columns beside it load so much.
    coalescing = ceil_div(COALESCED_BYTES // (1 if run % VECTOR_BYTES else 2), run)
    wanted = max(1, loads // LANE_LOADS, min(coalescing, loads))
    if along:
        lanes = min(1 << wanted.bit_length() - 1, BLOCK_THREADS)
    else:
        lanes = min(wanted, BLOCK_THREADS // min(width, WARP_LANES))
    return lanes, min(BLOCK_THREADS // lanes, results)


def next_pass(extents: Extents, dtype: DType) -> Pass:
    """The pass that reads an array of ``dtype``."""
    (a, b, c, d), along, fold = extents.sizes, extents.along, _fold(extents, dtype)
    length = vector_length(dtype, d * fold)
    sizes = [a, b, c // fold, d * fold // length]
    steps = [b * c * d, c * d, d * fold, length]
    kept, reduced = (slice(start, None, 2) for start in ((0, 1) if along else (1, 0)))
    results, loads = extents.slabs * math.prod(sizes[kept]), math.prod(sizes[reduced])
    lanes, columns = _block_shape(along, results, sizes[kept][1], loads, length * dtype.itemsize)
    groups = ceil_div(results, columns)
    parts = max(1, min(BUSY_BLOCKS // groups, loads // (lanes * PART_LOADS)))
    narrow(results + BLOCK_THREADS)
    narrow(loads + 4 * lanes * parts)
    shape = struct(
        kept=_axis_pair(sizes[kept], steps[kept]),
        reduced=_axis_pair(sizes[reduced], steps[reduced]),
        slab_step=np.int64(a * b * c * d),
        slab=divisor(results // extents.slabs),
        parts=divisor(parts),
        neighbours=divisor(lanes if along else columns),
        lanes=lanes,
        columns=columns,
        results=results,
        loads=loads,
        tail=c % fold * d,
    )
    outer, inner = [a, b, c, d][kept]
    rest = (
        Extents(1, (1, extents.slabs * outer, parts * fold, inner), False)
        if parts * fold > 1
        else None
    )
    return Pass("reduce", (length, along), groups * parts, shape, rest)
