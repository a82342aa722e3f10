"""``quantize`` and ``dequantize`` on Dask arrays, which keep their chunks."""

from dataclasses import replace

import dask.array as da

from megarray.arrays import Array
from megarray.lazy.cuts import positions, qtype_part, span
from megarray.lazy.graphs import Graph, Runner
from megarray.plans.convert import ConvertPlan


def _run_chunk(run: Runner, plan: ConvertPlan, x: Array, channels: Array = None) -> Array:
    qtype = plan.qtype if channels is None else qtype_part(plan.qtype, span(channels))
    out_type = qtype if plan.quantizes else plan.out_type
    return run(replace(plan, out_shape=x.shape, out_type=out_type, qtype=qtype), x)


def build(plan: ConvertPlan, graph: Graph, x: da.Array) -> da.Array:
    operands = [(x, range(x.ndim))]
    if (axis := plan.qtype.axis) is None:
        return graph.layer(_run_chunk, plan, dict(enumerate(x.chunks)), operands)
    channels = positions(x.chunks[axis], axis % x.ndim)
    return graph.layer(_run_chunk, plan, dict(enumerate(x.chunks)), [*operands, channels])
