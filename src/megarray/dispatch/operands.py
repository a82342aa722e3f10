"""Bringing what users pass to the form that plans and kernels expect."""

from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np
from array_api_compat import is_dask_array

from megarray import guests, tensors
from megarray.arrays import Array, numpy_dtype
from megarray.devices import HOST, to_host
from megarray.prepacked import Prepacked, derived
from megarray.quantized import QuantizedArray, typed


def values_of(operand: Any) -> Any:
    """The array inside a quantized or prepacked operand; any other as it is."""
    return operand.values if isinstance(operand, (QuantizedArray, Prepacked)) else operand


def mapped(operand: Any, function: Callable[[Array], Array], key: Any) -> Any:
    """``operand`` with ``function`` applied to its array, once per ``key`` if it is prepacked."""
    if isinstance(operand, Prepacked):
        return derived(operand, key, lambda values: Prepacked(function(values), operand.qtype))
    if isinstance(operand, QuantizedArray):
        return typed(function(operand.values), operand.qtype)
    return function(operand)


def _as_numpy(op: str, name: str, x: Any) -> Array:
    if type(x) is not np.ndarray:
        # Only a subclass can be masked, and NumPy imports its masked arrays lazily.
        if isinstance(x, np.ndarray) and hasattr(x, "mask"):
            raise TypeError(
                f"{op}: {name} is a masked array, whose mask would be lost; use .filled()"
            )
        try:
            x = np.asarray(x)
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"{op}: {name} must be an array or a regular list: {error}") from None
    if x.dtype.kind not in "biufc":
        raise TypeError(f"{op}: {name} must be an array of numbers, got dtype {x.dtype}")
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def as_array(op: str, name: str, x: Any) -> Array:
    """``x`` as an array of its own library, or of NumPy if it has none, in native byte order."""
    if isinstance(x, (np.ndarray, np.generic, list)) or not array_api_compat.is_array_api_obj(x):
        return _as_numpy(op, name, x)
    try:
        supported = numpy_dtype(x.dtype).kind in "biufc"
    except TypeError:
        supported = False
    if not supported:
        raise TypeError(f"{op}: {name} has unsupported dtype {x.dtype}; use float32")
    if tensors.is_tensor(x):
        return tensors.checked(op, name, x)
    if any(size is None or size != size for size in x.shape):
        raise ValueError(
            f"{op}: {name} must have a known shape, got {x.shape}; "
            f"a Dask array finds it with .compute_chunk_sizes()"
        )
    return x


def as_operand(op: str, name: str, x: Any) -> Any:
    """``as_array``, keeping a quantized type or packed forms. None stays None."""
    if x is None or isinstance(x, Prepacked):
        return x
    if isinstance(x, QuantizedArray):
        return typed(as_array(op, name, x.values), x.qtype)
    return as_array(op, name, x)


def on_host(op: str, name: str, x: Any) -> Array:
    """A small parameter as a NumPy array."""
    x = as_array(op, name, x)
    if isinstance(x, np.ndarray):
        return x
    if is_dask_array(x):
        raise TypeError(
            f"{op}: the values of {name} are needed now, but it is a lazy Dask array; "
            f"pass the result of .compute()"
        )
    return guests.lent(op, name, x, HOST) if guests.is_guest(x) else to_host(x)
