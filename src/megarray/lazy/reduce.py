"""``reduce`` on Dask arrays: a wide total for each chunk, a tree over those, and one conversion."""

from collections.abc import Hashable
from dataclasses import replace

import dask.array as da

from megarray.arrays import UINT64, Array, Shape
from megarray.devices import activated, place_of
from megarray.generic.reduce import finished
from megarray.lazy.cuts import Cuts
from megarray.lazy.graphs import Graph, Runner
from megarray.lazy.trees import joined
from megarray.plans.reduce import ReducePlan


def _kept(plan: ReducePlan, shape: Shape) -> Shape:
    return tuple(1 if axis in plan.axes else size for axis, size in enumerate(shape))


def _run_chunk(run: Runner, plan: ReducePlan, x: Array) -> Array:
    return run(replace(plan, shape=x.shape, out_shape=_kept(plan, x.shape)), x)


def _by_chunk(plan: ReducePlan, graph: Graph, x: da.Array) -> da.Array:
    cuts: dict[Hashable, Cuts] = {
        axis: (1,) * len(own) if axis in plan.axes else own for axis, own in enumerate(x.chunks)
    }
    return graph.layer(_run_chunk, plan, cuts, [(x, range(x.ndim))])


def _totals(plan: ReducePlan, graph: Graph, x: da.Array) -> da.Array:
    """The totals that ``finished`` takes, with the reduced axes kept."""
    mode, qtype = "sum" if plan.mode == "mean" else plan.mode, plan.qtype
    if qtype is not None and mode != "product":
        # Sums stay in units of the scale, and extremes stay as they are stored.
        qtype = None if mode in ("min", "max") else replace(qtype, scale=1.0)
    wide = replace(plan, mode=mode, qtype=qtype, out_type=plan.accumulator, must_fit=False)
    return joined(_by_chunk(wide, graph, x), mode, plan.axes)


def _convert(_: Runner, plan: ReducePlan, total: Array, low: Array = None) -> Array:
    with activated(place_of(total)):
        return finished(plan, total, low)


def _in_stages(plan: ReducePlan, graph: Graph, x: da.Array) -> da.Array:
    if plan.needs_wide_mean:
        digits = x >> 32, (x & 0xFFFFFFFF).astype(UINT64)
        totals = [
            _totals(replace(plan, dtype=d.dtype, accumulator=d.dtype), graph, d) for d in digits
        ]
    else:
        totals = [_totals(plan, graph, x)]
    operands = [(total, range(x.ndim)) for total in totals]
    return graph.layer(_convert, plan, dict(enumerate(totals[0].chunks)), operands)


def build(plan: ReducePlan, graph: Graph, x: da.Array) -> da.Array:
    spans_chunks = any(x.numblocks[axis] > 1 for axis in plan.axes)
    out = (_in_stages if spans_chunks else _by_chunk)(plan, graph, x)
    return out if out.ndim == len(plan.out_shape) else graph.squeezed(out, plan.axes)
