"""``relayout`` on Dask arrays. An axis that only changes its place keeps its chunks."""

import math
from collections.abc import Hashable
from dataclasses import replace

from megarray.arrays import Array, Shape
from megarray.lazy.cuts import Cuts, Lazy, bounded
from megarray.lazy.graphs import Graph, Runner
from megarray.plans.convert import PermutePlan

# An axis of the operand, its place in the plan's ``split``, and its place in the result.
Route = tuple[int, int, int]


def _places(shape: Shape) -> dict[tuple[int, int], int]:
    """Each axis by its size and that of all before it, which a reshape that keeps it keeps too."""
    return {(size, math.prod(shape[:axis])): axis for axis, size in enumerate(shape) if size > 1}


def _routes(plan: PermutePlan, shape: Shape) -> list[Route]:
    split, out = _places(plan.split), _places(plan.out_shape)
    permuted = _places(tuple(plan.split[axis] for axis in plan.axes))
    ends = {plan.axes[axis]: out[place] for place, axis in permuted.items() if place in out}
    starts = {axis: split.get(place, -1) for place, axis in _places(shape).items()}
    return [(axis, middle, ends[middle]) for axis, middle in starts.items() if middle in ends]


def _run_chunk(run: Runner, plan: PermutePlan, routes: list[Route], x: Array) -> Array:
    split, out = list(plan.split), list(plan.out_shape)
    for axis, middle, end in routes:
        split[middle] = out[end] = x.shape[axis]
    return run(replace(plan, split=tuple(split), out_shape=tuple(out)), x)


def build(plan: PermutePlan, graph: Graph, x: Lazy) -> Lazy:
    routes = _routes(plan, x.shape)
    if not routes:  # Packed weights and matrices split all their axes.
        return x.reshape(plan.split).transpose(plan.axes).reshape(plan.out_shape)
    chunks: list[Cuts] = [(size,) for size in x.shape]
    labels: list[Hashable] = [("merged", axis) for axis in range(x.ndim)]
    cuts: dict[Hashable, Cuts] = {axis: (size,) for axis, size in enumerate(plan.out_shape)}
    for axis, _, _ in routes:
        chunks[axis] = x.chunks[axis]
    for axis, _, end in routes:
        each = math.prod(map(max, chunks)) // max(chunks[axis]) * x.itemsize
        chunks[axis] = cuts[end] = bounded(chunks[axis], each, [x])
        labels[axis] = end
    return graph.layer(_run_chunk, plan, cuts, [(x.rechunk(tuple(chunks)), labels)], routes)
