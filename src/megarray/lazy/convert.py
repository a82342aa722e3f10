"""``quantize`` and ``dequantize`` on Dask arrays, which keep their chunks."""

from dataclasses import replace

from megarray.arrays import Array
from megarray.lazy.cuts import Lazy, positions, span
from megarray.lazy.graphs import Graph, Runner
from megarray.plans.convert import ConvertPlan


def _run_chunk(run: Runner, plan: ConvertPlan, x: Array, channels: Array = None) -> Array:
    plan = replace(plan, out_shape=x.shape)
    if channels is None:
        return run(plan, x)
    scheme = plan.scheme._replace(channels=len(channels))
    plan = replace(plan, scheme=scheme, out_type=scheme if plan.quantizes else plan.out_type)
    return run(plan, x, qparams=run.qparams.of_channels(span(channels)))


def build(plan: ConvertPlan, graph: Graph, x: Lazy) -> Lazy:
    operands = [(x, range(x.ndim))]
    if (axis := plan.scheme.axis) is None:
        return graph.layer(_run_chunk, plan, dict(enumerate(x.chunks)), operands)
    channels = positions(x.chunks[axis], axis % x.ndim)
    return graph.layer(_run_chunk, plan, dict(enumerate(x.chunks)), [*operands, channels])
