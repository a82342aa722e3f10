"""Every operator on Dask arrays: a plan is cut into plans of chunks, and Dask runs those."""

from collections.abc import Callable, Sequence
from typing import Any

from megarray.arrays import Array
from megarray.lazy import (
    add,
    adjoints,
    batches,
    composite,
    convert,
    filter,
    matmul,
    permute,
    reduce,
    resampling,
    sliding,
)
from megarray.lazy.cuts import without_empty_chunks
from megarray.lazy.graphs import Graph
from megarray.plans.base import Plan

__all__ = ["Graph", "build"]

BUILDERS: dict[str, Callable[..., Array]] = {
    "add": add.build,
    "bordered": composite.bordered,
    "conv": sliding.conv,
    "conv_transpose": adjoints.conv_transpose,
    "convert": convert.build,
    "dct": batches.images,
    "filter": filter.build,
    "float_pool": sliding.pool,
    "fold": batches.images,
    "idct": batches.images,
    "matmul": matmul.build,
    "permute": permute.build,
    "pool": sliding.pool,
    "reduce": reduce.build,
    "resize": resampling.build,
    "signals": composite.signals,
    "warp": resampling.build,
    "weight_grad": adjoints.weight_grad,
    "windows": batches.images,
}


def build(plan: Plan, graph: Graph, operands: Sequence[Any]) -> Array:
    """The Dask array of a plan's result, from a kernel's operands of which some are Dask arrays."""
    operands = list(map(without_empty_chunks, operands))
    if 0 in plan.out_shape:
        return graph.empty(plan)
    if any(x is not None and 0 in x.shape for x in operands):
        return graph.whole(plan, *operands)
    return BUILDERS[plan.family](plan, graph, *operands)
