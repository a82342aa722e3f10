"""Where a call runs, which kind of array it returns, and moving its operands there."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from megarray.devices import HOST, Place, stream_key
from megarray.dispatch.operands import Operand, mapped
from megarray.interop import Adapter

# An optional operand that is absent is None.
Operands = Sequence[Operand | None]


def leading_operand(operands: Operands) -> Operand:
    """The operand whose kind the result has: the first large one that lends, or else any large.

    A prepacked weight is of no kind, so it leads only where it is alone.
    """
    large = [x for x in operands if x and not x.role.small]
    return min(large, key=lambda x: (x.prepacked is not None, not x.adapter.lends))


def resolve_place(op: str, operands: Operands, kind: Adapter, device: str | None) -> Place:
    """Where a call for a result of ``kind`` runs: on ``device``, or where large operands are."""
    if device is not None:
        return kind.resolve(op, device)
    homes = {x.adapter.home(x.values): x.role.name for x in operands if x and not x.role.small}
    if len(homes) > 1:
        where = " and ".join(f"{name} is on {place}" for place, name in homes.items())
        raise ValueError(f"{op}: {where}; pass device=, or move one with to_device()")
    return next(iter(homes))


def foreign_streams(operands: Operands, kind: Adapter, place: Place) -> list[Any]:
    """The streams at ``place`` of libraries other than ``kind`` that have operands on a GPU."""
    if place.library != "cupy":
        return []
    # A weight that CuPy has prepacked must be ready, so that it ties no streams together.
    others = [x for x in operands if x and (x.prepacked is None or x.adapter.lends)]
    adapters = {x.adapter for x in others if x.adapter.home(x.values).library == "cupy"}
    return [adapter.stream(place) for adapter in adapters - {kind}]


def move_operand(op: str, operand: Operand | None, place: Place) -> Any:
    """``operand`` as a kernel at ``place`` takes it: stored values, a prepacked weight, or None.

    A prepacked weight is uploaded once for each stream.
    """
    if operand is None:
        return None
    role, adapter, values, _, prepacked = operand
    if role.small and place != HOST and adapter.home(values) != place:
        # This is a copy, since the caller may change pinned memory before a stream reads it.
        return np.copy(adapter.borrow(op, role.name, values, HOST))
    if prepacked is None:
        return adapter.borrow(op, role.name, values, place)
    if not adapter.lends and adapter.home(values) == place:
        return prepacked
    return mapped(prepacked, partial(adapter.borrow, op, role.name, place=place), stream_key(place))


def transfer_operand(op: str, operand: Operand, device: str) -> Any:
    """``operand`` as users pass it, on the named device."""
    role, adapter, values, _, _ = operand
    place = adapter.resolve(op, device)
    if adapter.home(values) == place:
        return operand.argument
    transfer = partial(adapter.transfer, op, role.name, place=place)
    return mapped(operand.argument, transfer, ("transfer", stream_key(place)))
