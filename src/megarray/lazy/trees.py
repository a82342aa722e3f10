"""Joining the partial totals of chunks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten

from megarray.arrays import Array, namespace
from megarray.devices import Place, activated, place_of
from megarray.formulas.wide import Wide, carried

# Each step adds this many totals, so round-off grows with the logarithm of their number.
FAN_IN = 8


def _add_digits(totals: Sequence[Array]) -> Array:
    """The sum of integer sums, of which some are digits along an extra first axis."""
    xp, ndim = namespace(totals[0]), max(x.ndim for x in totals)
    return sum(x if x.ndim == ndim else xp.stack(carried([x])) for x in totals)


def _combined(reducer: str, totals: Sequence[Array]) -> Array:
    if isinstance(totals[0], Wide):
        return Wide(*(_combined(reducer, field) for field in zip(*totals, strict=True)))
    xp = namespace(totals[0])
    if len({x.ndim for x in totals}) > 1:
        return _add_digits(totals)
    return getattr(xp, reducer)(xp.stack(totals), axis=0)


def place_of_total(total: Array | Wide) -> Place:
    return place_of(total.low if isinstance(total, Wide) else total)


def _join(reducer: str, nested: Any, axis: tuple[int, ...], keepdims: bool) -> Array:
    """One total from nested lists of them. Dask would concatenate those on the wrong GPU."""
    totals = list(flatten([nested]))
    with activated(place_of_total(totals[0])), np.errstate(all="ignore"):
        return _combined(reducer, totals)


def joined(totals: da.Array, mode: str, axes: tuple[int, ...]) -> da.Array:
    """Reduce wide ``totals``, one for each chunk along ``axes``, as a tree. Axes are kept.

    Where integers may pass 64 bits, a chunk is ``Wide`` or has digits along an extra first axis.
    """
    if all(totals.shape[axis] == 1 for axis in axes):
        return totals
    join = partial(_join, {"min": "min", "max": "max", "product": "prod"}.get(mode, "sum"))
    return da.reduction(
        *(totals, join, join, axes),
        keepdims=True,
        concatenate=False,
        dtype=totals.dtype,
        split_every=FAN_IN,
        name=f"total-{mode}",
        meta=totals._meta,
    )
