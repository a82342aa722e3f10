"""``conv1d`` and border maps on Dask arrays, as plain convolutions of rearranged ones."""

from typing import Any

import numpy as np
from dask.array.core import concatenate

from megarray.composite.bordered import unpadded
from megarray.composite.signals import as_images
from megarray.formulas.borders import border_index
from megarray.lazy import sliding
from megarray.lazy.cuts import Lazy, chunked
from megarray.lazy.graphs import Graph
from megarray.plans.composite import BorderedPlan, SignalsPlan
from megarray.plans.windows import WindowAxis


def _extended(x: Lazy, axis: int, window: WindowAxis, size: int, border: str) -> Lazy:
    """``size`` places from the start of the padding. Only the border's pixels are copied."""
    lead, stop = (slice(None),) * axis, size - window.before
    ends = np.arange(-window.before, min(stop, 0)), np.arange(window.size, stop)
    before, after = (x[(*lead, border_index(np, end, window.size, border))] for end in ends)
    parts = before, x[(*lead, slice(max(stop, 0)))], after
    joined: Lazy = concatenate([part for part in parts if part.shape[axis]], axis)
    return joined


def bordered(plan: BorderedPlan, graph: Graph, x: Any, *rest: Any) -> Lazy:
    layer, x = plan.layer, chunked(x, None)
    own = unpadded(layer, layer.batch, slice(0, layer.rows.outputs), slice(0, layer.cols.outputs))
    x = _extended(x, layer.format.index("H"), layer.rows, own.rows.size, plan.border)
    x = _extended(x, layer.format.index("W"), layer.cols, own.cols.size, plan.border)
    return sliding.conv(own, graph, x, *rest)


def signals(plan: SignalsPlan, graph: Graph, *operands: Any) -> Lazy:
    build: Any = bordered if isinstance(plan.layer, BorderedPlan) else sliding.conv
    images = build(plan.layer, graph, *(as_images(plan.row_axis, x) for x in operands))
    return graph.squeezed(images, (plan.row_axis,))
