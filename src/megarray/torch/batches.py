"""Tell whether a large batch can go through a graph a few samples at a time."""

import math
from typing import Any

import torch
from torch import Tensor

from megarray.torch import nodes
from megarray.torch.nodes import aten, constant, traced
from megarray.torch.tracing import Trace

# Results of up to this size stay in the last cache, and malloc reuses their pages.
PIECE_BYTES = 16 << 20
# These and the pointwise operators keep samples apart, as long as the first axis is the batch.
PER_SAMPLE = {
    *(aten.conv1d, aten.conv2d, aten.conv_transpose2d, aten.linear, aten.cat, aten.mean),
    *(aten.max_pool2d, aten.avg_pool2d, aten.adaptive_avg_pool2d, aten.layer_norm, aten.group_norm),
    *(aten.upsample_nearest2d, aten.upsample_bilinear2d, aten.permute, aten.flatten),
    *(aten.hardswish, aten.hardsigmoid, aten.hardtanh, aten.relu6, aten.contiguous, aten.clone),
}


def piece_elements(trace: Trace) -> float:
    """How many elements of the first input make a piece. Infinite if samples may mix."""
    values = [x for x in trace.graph.nodes if x.op != "output" and constant(x) is None]
    first = traced(trace.inputs[0])
    if trace.writes or not all(isinstance(x, torch.fx.Node) for x in trace.outputs):
        return math.inf
    if not nodes.shape(trace.inputs[0]) or not first.ndim or type(first.shape[0]) is int:
        return math.inf
    batch = first.shape[0].node.expr
    if not all(_is_per_sample(x, batch) for x in values) or not set(trace.outputs) <= set(values):
        return math.inf
    sizes = [math.prod(nodes.shape(x) or ()) * traced(x).itemsize for x in values]
    # Each piece reads all the weights again, which a small one would not repay.
    weights = [constant(x) for x in trace.graph.find_nodes(op="placeholder")]
    limit = max(PIECE_BYTES, sum(x.nbytes for x in weights if nodes.is_dense(x)) / 4)
    return limit / max(sizes) * sizes[0] / first.itemsize


def _is_per_sample(node: Any, batch: Any) -> bool:
    if not nodes.shape(node) or not traced(node).ndim:
        return False
    first, *rest = (
        n.node.expr if isinstance(n, torch.SymInt) else None for n in traced(node).shape
    )
    if first != batch or any(n is not None and n.has(batch) for n in rest):
        return False
    if node.target == aten.batch_norm.default:
        return not nodes.arguments(node)["training"]
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.overloadpacket in PER_SAMPLE or torch.Tag.pointwise in node.target.tags
    return node.op == "placeholder"


def piece_count(elements: float, first: Tensor) -> int:
    """How many pieces to cut a batch into. The thread count has no say, so results ignore it."""
    if elements == math.inf or first.numel() <= elements:
        return 1
    return math.ceil(len(first) / max(1, int(elements * len(first) / first.numel())))
