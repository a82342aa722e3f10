"""``warp_affine`` on Dask arrays. Matrices go to the chunks that hold their images."""

from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed

from megarray.arrays import INT64, Array
from megarray.lazy.batches import batch_cuts, by_batch, image_bytes
from megarray.lazy.cuts import bounded, chunked, is_lazy
from megarray.lazy.graphs import Graph, Runner
from megarray.plans.warp import Source, WarpPlan


def _narrowed(plan: WarpPlan, count: int, source: Source) -> WarpPlan:
    return replace(
        plan,
        out_shape=(count, *plan.out_shape[1:]),
        sources=(source,),
        count=count,
        shared_matrix=plan.shared_matrix or count == 1,
    )


def _run_images(run: Runner, plan: WarpPlan, matrices: Array, _: None, images: Array) -> Array:
    n = images.shape[0]
    return run(_narrowed(plan, n, plan.sources[0]._replace(images=n)), matrices, None, images)


def _blocks(x: Any, chunks: Any) -> list[Any]:
    return list(chunked(x, chunks).to_delayed().flat)


def _pieces(plan: WarpPlan, sources: tuple[Any, ...]) -> list[tuple[Source, Any]]:
    """The chunks of whole images that the sources hold, in order."""
    first, x = plan.sources[0], sources[0]
    if first.images == 1:
        return [(own, _blocks(x, -1)[0]) for own, x in zip(plan.sources, sources, strict=True)]
    cuts = bounded(x.chunks[0] if is_lazy(x) else x.shape[:1], x.nbytes / first.images, [x])
    blocks = _blocks(x, (cuts, *x.shape[1:]))
    return [(first._replace(images=n), block) for n, block in zip(cuts, blocks, strict=True)]


def _by_source(
    plan: WarpPlan, graph: Graph, matrices: Array, indices: Array, sources: tuple[Any, ...]
) -> da.Array:
    """Make the outputs in the order of the chunks that they read, and then sort them back."""
    pieces = _pieces(plan, sources)
    starts = np.cumsum([0, *(source.images for source, _ in pieces)])
    owners: Array = np.searchsorted(starts, indices, "right") - 1
    order = np.argsort(owners, kind="stable")
    in_order = np.array_equal(order, np.arange(plan.count))
    cuts = bounded(tuple(np.bincount(owners).tolist()), image_bytes(plan), sources)
    if plan.shared_matrix:
        blocks = _blocks(matrices, -1) * len(cuts)
    else:
        blocks = _blocks(matrices if in_order else matrices[order], (cuts, 2, 3))
    meta, parts = graph.meta(len(plan.out_shape), plan.out_dtype), []
    for (start, stop), own in zip(pairwise(accumulate(cuts, initial=0)), blocks, strict=True):
        owner = owners[order[start]]
        source, images = pieces[owner]
        narrowed = _narrowed(plan, stop - start, source)
        picks = indices[order[start:stop]] - starts[owner]
        result = delayed(partial(graph.run, narrowed))(own, picks, images)
        parts.append(da.from_delayed(result, narrowed.out_shape, meta=meta))
    out = da.concatenate(parts)
    return out if in_order else out[np.argsort(order)]


def build(plan: WarpPlan, graph: Graph, matrices: Array, indices: Array, *sources: Any) -> da.Array:
    images = sum(source.images for source in plan.sources)
    if images == plan.count == 1:
        return graph.whole(plan, matrices, indices, *sources)
    if indices is None and plan.sources[0].images > 1:
        own_matrices = not plan.shared_matrix
        cuts = batch_cuts(plan, [sources[0], matrices if own_matrices else None])
        operands = [matrices, None, sources[0]]
        return by_batch(_run_images, plan, graph, cuts, operands, [own_matrices, False, True])
    if indices is None:
        indices = np.arange(plan.count, dtype=INT64) % images
    return _by_source(plan, graph, matrices, indices, sources)
