"""JAX, and other libraries on which the array API path cannot run. They lend through DLPack."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import array_api_compat
import numpy as np

from megarray import devices
from megarray.arrays import Array, DType, Namespace, beside, is_bfloat16, namespace, numpy_dtype
from megarray.devices import HOST, Place, move, place_of
from megarray.interop.adapter import Adapter

DLPACK_CUDA = 2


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
        f"{op}: {name} is a {type(x).__name__} whose memory cannot be read; "
        f"pass an array that is whole on the CPU or on one GPU, outside any jit, vmap or grad"
    )


class HiddenStream:
    """Stands for a library's streams, which it does not name. The host waits in their place.

    Otherwise the library could free an operand, and reuse its memory, while a kernel reads it.
    """

    ptr = -1

    def __init__(self, place: Place) -> None:
        self.record = devices.current_stream(place).record  # Lending has made that stream wait.

    def wait_event(self, event: Any) -> None:
        event.synchronize()


def _check_offered(op: str, dtype: DType, like: Array) -> None:
    if dtype.itemsize == 2 and not hasattr(namespace(like), dtype.name):
        raise TypeError(
            f"{op}: the result is {dtype}, which this {type(like).__name__}'s library "
            f"does not offer; ask for a float32 out_dtype"
        )
    if dtype.itemsize >= 8 and dtype != np.complex64 and not _has_wide_types(like):
        raise TypeError(
            f"{op}: the result is {dtype}, which this {type(like).__name__}'s "
            f"library does not offer; enable its 64-bit types, or ask for a 32-bit out_dtype"
        )


def _adopted(xp: Namespace, result: Array) -> Array:
    """A CuPy array as one of ``xp`` that owns its memory.

    CuPy would reuse borrowed memory as soon as the library let go, even with its work still queued.
    """
    borrowed = xp.from_dlpack(result)
    copy = xp.asarray(borrowed, copy=True)
    if hasattr(copy, "block_until_ready"):
        copy.block_until_ready()
    return copy


class DLPackAdapter(Adapter):
    lends = True

    def accept_output(self, op: str, x: Any) -> Array:
        if not array_api_compat.is_writeable_array(x):
            raise TypeError(f"{op}: out is a {type(x).__name__}, which is immutable; leave it out")
        return self.accept(op, "out", x)

    def home(self, x: Array) -> Place:
        try:
            kind, number = x.__dlpack_device__()
        except (AttributeError, BufferError, RuntimeError, TypeError):
            return HOST  # ``borrow`` says what is wrong.
        return Place("cupy", number) if kind == DLPACK_CUDA else HOST

    def stream(self, place: Place) -> Any:
        return HiddenStream(place)

    def context(self, op: str, place: Place) -> AbstractContextManager[Any]:
        if place.library == "cupy":
            devices.resolve(op, str(place))  # An array on a GPU is no proof that CuPy works.
        return devices.activated(place)

    def borrow(self, op: str, name: str, x: Array, place: Place) -> Array:
        home = self.home(x)
        if home != HOST and place != HOST:
            return self._on_gpu(x, home, place)
        try:
            if is_bfloat16(numpy_dtype(x.dtype)):  # NumPy reads no bfloat16 through DLPack.
                view = np.asarray(x)
            else:
                view = np.from_dlpack(x) if home == HOST else np.from_dlpack(x, device="cpu")
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise unreadable(op, name, x) from error
        return move(view, place)

    def _on_gpu(self, x: Array, home: Place, place: Place, *, copy: bool = False) -> Array:
        import cupy

        view = cupy.from_dlpack(x)  # This makes CuPy's current stream wait for the values.
        if place == home and not copy:
            return view
        with devices.activated(home), devices.ordered_with([HiddenStream(home)]):
            return view.copy() if place == home else move(view, place)

    def produce(self, op: str, run: Callable[[], Array], place: Place, like: Array) -> Array:
        """For ``like`` on the host, a GPU's result stays CuPy's: the library may have no GPU."""
        xp, from_host = namespace(like), self.home(like) == HOST
        if place == HOST:
            _check_offered(op, (result := run()).dtype, like)
            return beside(like if from_host else xp.from_dlpack(np.zeros(1, np.float32)), result)
        if from_host:
            return run()
        with devices.ordered_with([HiddenStream(place)]):
            _check_offered(op, (result := run()).dtype, like)
        return _adopted(xp, result)

    def makes(self, other: Adapter, x: Array, place: Place, like: Array) -> bool:
        if place != HOST and self.home(like) == HOST:
            return super().makes(other, x, place, like)
        return other is self and place_of(x) == place_of(like)

    def fill(self, op: str, x: Array, place: Place, write: Callable[[Array], None]) -> None:
        """DLPack may lend memory for reading only."""
        if place == HOST:
            write(result := np.empty(x.shape, numpy_dtype(x.dtype)))
            x[...] = beside(x, result)
            return
        with devices.ordered_with([HiddenStream(place)]):
            write(result := self._on_gpu(x, place, place, copy=True))
        x[...] = _adopted(namespace(x), result)

    def copy(self, op: str, name: str, x: Array) -> Array:
        if (home := self.home(x)) == HOST:
            return np.array(self.borrow(op, name, x, HOST))
        with self.context(op, home):
            return self._on_gpu(x, home, home, copy=True)
