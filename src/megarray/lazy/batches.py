"""Operators that treat each image of a batch on its own, so that chunks are runs of images."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

from megarray.arrays import Array
from megarray.lazy.cuts import Cuts, Labelled, Lazy, bounded, chunked, is_lazy, shared
from megarray.lazy.graphs import Graph, Runner
from megarray.plans.base import Plan


def image_bytes(plan: Plan) -> int:
    """The size of one image of the result."""
    return math.prod(plan.out_shape[1:]) * plan.out_dtype.itemsize


def batch_cuts(plan: Plan, followers: Sequence[Any]) -> Cuts:
    """The first Dask operand's runs of images, split if whole images make them too large."""
    given = [x for x in followers if x is not None]
    cuts = next((x.chunks[0] for x in given if is_lazy(x)), given[0].shape[:1])
    return bounded(cuts, max(image_bytes(plan), *(x.nbytes / x.shape[0] for x in given)), given)


def by_batch(
    function: Callable[..., Array],
    plan: Plan,
    graph: Graph,
    cuts: Cuts,
    operands: Sequence[Any],
    follow: Sequence[bool],
) -> Lazy:
    """Run ``function`` on each run of images. Operands either ``follow`` the batch or are whole."""

    def along_batch(x: Array) -> Labelled:
        x = chunked(x, (cuts, *x.shape[1:]))
        return x, ["batch", *((x.name, axis) for axis in range(1, x.ndim))]

    labelled = [
        along_batch(x) if follows and x is not None else shared(x)
        for x, follows in zip(operands, follow, strict=True)
    ]
    rest: dict[Hashable, Cuts] = {axis: (size,) for axis, size in enumerate(plan.out_shape[1:])}
    return graph.layer(function, plan, {"batch": cuts, **rest}, labelled)


def run_images(run: Runner, plan: Any, images: Array, *rest: Any) -> Array:
    n = images.shape[0]
    return run(replace(plan, batch=n, out_shape=(n, *plan.out_shape[1:])), images, *rest)


def images(plan: Plan, graph: Graph, x: Lazy) -> Lazy:
    """Any plan with a ``batch`` and one operand."""
    return by_batch(run_images, plan, graph, batch_cuts(plan, [x]), [x], [True])
