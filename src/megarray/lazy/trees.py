"""Joining the partial totals of chunks."""

from functools import partial

import dask.array as da
import numpy as np

from megarray.arrays import Array, namespace

# Each step adds this many totals, so round-off grows with the logarithm of their number.
FAN_IN = 8


def _join(reducer: str, totals: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    with np.errstate(all="ignore"):
        return getattr(namespace(totals), reducer)(totals, axis=axis, keepdims=keepdims)


def joined(totals: da.Array, mode: str, axes: tuple[int, ...]) -> da.Array:
    """Reduce wide ``totals``, one for each chunk along ``axes``, as a tree. Axes are kept."""
    if all(totals.shape[axis] == 1 for axis in axes):
        return totals
    join = partial(_join, {"min": "min", "max": "max", "product": "prod"}.get(mode, "sum"))
    return da.reduction(
        *(totals, join, join, axes),
        keepdims=True,
        dtype=totals.dtype,
        split_every=FAN_IN,
        name=f"total-{mode}",
        meta=totals._meta,
    )
