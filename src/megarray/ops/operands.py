"""Bringing what users pass to the form that plans and kernels expect."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from megarray.arrays import Array, numpy_dtype
from megarray.devices import HOST, Place, move, place_of, resolve, to_host
from megarray.prepacked import Prepacked, derived
from megarray.quantized import QuantizedArray, typed

# Operands that may stay on the host whichever device runs the call.
SMALL = ("mat", "mat_idx", "bias")


class Gathered(NamedTuple):
    operands: list[Any]
    place: Place


def values_of(operand: Any) -> Any:
    """The array inside a quantized or prepacked operand; any other as it is."""
    return operand.values if isinstance(operand, QuantizedArray | Prepacked) else operand


def mapped(operand: Any, function: Callable[[Array], Array], key: Any) -> Any:
    """``operand`` with ``function`` applied to its array, once per ``key`` if it is prepacked."""
    if isinstance(operand, Prepacked):
        return derived(operand, key, lambda values: Prepacked(function(values), operand.qtype))
    if isinstance(operand, QuantizedArray):
        return typed(function(operand.values), operand.qtype)
    return function(operand)


def as_array(op: str, name: str, x: Any) -> Array:
    """``x`` as an array of its own library, or of NumPy if it has none, in native byte order."""
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{op}: {name} is a masked array, whose mask would be lost; use .filled()")
    if isinstance(x, np.ndarray | np.generic) or not array_api_compat.is_array_api_obj(x):
        try:
            x = np.asarray(x)
        except ValueError as error:
            raise ValueError(f"{op}: {name} must be an array or a regular list: {error}") from None
        if x.dtype.kind not in "biufc":
            raise TypeError(f"{op}: {name} must be an array of numbers, got dtype {x.dtype}")
        return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))
    try:
        numpy_dtype(x.dtype)
    except TypeError:
        raise TypeError(f"{op}: {name} has unsupported dtype {x.dtype}; use float32") from None
    return x


def as_operand(op: str, name: str, x: Any) -> Any:
    """``as_array``, keeping a quantized type or packed forms. None stays None."""
    if x is None or isinstance(x, Prepacked):
        return x
    return mapped(x, lambda values: as_array(op, name, values), None)


def on_host(op: str, name: str, x: Any) -> Array:
    """A small parameter as a NumPy array."""
    return to_host(as_array(op, name, x))


def frozen(op: str, value: Any) -> Any:
    """An option in hashable form: lists and arrays become tuples."""
    if isinstance(value, list | tuple | range):
        return tuple([frozen(op, entry) for entry in value])
    if isinstance(value, type | np.dtype) or not hasattr(value, "shape"):
        return value if type(value).__hash__ is not None else repr(value)
    array = on_host(op, "an option", value)
    return tuple(array.tolist()) if array.ndim == 1 else frozen(op, array.tolist())


def moved(operand: Any, place: Place) -> Any:
    """``operand`` at ``place``. A prepacked weight is uploaded once."""
    if operand is None or place_of(values_of(operand)) == place:
        return operand
    return mapped(operand, lambda values: move(values, place), place)


def gather(op: str, names: Sequence[str], operands: Sequence[Any], device: str | None) -> Gathered:
    """Settle where a call runs, and bring its operands there.

    The last of ``names`` stands for all further operands.
    """
    names = [*names, *[names[-1]] * (len(operands) - len(names))]
    operands = [as_operand(op, name, x) for name, x in zip(names, operands, strict=True)]
    places = [None if x is None else place_of(values_of(x)) for x in operands]
    large = {p: name for name, p in zip(names, places, strict=True) if p and name not in SMALL}
    if device is not None:
        place = resolve(op, device)
    elif len(large) > 1:
        where = " and ".join(f"{name} is on {place}" for place, name in large.items())
        raise ValueError(f"{op}: {where}; pass device=, or move one with to_device()")
    else:
        place = next(iter(large), HOST)
    return Gathered(
        [
            moved(x, HOST if name in SMALL and at != place else place)
            for name, x, at in zip(names, operands, places, strict=True)
        ],
        place,
    )
