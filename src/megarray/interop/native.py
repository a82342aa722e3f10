"""The arrays that kernels take as they are: NumPy's, CuPy's and the array API's."""

from typing import Any

import numpy as np

from megarray.arrays import MOVABLE_DTYPES, Array, check_unmasked, is_real, supported_dtype
from megarray.devices import HOST, Place, place_of
from megarray.interop.adapter import Adapter
from megarray.interop.footprints import Footprint


class NumPyAdapter(Adapter):
    """NumPy arrays, and all that NumPy can read but that belongs to no array library."""

    def accept(self, op: str, name: str, x: Any) -> Array:
        if type(x) is not np.ndarray:
            try:
                x = np.asanyarray(x)  # ``asarray`` would drop the mask of an ``__array__``.
            except (ValueError, RuntimeError) as error:
                raise irregular(op, name, error) from None
            except TypeError as error:
                raise TypeError(f"{op}: {name} must be an array of numbers: {error}") from None
            check_unmasked(op, name, x)
            x = np.asarray(x)
        if x.dtype in MOVABLE_DTYPES or is_real(x.dtype):
            return x
        return x.astype(supported_dtype(op, name, x.dtype))  # The array has the other byte order.

    def accept_output(self, op: str, x: Any) -> Array:
        if not isinstance(x, np.ndarray):
            raise TypeError(
                f"{op}: out must be an array that can be written, got {type(x).__name__}"
            )
        check_unmasked(op, "out", x)
        if not x.flags.writeable:
            raise ValueError(f"{op}: out is read-only; pass an array that can be written")
        return np.asarray(x)

    def footprint(self, x: Array) -> Footprint:
        return Footprint.of(x, x.ctypes.data)

    def home(self, x: Array) -> Place:
        return HOST

    def copy(self, op: str, name: str, x: Array) -> Array:
        return x.copy("K")


class CuPyAdapter(Adapter):
    def footprint(self, x: Array) -> Footprint:
        return Footprint.of(x, x.data.ptr)

    def home(self, x: Array) -> Place:
        return Place("cupy", x.device.id)


class ArrayApiAdapter(Adapter):
    """Any library on which the array API path can run."""

    def home(self, x: Array) -> Place:
        return place_of(x)


def irregular(op: str, name: str, cause: Exception) -> ValueError:
    """The error for nested sequences that make no array."""
    return ValueError(f"{op}: {name} must be an array or a regular list: {cause}")
