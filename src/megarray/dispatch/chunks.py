"""Calls on Dask arrays: what goes into the graph, and how a worker runs the plan of one chunk."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from megarray import config, interop, lazy
from megarray.arrays import Array, DType, Shape, empty_beside, numpy_dtype
from megarray.devices import HOST, Place, activated, move
from megarray.dispatch.cache import selected_for_chunk
from megarray.dispatch.operands import Operand
from megarray.dispatch.operators import Role
from megarray.dispatch.placement import Operands, leading_operand, move_operand, resolve_place
from megarray.interop import query_planning
from megarray.interop.kinds import NUMPY
from megarray.plans.base import Plan
from megarray.plans.qparams import QParams
from megarray.quantized import QuantizedArray, QuantizedType


@dataclass(frozen=True)
class ChunkRunner:
    """Runs plans, in any process, under the settings of the call that made the graph."""

    op: str
    roles: tuple[Role, ...]
    settings: config.Settings
    qparams: QParams

    def placed(self, chunk: Array) -> Array:
        operand = Operand.of(self.op, self.roles[-1], chunk)
        with activated(place := resolve_place(self.op, [operand], NUMPY, self.settings.device)):
            return move_operand(self.op, operand, place)

    def __call__(self, plan: Plan, *chunks: Any, qparams: QParams | None = None) -> Array:
        op, settings = self.op, self.settings
        pairs = zip(self.roles[: len(chunks)], chunks, strict=True)
        operands = [None if x is None else Operand.of(op, role, x) for role, x in pairs]
        place = resolve_place(op, operands, NUMPY, settings.device)
        threads = (settings if settings.threads_chosen else config.current()).threads
        with activated(place):
            write, empty = selected_for_chunk(plan, place, threads, settings.kernels)
            arrays = [move_operand(op, x, place) for x in operands]
            like = leading_operand(operands).values
            out = empty() if empty else empty_beside(like, plan.out_shape, plan.out_dtype)
            write(out, qparams or self.qparams, *arrays)
            return out


def _verified(
    op: str,
    name: str,
    chunks: tuple[Shape, ...],
    dtype: DType,
    levels: QuantizedType | None,
    chunk: Any,
    block_id: tuple[int, ...] = (),
) -> Array:
    """A chunk as kernels take it. Dask does not check that it is what its array says it is."""
    _, chunk = interop.accept(op, name, chunk)
    shape = tuple(sizes[index] for sizes, index in zip(chunks, block_id, strict=True))
    if (chunk.shape, numpy_dtype(chunk.dtype)) != (shape, dtype):
        raise ValueError(
            f"{op}: chunk {block_id} of {name} is {chunk.dtype} of shape {chunk.shape}, but its "
            f"Dask array declares {dtype} of shape {shape}; correct its dtype= or chunks="
        )
    return chunk if levels is None else QuantizedArray(chunk, levels).values


def _for_graph(op: str, operand: Operand | None) -> Any:
    """An operand as a kernel takes it, but on the host or else a Dask array of such chunks."""
    if operand is None or not operand.adapter.lazy:
        return move_operand(op, operand, HOST)
    x = query_planning.classic(operand.values)
    qtype, dtype = operand.qtype, numpy_dtype(x.dtype)
    levels = qtype and QuantizedType(qtype.name, 1, 0, None, "away")  # Only its range counts.
    check = partial(_verified, op, operand.role.name, x.chunks, dtype, levels)
    return x.map_blocks(check, token="check", meta=x._meta.astype(dtype))


def _workers_device(device: str | None, place: Place, operands: Operands) -> str | None:
    """The device setting under which all workers run where the call was found to belong."""
    if place == HOST:
        return "cpu"
    homes = (x.adapter.home(x.values) for x in operands if x and not x.adapter.lazy)
    if device is None and place.library == "cupy" and any(x.library == "cupy" for x in homes):
        return str(place)  # Such an operand goes into the graph as a host array.
    return "cuda" if device == "auto" else device


def deferred(
    op: str,
    roles: tuple[Role, ...],
    plan: Plan,
    qparams: QParams,
    operands: Operands,
    settings: config.Settings,
) -> Array:
    """The Dask array of a call's stored result. Nothing is computed."""
    place = resolve_place(op, operands, NUMPY, settings.device)
    settings = settings._replace(device=_workers_device(settings.device, place, operands))
    graph = lazy.Graph(op, ChunkRunner(op, roles, settings, qparams), like=move(np.empty(0), place))
    with activated(place):
        result = lazy.build(plan, graph, [_for_graph(op, x) for x in operands])
    return query_planning.like(op, next(x.values for x in operands if x and x.adapter.lazy), result)
