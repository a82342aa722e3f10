"""``matmul`` on Dask arrays, by blocks.

Where the shared axis is cut, blocks give wide sums, which are added up and then finished once.
"""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from dask.array.core import common_blockdim

from megarray.arrays import Array
from megarray.devices import activated, move, place_of
from megarray.formulas.wide import DIGITS
from megarray.generic.magnitudes import magnitude_bits
from megarray.generic.products import channel_vectors, finished
from megarray.lazy.cuts import (
    Cuts,
    Labelled,
    Lazy,
    bounded,
    chunked,
    is_lazy,
    positions,
    shared,
    span,
)
from megarray.lazy.graphs import Graph, Runner
from megarray.lazy.trees import joined
from megarray.plans.encoding import Encoding
from megarray.plans.products import DigitsPlan, Epilogue, MatmulPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import Prepacked, unpacked


def _labels(plan: MatmulPlan, left: Any, right: Any) -> list[list[Hashable]]:
    """The operands' axes: a batch axis's number, "m", "k" or "n"."""
    matrices = "km" if plan.transpose_left else "mk", "nk" if plan.transpose_right else "kn"
    return [
        [*range(len(plan.batch)), *own][-len(x.shape) :] if len(x.shape) > 1 else ["k"]
        for x, own in zip((left, right), matrices, strict=True)
    ]


def _cuts(plan: MatmulPlan, operands: list[Labelled]) -> dict[Hashable, Cuts]:
    """Each axis is cut wherever a Dask operand is, and rows also where blocks would grow large."""
    sizes = [*enumerate(plan.batch), ("m", plan.m), ("n", plan.n), ("k", plan.depth)]
    found: dict[Hashable, list[Cuts]] = {label: [(size,)] for label, size in sizes}
    for x, labels in operands:
        for label, cuts in zip(labels or (), x.chunks if is_lazy(x) else (), strict=False):
            if len(cuts) > 1:
                found[label].append(cuts)
    cuts = {label: common_blockdim(options) for label, options in found.items()}
    widths = [max(own) for label, own in cuts.items() if label not in ("m", "k")]
    row_bytes = math.prod(widths) * plan.accumulator.itemsize
    return cuts | {"m": bounded(cuts["m"], row_bytes, [x for x, _ in operands])}


def _aligned(x: Any, labels: Any, cuts: dict[Hashable, Cuts]) -> Labelled:
    pairs = zip(labels, x.shape, strict=True)
    chunks = tuple(cuts[label] if size > 1 else (1,) for label, size in pairs)
    if isinstance(x, Prepacked) and all(len(own) == 1 for own in chunks):
        return shared(x)
    return chunked(x.values if isinstance(x, Prepacked) else x, chunks), labels


def _for_block(plan: MatmulPlan, left: Array, right: Any) -> MatmulPlan:
    own, other = (
        dict(zip(labels, x.shape, strict=True))
        for labels, x in zip(_labels(plan, left, right), (left, right), strict=True)
    )
    left_batch, right_batch = (
        tuple(sizes.get(axis, 1) for axis in range(len(plan.batch))) for sizes in (own, other)
    )
    batch = np.broadcast_shapes(left_batch, right_batch)
    return replace(
        plan,
        out_shape=(*batch, own.get("m", 1), other.get("n", 1)),
        batch=batch,
        left_batch=left_batch,
        right_batch=right_batch,
        m=own.get("m", 1),
        n=other.get("n", 1),
        depth=own["k"],
    )


def _run_block(
    run: Runner, plan: MatmulPlan, left: Array, right: Any, columns: Array, *addends: Array
) -> Array:
    """One product, with axes batch + (m, n, 1)."""
    qparams = run.qparams.of_channels(span(columns))
    return run(_for_block(plan, left, right), left, right, *addends, qparams=qparams)[..., None]


def _measure(x: Any) -> int:
    with activated(place_of(unpacked(x))):
        return magnitude_bits(x)


def _run_sums(run: Runner, plan: MatmulPlan, left: Array, right: Any, columns: Array) -> Array:
    """``_run_block``, but in digits if values like this block's could make the whole sum wrap."""
    if plan.may_wrap:
        plan = plan.narrowed({i: _measure((left, right)[i]) for i in plan.wide_operands})
    block = _for_block(plan, left, right)
    if plan.may_wrap:
        block = DigitsPlan(**{**vars(block), "out_shape": (DIGITS, *block.out_shape)})
    own = run.qparams.of_channels(span(columns))
    zeros = QParams(zero_point=own.zero_point, weight_zero_point=own.weight_zero_point)
    return run(block, left, right, qparams=zeros)[..., None]


def _unfinished(plan: MatmulPlan) -> MatmulPlan:
    """The plan whose result is the sums themselves."""
    wide = plan.accumulator
    epilogue = Epilogue(Encoding.of(wide), None if plan.is_exact else wide)
    return replace(plan, out_type=wide, epilogue=epilogue, channel_scales=False)


def _finish(run: Runner, plan: MatmulPlan, sums: Array, columns: Array, *addends: Array) -> Array:
    ndim = len(plan.batch) + 3
    vectors = channel_vectors(plan, (*[1] * (ndim - 2), len(columns), 1))
    with activated(place_of(sums)):
        qparams = vectors.beside(sums, run.qparams.of_channels(span(columns)))
        lined_up = (
            None
            if x is None
            else move(x, place_of(sums))[(*[None] * (ndim - 1 - x.ndim), ..., None)]
            for x in addends
        )
        return finished(plan, qparams, sums, tuple(map(slice, sums.shape[-ndim:])), *lined_up)


def _addends(plan: MatmulPlan, cuts: dict[Hashable, Cuts], *addends: Any) -> list[Labelled]:
    """Any bias as a vector, and any residual with axes batch + (m, n), cut as the result is."""
    shapes = [(plan.n,), (*plan.batch, plan.m, plan.n)]
    labels: list[list[Hashable]] = [["n"], [*range(len(plan.batch)), "m", "n"]]
    return [
        shared(x) if x is None else _aligned(x.reshape(shape), own, cuts)
        for x, shape, own in zip(addends, shapes, labels, strict=False)
    ]


def build(plan: MatmulPlan, graph: Graph, left: Array, right: Any, *addends: Any) -> Lazy:
    operands: list[Labelled] = list(zip((left, right), _labels(plan, left, right), strict=True))
    cuts = _cuts(plan, operands)
    columns = positions(cuts["n"], "n")
    operands = [*(_aligned(x, labels, cuts) for x, labels in operands), columns]
    runs, m_axis, added = len(cuts["k"]), len(plan.batch), _addends(plan, cuts, *addends)
    if runs == 1:
        out = graph.layer(_run_block, plan, {**cuts, "k": (1,)}, [*operands, *added])
    else:
        sums = graph.layer(_run_sums, _unfinished(plan), {**cuts, "k": (1,) * runs}, operands)
        sums = joined(graph, sums, "sum", (m_axis + 2,))
        out = graph.layer(_finish, plan, {**cuts, "k": (1,)}, [(sums, list(cuts)), columns, *added])
    vectors = [m_axis + side for side, x in enumerate((left, right)) if len(x.shape) == 1]
    return graph.squeezed(out, (*vectors, m_axis + 2))
