"""JAX, and other libraries on which the array API path cannot run. They lend through DLPack."""

from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np

from megarray.arrays import Array, beside, is_bfloat16, namespace, numpy_dtype
from megarray.devices import HOST, Place, move, place_of
from megarray.interop.adapter import Adapter


def _has_wide_types(x: Array) -> bool:
    """This is asked on every call, since a library may switch its 64-bit types on and off."""
    dtypes = namespace(x).__array_namespace_info__().dtypes(device=array_api_compat.device(x))
    return {"float64", "int64", "uint64"}.issubset(dtypes)


def must_lend(x: Array) -> bool:
    """Whether ``x`` is immutable, or on a device without 64-bit types."""
    return not (array_api_compat.is_writeable_array(x) and _has_wide_types(x))


def unreadable(op: str, name: str, x: Array) -> TypeError:
    """The error for an array that only stands for values, or will not lend them."""
    return TypeError(
        f"{op}: {name} is a {type(x).__name__} whose memory cannot be read on the CPU; "
        f"pass a NumPy array, outside any jit, vmap or grad"
    )


class DLPackAdapter(Adapter):
    lends = True

    def accept_output(self, op: str, x: Any) -> Array:
        if not array_api_compat.is_writeable_array(x):
            raise TypeError(f"{op}: out is a {type(x).__name__}, which is immutable; leave it out")
        return self.accept(op, "out", x)

    def home(self, x: Array) -> Place:
        return HOST

    def borrow(self, op: str, name: str, x: Array, place: Place) -> Array:
        try:
            # NumPy reads no bfloat16 through DLPack.
            view = np.asarray(x) if is_bfloat16(numpy_dtype(x.dtype)) else np.from_dlpack(x)
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise unreadable(op, name, x) from error
        return move(view, place)

    def produce(self, op: str, run: Callable[[], Array], place: Place, like: Array) -> Array:
        result = run()
        if place != HOST:
            return result
        if result.dtype.itemsize == 2 and not hasattr(namespace(like), result.dtype.name):
            raise TypeError(
                f"{op}: the result is {result.dtype}, which this {type(like).__name__}'s library "
                f"does not offer; ask for a float32 out_dtype"
            )
        if result.dtype.itemsize < 8 or result.dtype == np.complex64 or _has_wide_types(like):
            return beside(like, result)
        raise TypeError(
            f"{op}: the result is {result.dtype}, which this {type(like).__name__}'s "
            f"library does not offer; enable its 64-bit types, or ask for a 32-bit out_dtype"
        )

    def makes(self, other: Adapter, x: Array, place: Place, like: Array) -> bool:
        if place != HOST:
            return super().makes(other, x, place, like)
        return other is self and place_of(x) == place_of(like)

    def fill(self, op: str, x: Array, place: Place, write: Callable[[Array], None]) -> None:
        """DLPack may lend memory for reading only."""
        write(result := np.empty(x.shape, numpy_dtype(x.dtype)))
        x[...] = beside(x, result)

    def copy(self, op: str, name: str, x: Array) -> Array:
        return np.array(self.borrow(op, name, x, HOST))
