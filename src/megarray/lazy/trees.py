"""Joining the partial totals of chunks."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten

from megarray.arrays import Array, namespace
from megarray.devices import activated, place_of

# Each step adds this many totals, so round-off grows with the logarithm of their number.
FAN_IN = 8


def _join(reducer: str, nested: Any, axis: tuple[int, ...], keepdims: bool) -> Array:
    """One total from nested lists of them. Dask would concatenate those on the wrong GPU."""
    totals = list(flatten([nested]))
    xp = namespace(totals[0])
    with activated(place_of(totals[0])), np.errstate(all="ignore"):
        return getattr(xp, reducer)(xp.stack(totals), axis=0)


def joined(totals: da.Array, mode: str, axes: tuple[int, ...]) -> da.Array:
    """Reduce wide ``totals``, one for each chunk along ``axes``, as a tree. Axes are kept."""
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
