"""Options as keys of the plan cache."""

from typing import Any

import numpy as np

from megarray.arrays import kind_of
from megarray.interop import on_host

_FROZEN_TYPES = frozenset([int, str, bool, type(None), type])


def frozen(op: str, value: Any) -> Any:
    """An option as the plan cache needs it: immutable, and meaning the same as all its equals.

    Lists and arrays become tuples, -0.0 becomes 0.0, and all NaNs become one object.
    """
    if isinstance(value, (list, tuple, range)):
        if _FROZEN_TYPES.issuperset(map(type, value)):
            return tuple(value)
        return tuple([x if type(x) in _FROZEN_TYPES else frozen(op, x) for x in value])
    if type(value) is float:
        return value + 0.0 if value == value else np.nan
    if type(value) is complex:
        return complex(value.real + 0.0, value.imag + 0.0) if value == value else value
    is_array = hasattr(value, "shape") or hasattr(value, "__array__")
    if isinstance(value, (type, np.dtype)) or not is_array:
        return value if type(value).__hash__ is not None else repr(value)
    if isinstance(value, np.generic):  # A NumPy scalar may be a string.
        builtin = {"f": float, "c": complex}.get(kind_of(value.dtype), np.generic.item)
        return frozen(op, builtin(value))
    return frozen(op, on_host(op, "an option", value).tolist())
