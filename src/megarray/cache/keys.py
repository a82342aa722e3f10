"""Spelling what a kernel is specialised on, alike in every process and unlike anything else."""

import dataclasses
import inspect
import struct
import sys
from enum import Enum
from functools import reduce
from types import FunctionType
from typing import Any

import numpy as np

from megarray.arrays import is_bfloat16, is_real


class _NotOurs(Exception):
    """The digest of megarray's source does not cover this class or function."""


def _name(thing: Any) -> str:
    """The full name of a class or function, if that name leads to it and to nothing else."""
    module, name = thing.__module__, thing.__qualname__
    found = reduce(lambda x, part: getattr(x, part, None), name.split("."), sys.modules.get(module))
    if not module.startswith("megarray.") or (
        found is not thing and inspect.unwrap(found) is not thing  # type: ignore[arg-type]
    ):
        raise _NotOurs
    return f"{module}:{name}"


def _spelled(x: Any) -> str:
    kind = type(x)
    if x is None or kind in (bool, int, str):
        return repr(x)
    if kind is tuple:
        return f"({','.join(map(_spelled, x))})"
    if isinstance(x, np.dtype) and x.kind in "biufV" and not x.names and not x.shape:
        return f"dtype[{x.name if is_bfloat16(x) else x.str}]"
    if isinstance(x, tuple) and hasattr(x, "_fields"):
        return _name(kind) + _spelled(tuple(x))
    if isinstance(x, Enum):
        return _name(kind) + _spelled((x.value,))
    if isinstance(x, type | FunctionType):
        return _name(x)
    if kind is float:
        return f"float[{struct.pack('>d', x).hex()}]"
    if isinstance(x, np.generic) and is_real(x.dtype):
        return f"scalar[{x.dtype.str} {x.tobytes().hex()}]"
    if dataclasses.is_dataclass(x) and kind.__dataclass_params__.frozen:
        return _name(kind) + _spelled(tuple(getattr(x, f.name) for f in dataclasses.fields(x)))
    raise TypeError(
        f"a kernel's variant must be made of None, numbers, strings, dtypes, tuples, named tuples, "
        f"frozen dataclasses, enums, classes and functions, got {x!r}"
    )


def spell(*parts: Any) -> str | None:
    """``parts`` as text, or None if they hold code that is not megarray's own, such as a test's."""
    try:
        return _spelled(parts)
    except _NotOurs:
        return None
