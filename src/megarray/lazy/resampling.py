"""Resampling on Dask arrays. Matrices or boxes go to the chunks that hold their images."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.array.core import concatenate, from_delayed
from dask.delayed import delayed

from megarray.arrays import INT64, Array
from megarray.lazy import tiles
from megarray.lazy.batches import batch_cuts, by_batch, image_bytes
from megarray.lazy.cuts import Lazy, bounded, chunked, is_lazy
from megarray.lazy.graphs import Graph, Runner
from megarray.plans.resampling import ResamplingPlan


class Piece(NamedTuple):
    """A chunk of whole images of one source, with a block for each of its arrays."""

    source: int
    images: int
    blocks: Sequence[Any]


def _run_images(
    run: Runner, plan: ResamplingPlan, placement: Array, _: None, *arrays: Array
) -> Array:
    n = arrays[0].shape[0]
    return run(plan.narrowed(n, 0, n), placement, None, *arrays)


def _blocks(x: Any, chunks: Any) -> list[Any]:
    return [None] if x is None else list(chunked(x, chunks).to_delayed().flat)


def _batch_size(plan: ResamplingPlan, arrays: Sequence[Any]) -> int:
    """How many images each source holds."""
    return int(arrays[0].shape[0]) if arrays[0].ndim == (3 if plan.yuv else 4) else 1


def _pieces(plan: ResamplingPlan, arrays: Sequence[Any]) -> list[Piece]:
    x, images, step = arrays[0], _batch_size(plan, arrays), plan.planes
    if images == 1:
        whole = [_blocks(x, -1)[0] for x in arrays]
        return [Piece(i // step, 1, whole[i : i + step]) for i in range(0, len(whole), step)]
    cuts = bounded(x.chunks[0] if is_lazy(x) else x.shape[:1], x.nbytes / images, arrays)
    blocks = (_blocks(x, (cuts, *x.shape[1:])) for x in arrays)
    return [Piece(0, n, own) for n, *own in zip(cuts, *blocks, strict=True)]


def _by_source(
    plan: ResamplingPlan, graph: Graph, placement: Array, indices: Array, arrays: Sequence[Any]
) -> Lazy:
    """Make the outputs in the order of the chunks that they read, and then sort them back."""
    pieces = _pieces(plan, arrays)
    starts = np.cumsum([0, *(piece.images for piece in pieces)])
    owners: Array = np.searchsorted(starts, indices, "right") - 1
    order = np.argsort(owners, kind="stable")
    in_order = np.array_equal(order, np.arange(plan.count))
    cuts = bounded(tuple(np.bincount(owners).tolist()), image_bytes(plan), arrays)
    if placement is None or plan.shares_placement:
        blocks = _blocks(placement, -1) * len(cuts)
    else:
        blocks = _blocks(placement if in_order else placement[order], (cuts, *placement.shape[1:]))
    meta, parts = graph.meta(len(plan.out_shape), plan.out_dtype), []
    for (start, stop), own in zip(pairwise(accumulate(cuts, initial=0)), blocks, strict=True):
        owner = owners[order[start]]
        piece = pieces[owner]
        narrowed = plan.narrowed(stop - start, piece.source, piece.images)
        picks = indices[order[start:stop]] - starts[owner]
        result = delayed(partial(graph.run, narrowed))(own, picks, *piece.blocks)
        parts.append(from_delayed(result, narrowed.out_shape, meta=meta))
    out = concatenate(parts)
    return out if in_order else out[np.argsort(order)]


def build(
    plan: ResamplingPlan, graph: Graph, placement: Array, indices: Array, *arrays: Any
) -> Lazy:
    if tiles.are_needed(plan, placement, arrays):
        return tiles.build(plan, graph, placement, indices, arrays)
    batch = _batch_size(plan, arrays)
    images = batch * len(arrays) // plan.planes
    if images == plan.count == 1:
        return graph.whole(plan, placement, indices, *arrays)
    if indices is None and batch > 1:
        follows = not plan.shares_placement
        cuts = batch_cuts(plan, [*arrays, placement if follows else None])
        follow = [follows, False, *(True for _ in arrays)]
        return by_batch(_run_images, plan, graph, cuts, [placement, None, *arrays], follow)
    if indices is None:
        indices = np.arange(plan.count, dtype=INT64) % images
    return _by_source(plan, graph, placement, indices, arrays)
