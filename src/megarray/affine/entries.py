"""Arguments and results as flat lists of entries, so that one formula serves a batch and one item.

An entry is a Python float, or an array with the batch's shape. NumPy takes a microsecond for each
operation however small, which would be most of the time of a call without a batch.
"""

import cmath
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from megarray.arrays import FLOAT64, Array, Namespace, Shape, kind_of
from megarray.interop import on_host

Floats = np.ndarray[Any, np.dtype[np.float64]]
Entry = Any
Entries = Sequence[Entry]

ROUND_OFF = 2.0**-49
_NUMBERS = frozenset([int, float, np.float64, np.float32, np.int64, np.int32])
# These are the functions of NumPy that formulas use, for Python's numbers.
SCALARS = SimpleNamespace(
    exp=cmath.exp,
    tan=math.tan,
    floor=lambda x: x // 1.0,
    ceil=lambda x: -(-x // 1.0),
    round=round,
    minimum=min,
    maximum=max,
    where=lambda condition, a, b: a if condition else b,
)


def checked(op: str, name: str, value: Array, *tail: int, finite: bool = True) -> Floats:
    """``value`` as float64, with a shape that ends in ``tail``."""
    is_plain = type(value) is np.ndarray and value.dtype is FLOAT64
    array = value if is_plain else on_host(op, name, value)
    if not is_plain and kind_of(array.dtype) not in "fiu":
        raise TypeError(f"{op}: {name} must be real numbers, got {value!r}")
    batch = array.ndim - len(tail)
    if array.shape[batch:] != tail:
        wanted = ", ".join(map(str, tail))
        raise ValueError(f"{op}: {name} must have shape (..., {wanted}), got {array.shape}")
    if finite and not np.isfinite(array).all():
        good = np.isfinite(array).all(tuple(range(batch, array.ndim)))
        _refuse(op, name, array, good, "be finite")
    return array if is_plain else array.astype(FLOAT64)


def _plain(items: Any) -> list[float] | None:
    """The floats of a sequence that holds nothing but ordinary finite numbers."""
    if _NUMBERS.issuperset(map(type, items)):
        try:
            floats = [*map(float, items)]
        except OverflowError:
            return None
        if math.isfinite(sum(floats)):
            return floats
    return None


def split(array: Floats, axes: int) -> Entries:
    """The entries in the last ``axes`` of a checked array."""
    batch = array.shape[: array.ndim - axes]
    if not batch:
        return array.ravel().tolist()
    flat = array.reshape(*batch, math.prod(array.shape[len(batch) :]))
    return [flat[..., i] for i in range(flat.shape[-1])]


def number(op: str, name: str, value: Array) -> Entry:
    if type(value) in _NUMBERS and -1e30 < value < 1e30:
        return float(value)
    return split(checked(op, name, value), 0)[0]


def vector(op: str, name: str, value: Array, size: int) -> Entries:
    is_array = (
        type(value) is np.ndarray and value.shape == (size,) and kind_of(value.dtype) in "fiu"
    )
    items = value.tolist() if is_array else value
    if type(items) in (tuple, list) and len(items) == size and (floats := _plain(items)):
        return floats
    return split(checked(op, name, value, size), 1)


def size(op: str, name: str, shape: Array) -> Entries:
    """(width, height) from a shape, which may be one number for a square."""
    sides = shape if type(shape) in (tuple, list) else (shape, shape)
    if not (len(sides) == 2 and (sides := _plain(sides))):
        given = checked(op, name, shape)
        sides = vector(op, f"{name} (height, width)", given if given.ndim else [given, given], 2)
    height, width = sides
    require(op, name, sides, (height > 0) & (width > 0), "be positive")
    return width, height


def rows(value: Array, width: int, most: int) -> list[float] | None:
    """The floats of up to ``most`` rows of ``width`` finite numbers, if ``value`` is plainly so."""
    if type(value) is np.ndarray:
        shape = value.shape
        if len(shape) != 2 or shape[1] != width or shape[0] > most:
            return None
        floats = value.ravel().tolist()
        if value.dtype is not FLOAT64:
            return _plain(floats) if kind_of(value.dtype) in "fiu" else None
        return floats if math.isfinite(sum(floats)) else None
    if type(value) not in (list, tuple) or len(value) > most:
        return None
    items: list[Any] = []
    for row in value:
        if type(row) not in (list, tuple) or len(row) != width:
            return None
        items += row
    return _plain(items)


def matrix(op: str, name: str, value: Array) -> Entries:
    """The 6 or 9 entries of a matrix, row by row."""
    if (floats := rows(value, 3, 3)) and len(floats) > 3:
        return floats
    array = checked(op, name, value, finite=False)
    if array.shape[-2:] not in ((2, 3), (3, 3)):
        raise ValueError(
            f"{op}: {name} must have shape (..., 2, 3) or (..., 3, 3), got {array.shape}"
        )
    return split(checked(op, name, array, *array.shape[-2:]), 2)


def namespace(op: str, names: Sequence[str], *entries: Entry) -> Namespace:
    """The functions that suit an entry of each named argument. Their batches must broadcast."""
    for entry in entries:
        if type(entry) is not float:
            check_batch(op, **dict(zip(names, map(np.shape, entries), strict=False)))
            return np
    return SCALARS


def joined(xp: Namespace, entries: Entries, *tail: int) -> Floats:
    """The array of shape (..., *tail) that has these entries, without negative zeros."""
    if xp is SCALARS:
        return np.array([x + 0.0 for x in entries]).reshape(tail)
    out = np.empty((*np.broadcast(*entries).shape, len(entries)))
    for i, entry in enumerate(entries):
        out[..., i] = entry
    out += 0.0
    return out.reshape(*out.shape[:-1], *tail)


def require(op: str, name: str, given: Entries, good: Entry, rule: str, width: int = -1) -> None:
    """Raise for the first member of the batch that is not ``good``. Its rows have ``width``."""
    if good is not True and not np.all(good):
        values = np.stack(np.broadcast_arrays(good, *given)[1:], axis=-1)
        tail = () if len(given) == 1 else (-1,) if width < 0 else (-1, width)
        _refuse(op, name, values.reshape((*np.shape(good), *tail)), good, rule)


def _refuse(op: str, name: str, values: Floats, good: Array, rule: str) -> None:
    index = np.argwhere(np.logical_not(good))[0].tolist()
    where = f" at index {index}" if index else ""
    raise ValueError(f"{op}: {name} must {rule}; got {values[tuple(index)].tolist()}{where}")


def check_batch(op: str, **batches: Shape) -> None:
    shapes = {shape for shape in batches.values() if shape}
    try:
        if len(shapes) > 1:
            np.broadcast_shapes(*shapes)
    except ValueError:
        got = ", ".join(f"{shape} for {name}" for name, shape in batches.items())
        raise ValueError(f"{op}: batch shapes must be equal or broadcast, got {got}") from None
