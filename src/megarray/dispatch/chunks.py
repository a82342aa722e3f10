"""Calls on Dask arrays: what goes into the graph, and how a worker runs the plan of one chunk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_dask_array

from megarray import config
from megarray.arrays import Array, DType, Shape, numpy_dtype
from megarray.devices import HOST, Place, activated, move
from megarray.dispatch import backends
from megarray.dispatch.operands import as_array, values_of
from megarray.dispatch.routing import brought, settled
from megarray.locks import SETUP_LOCK
from megarray.plans.base import Plan
from megarray.quantized import QuantizedArray, QuantizedType, make_qtype


@dataclass(frozen=True)
class ChunkRunner:
    """Runs plans, in any process, under the settings of the call that made the graph."""

    op: str
    names: tuple[str, ...]
    settings: config.Settings

    def __call__(self, plan: Plan, *chunks: Any) -> Array:
        op, names, settings = self.op, self.names[: len(chunks)], self.settings
        place = settled(op, names, chunks, settings.device, None)
        threads = (settings if settings.threads_chosen else config.current()).threads
        with activated(place):
            with SETUP_LOCK:
                kernel = backends.select(plan, place, threads, settings.kernels)
            pairs = zip(names, chunks, strict=True)
            return kernel.run(*[brought(op, name, x, place) for name, x in pairs])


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
    chunk = as_array(op, name, chunk)
    shape = tuple(sizes[index] for sizes, index in zip(chunks, block_id, strict=True))
    if (chunk.shape, numpy_dtype(chunk.dtype)) != (shape, dtype):
        raise ValueError(
            f"{op}: chunk {block_id} of {name} is {chunk.dtype} of shape {chunk.shape}, but its "
            f"Dask array declares {dtype} of shape {shape}; correct its dtype= or chunks="
        )
    return chunk if levels is None else QuantizedArray(chunk, levels).values


def _for_graph(op: str, name: str, operand: Any) -> Any:
    """An operand as a kernel takes it, but on the host or else a Dask array of such chunks."""
    x = values_of(operand)
    if not is_dask_array(x):
        operand = brought(op, name, operand, HOST)
        return operand.values if isinstance(operand, QuantizedArray) else operand
    qtype, dtype = None if x is operand else operand.qtype, numpy_dtype(x.dtype)
    levels = qtype and make_qtype(qtype.name, 1, 0, None, "away")  # for the range alone
    check = partial(_verified, op, name, x.chunks, dtype, levels)
    return x.map_blocks(check, token="check", meta=x._meta.astype(dtype))


def _stand_in(op: str, name: str, operand: Any) -> Any:
    """An array of the kind that an operand's chunks are."""
    values = values_of(operand)
    return as_array(op, name, values._meta) if is_dask_array(values) else values


def _workers_device(device: str | None, place: Place, operands: Sequence[Any]) -> str | None:
    """The device setting under which all workers run where the call was found to belong."""
    if place == HOST:
        return "cpu"
    if device is None and any(is_cupy_array(values_of(x)) for x in operands):
        return str(place)  # such an operand goes into the graph as a host array
    return "cuda" if device == "auto" else device


def deferred(
    op: str, names: tuple[str, ...], plan: Plan, operands: Sequence[Any], settings: config.Settings
) -> Array:
    """The Dask array of a call's stored result. Nothing is computed."""
    with SETUP_LOCK:
        from megarray import lazy

    kinds = list(map(partial(_stand_in, op), names, operands))
    place = settled(op, names, kinds, settings.device, None)
    settings = settings._replace(device=_workers_device(settings.device, place, operands))
    graph = lazy.Graph(op, ChunkRunner(op, names, settings), like=move(np.empty(0), place))
    with activated(place):
        return lazy.build(plan, graph, list(map(partial(_for_graph, op), names, operands)))
