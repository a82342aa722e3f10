"""The adjoints of ``conv2d`` on Dask arrays, whose chunks are runs of whole images."""

from collections.abc import Hashable
from typing import Any

from megarray.arrays import Array, DType, cast, namespace
from megarray.lazy.batches import batch_cuts, by_batch, run_images
from megarray.lazy.cuts import Cuts, bounded, chunked, is_lazy
from megarray.lazy.graphs import Graph, Runner
from megarray.lazy.trees import joined
from megarray.plans.adjoints import ConvTransposePlan, WeightGradPlan


def conv_transpose(
    plan: ConvTransposePlan, graph: Graph, x: Array, weight: Any, bias: Array, residual: Array
) -> Array:
    full_bias = plan.epilogue.full_bias
    cuts = batch_cuts(plan, [x, residual, bias if full_bias else None])
    operands = [x, weight, bias, residual]
    return by_batch(run_images, plan, graph, cuts, operands, [True, False, full_bias, True])


def _run_partial(run: Runner, plan: WeightGradPlan, images: Array, grads: Array) -> Array:
    return run(plan.of_images(images.shape[0]), images, grads)[None, ...]


def _rounded(total: Array, dtype: DType) -> Array:
    return cast(namespace(total), total, dtype)


def weight_grad(plan: WeightGradPlan, graph: Graph, images: Array, grads: Array) -> Array:
    """Each run of images has its own gradient, and a tree adds those."""
    operands = images, grads
    cuts = next(x.chunks[0] for x in operands if is_lazy(x))
    cuts = bounded(cuts, max(x.nbytes for x in operands) / plan.batch, operands)
    labelled = [
        (chunked(x, (cuts, *x.shape[1:])), ["batch", *((i, axis) for axis in range(3))])
        for i, x in enumerate(operands)
    ]
    sizes: dict[Hashable, Cuts] = {axis: (size,) for axis, size in enumerate(plan.out_shape)}
    wide = plan.stored_as(plan.accumulator)
    parts = graph.layer(_run_partial, wide, {"batch": (1,) * len(cuts), **sizes}, labelled)
    total, dtype = graph.squeezed(joined(graph, parts, "sum", (0,)), (0,)), plan.out_dtype
    return total.map_blocks(_rounded, dtype, token="round", meta=_rounded(total._meta, dtype))
