"""``add`` on Dask arrays. The result has the chunks of the first operand that has any."""

from dataclasses import replace

from megarray.arrays import Array
from megarray.lazy.cuts import Lazy, chunked, is_lazy
from megarray.lazy.graphs import Graph, Runner
from megarray.plans.add import AddPlan


def _run_chunk(run: Runner, plan: AddPlan, a: Array, b: Array) -> Array:
    return run(replace(plan, out_shape=a.shape), a, b)


def build(plan: AddPlan, graph: Graph, a: Array, b: Array) -> Lazy:
    chunks = (a if is_lazy(a) else b).chunks
    operands = [(chunked(x, chunks), range(len(chunks))) for x in (a, b)]
    return graph.layer(_run_chunk, plan, dict(enumerate(chunks)), operands)
