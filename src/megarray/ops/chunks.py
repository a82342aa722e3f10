"""Calls on Dask arrays: how a worker runs the plan of one chunk."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_dask_array

from megarray import backends, config
from megarray.arrays import Array, empty_beside
from megarray.devices import HOST, activated
from megarray.locks import SETUP_LOCK
from megarray.ops.operands import as_operand, brought, guest_of, settled, values_of
from megarray.plans.base import Plan
from megarray.quantized import QuantizedArray


class ChunkRunner(NamedTuple):
    """Runs plans, in any process, under the settings of the call that made the graph."""

    op: str
    names: tuple[str, ...]
    settings: config.Settings

    def __call__(self, plan: Plan, *chunks: Any) -> Array:
        op, names, settings = self.op, self.names[: len(chunks)], self.settings
        operands = [as_operand(op, name, x) for name, x in zip(names, chunks, strict=True)]
        place = settled(op, names, operands, settings.device, None)
        threads = (settings if settings.threads_chosen else config.current()).threads
        with activated(place):
            with SETUP_LOCK:
                kernel = backends.select(plan, place, threads, settings.kernels)
            pairs = zip(names, operands, strict=True)
            return kernel.run(*[brought(op, name, x, place) for name, x in pairs])


def _stand_in(operand: Any) -> Any:
    """An array of the kind that an operand's chunks are."""
    values = values_of(operand)
    return values._meta if is_dask_array(values) else values


def deferred(
    op: str, names: tuple[str, ...], plan: Plan, operands: Sequence[Any], settings: config.Settings
) -> Array:
    """The Dask array of a call's stored result. Nothing is computed."""
    with SETUP_LOCK:
        from megarray import lazy

    kinds = [as_operand(op, name, _stand_in(x)) for name, x in zip(names, operands, strict=True)]
    place = settled(op, names, kinds, settings.device, guest_of(names, kinds))
    arrays = [
        x if is_dask_array(values_of(x)) else brought(op, name, x, HOST)
        for name, x in zip(names, operands, strict=True)
    ]
    with activated(place):
        like = brought(op, "", np.empty(0), place)
        meta = empty_beside(like, (0,) * len(plan.out_shape), plan.out_dtype)
    stored = [x.values if isinstance(x, QuantizedArray) else x for x in arrays]
    return lazy.build(plan, ChunkRunner(op, names, settings), meta, stored)
