"""Where a call runs, and bringing its operands there."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from megarray import guests
from megarray.arrays import Array
from megarray.devices import HOST, Place, move, place_of, stream_key
from megarray.dispatch.operands import mapped, values_of
from megarray.prepacked import Prepacked

# Operands that may stay on the host whichever device runs the call.
SMALL = ("mat", "mat_idx", "bias")


def guest_of(names: Sequence[str], operands: Sequence[Any]) -> Array | None:
    """The first large operand that wants the result in its own kind, if any does."""
    for name, operand in zip(names, operands, strict=True):
        if operand is None or name in SMALL or isinstance(operand, Prepacked):
            continue
        if guests.is_guest(values := values_of(operand)):
            return values
    return None


def settled(
    op: str, names: Sequence[str], operands: Sequence[Any], device: str | None, guest: Array | None
) -> Place:
    """Where a call runs."""
    if device is not None:
        return guests.destination(op, device, guest)
    large = {
        guests.home(op, values_of(operand)): name
        for name, operand in zip(names, operands, strict=True)
        if operand is not None and name not in SMALL
    }
    if len(large) > 1:
        where = " and ".join(f"{name} is on {place}" for place, name in large.items())
        raise ValueError(f"{op}: {where}; pass device=, or move one with to_device()")
    return next(iter(large), HOST)


def brought(op: str, name: str, operand: Any, place: Place) -> Any:
    """``operand`` as a kernel at ``place`` takes it.

    A prepacked weight is uploaded once for each stream.
    """
    values = values_of(operand)
    if values is None:
        return operand
    if name in SMALL and place != HOST and guests.home(op, values) != place:
        # A copy, since the caller may change pinned memory before a stream gets to read it.
        return mapped(brought(op, name, operand, HOST), np.copy, None)
    if guests.is_guest(values):
        return mapped(operand, lambda x: guests.lent(op, name, x, place), stream_key(place))
    if place_of(values) == place:
        return operand
    return mapped(operand, lambda x: move(x, place), stream_key(place))
