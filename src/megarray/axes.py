"""Following one axis of an array through indexing and reshaping."""

import math
import operator
from typing import Any

import numpy as np

from megarray.arrays import Shape
from megarray.interop import on_host


def is_basic(part: Any) -> bool:
    """Whether one part of an index is no array, so that it gives a view."""
    is_integer = isinstance(part, (int, np.integer)) and not isinstance(part, bool)
    return is_integer or part is None or part is Ellipsis or isinstance(part, slice)


def _on_host(op: str, part: Any) -> Any:
    if is_basic(part):
        return part
    part = on_host(op, "an index", part)
    if part.dtype == bool:
        return part
    return part.astype(np.intp) if part.ndim else operator.index(part)


def _axes_taken(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype == bool else 1


def indexed_axis(op: str, key: tuple[Any, ...], ndim: int, axis: int) -> tuple[Any, int | None]:
    """The part of a valid ``key`` that indexes ``axis``, and where that axis is in the result.

    The place is None if an integer removes the axis. Libraries differ in where they put the axes
    of an array index that stands beside an integer or another array, so such keys are refused.
    """
    parts = [_on_host(op, part) for part in key]
    untouched = [slice(None)] * (ndim - sum(map(_axes_taken, parts)))
    gap = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    parts[gap : gap + 1] = untouched
    owners = [i for i, part in enumerate(parts) for _ in range(_axes_taken(part))]
    own = owners[axis]
    is_integer = [isinstance(part, (int, np.integer)) for part in parts]
    if is_integer[own]:
        return parts[own], None
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    if arrays and (len(arrays) > 1 or arrays[0].ndim != 1 or any(is_integer)):
        raise IndexError(
            f"{op}: scales along axis {axis} can follow integers and slices, or one vector among "
            f"slices; index in several steps, or dequantize() first"
        )
    return parts[own], is_integer[:own].count(False)


def reshaped_axis(shape: Shape, new_shape: Shape, axis: int) -> int | None:
    """Where ``axis`` is after a reshape, or None if that splits it or merges it with another."""
    before, is_empty = math.prod(shape[:axis]), 0 in shape
    for index, size in enumerate(new_shape):
        if size == shape[axis] and (is_empty or math.prod(new_shape[:index]) == before):
            return index
    return None
