"""Arrays that lend their memory to NumPy or CuPy for a call, and get the result in their kind.

These are tensors, and the arrays of libraries on which the array API path cannot run.
"""

from contextlib import AbstractContextManager
from typing import Any

import array_api_compat
import numpy as np

from megarray import tensors
from megarray.arrays import Array, beside, namespace
from megarray.devices import HOST, Place, activated, move, place_of, resolve


def _has_wide_types(x: Array) -> bool:
    """Asked on every call, since a library may switch them on and off."""
    dtypes = namespace(x).__array_namespace_info__().dtypes(device=array_api_compat.device(x))
    return {"float64", "int64", "uint64"}.issubset(dtypes)


def is_guest(x: Array) -> bool:
    """Whether ``x`` is a tensor, is immutable, or is on a device without 64-bit types."""
    if isinstance(x, np.ndarray) or array_api_compat.is_cupy_array(x):
        return False
    return tensors.is_tensor(x) or not (
        array_api_compat.is_writeable_array(x) and _has_wide_types(x)
    )


def home(op: str, x: Array) -> Place:
    """Where work on any array runs unless a device is set."""
    if tensors.is_tensor(x):
        return tensors.home(op, x)
    return HOST if is_guest(x) else place_of(x)


def destination(op: str, device: str, guest: Array | None) -> Place:
    """The place that a checked device name stands for, in a call on behalf of any ``guest``."""
    return tensors.destination(op, device) if tensors.is_tensor(guest) else resolve(op, device)


def entered(place: Place, guest: Array | None) -> AbstractContextManager[Any]:
    """The context of work at ``place`` on behalf of any ``guest``."""
    if place.library == "cupy" and tensors.is_tensor(guest):
        return tensors.on_current_stream(place)
    return activated(place)


def lent(op: str, name: str, guest: Array, place: Place) -> Array:
    """The values of ``guest`` as an array of ``place``; not a copy if they are there."""
    if place.library not in ("numpy", "cupy"):
        raise ValueError(f"{op}: {name} is on {place}, where no kernel runs; pass device='cpu'")
    try:
        if tensors.is_tensor(guest):
            return tensors.view(guest, place)
        return move(np.from_dlpack(guest), place)
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        if place != HOST:
            raise
        raise TypeError(
            f"{op}: {name} is a {type(guest).__name__} whose memory cannot be read on the CPU; "
            f"pass a NumPy array, outside any jit, vmap or grad"
        ) from error


def returned(op: str, result: Array, place: Place, guest: Array | None) -> Array:
    """``result``, an array of ``place``, in the kind of any ``guest``."""
    if tensors.is_tensor(guest):
        return tensors.wrapped(result, place)
    if guest is None or place != HOST:
        return result
    if result.dtype.itemsize < 8 or result.dtype == np.complex64 or _has_wide_types(guest):
        return beside(guest, result)
    raise TypeError(
        f"{op}: the result is {result.dtype}, which this {type(guest).__name__}'s "
        f"library does not offer; enable its 64-bit types, or ask for a 32-bit out_dtype"
    )
