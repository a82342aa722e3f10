"""``reduce`` on Dask arrays: a wide total for each chunk, a tree over those, and one conversion."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace

from megarray.arrays import INT64, Array, namespace
from megarray.devices import activated, place_of
from megarray.formulas.wide import Wide
from megarray.generic.reduce import finished
from megarray.lazy.cuts import Cuts, Lazy
from megarray.lazy.graphs import Graph, Runner
from megarray.lazy.trees import joined, place_of_total
from megarray.plans.reduce import ReducePlan


def _run_chunk(run: Runner, plan: ReducePlan, x: Array) -> Array:
    return run(plan.of_part(x.shape), x)


def _run_totals(run: Runner, plan: ReducePlan, x: Array) -> Array | Wide:
    """The totals that ``finished`` takes."""
    totals = plan.unconverted(plan.accumulator)
    if not plan.may_wrap:
        return _run_chunk(run, totals, x)
    with suppress(OverflowError):  # Most chunks' own totals fit, and take one pass.
        exact = INT64 if plan.mode == "product" else plan.accumulator
        total = _run_chunk(run, replace(totals, out_type=exact, may_wrap=True, must_fit=True), x)
        with activated(place_of(total)):
            return Wide.of(namespace(total), total)
    return Wide(*(_run_chunk(run, part, x) for part in plan.wide_parts))


def _by_chunk(
    plan: ReducePlan, graph: Graph, x: Lazy, function: Callable[..., Array] = _run_chunk
) -> Lazy:
    cuts: dict[Hashable, Cuts] = {
        axis: (1,) * len(own) if axis in plan.axes else own for axis, own in enumerate(x.chunks)
    }
    return graph.layer(function, plan, cuts, [(x, range(x.ndim))])


def _convert(run: Runner, plan: ReducePlan, total: Array | Wide) -> Array:
    with activated(place_of_total(total)):
        return finished(plan, run.qparams, total)


def _in_stages(plan: ReducePlan, graph: Graph, x: Lazy) -> Lazy:
    totals = joined(graph, _by_chunk(plan, graph, x, _run_totals), plan.mode, plan.axes)
    return graph.layer(_convert, plan, dict(enumerate(totals.chunks)), [(totals, range(x.ndim))])


def build(plan: ReducePlan, graph: Graph, x: Lazy) -> Lazy:
    spans_chunks = any(x.numblocks[axis] > 1 for axis in plan.axes)
    out = (_in_stages if spans_chunks else _by_chunk)(plan, graph, x)
    return out if out.ndim == len(plan.out_shape) else graph.squeezed(out, plan.axes)
