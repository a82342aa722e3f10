"""What a call asks of a kind of array."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Protocol

import numpy as np

from megarray import devices
from megarray.arrays import Array, Shape, namespace, supported_dtype
from megarray.devices import Place
from megarray.interop.footprints import Footprint


class Adapter(Protocol):
    """A call uses these methods in the order that they stand in, up to ``produce``, or
    with ``out=`` up to ``fill``.

    The bodies here suit a library whose arrays kernels take as they are. ``op`` and ``name``, the
    operator and the argument, are for error messages.
    """

    # Kernels only borrow such an array's memory, so ``produce`` converts results.
    lends: ClassVar[bool] = False
    # Such an array has no values yet, so a call builds a graph.
    lazy: ClassVar[bool] = False

    def accept(self, op: str, name: str, x: Any) -> Array:
        """``x`` as an array that the other methods take. Raises if no kernel could read it."""
        supported_dtype(op, name, x.dtype)
        if any(size is None or size != size for size in x.shape):
            raise ValueError(
                f"{op}: {name} must have a known shape, got {x.shape}; "
                f"a Dask array finds it with .compute_chunk_sizes()"
            )
        return x

    def accept_output(self, op: str, x: Any) -> Array:
        """``out`` as ``accept`` gives it, but never as a copy. Raises if it cannot be written."""
        return self.accept(op, "out", x)

    def footprint(self, x: Array) -> Footprint | None:
        """The memory of ``x``, if its library tells where that is."""
        try:
            view = np.from_dlpack(x, copy=False)
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
            return None
        return Footprint.of(view, view.ctypes.data)

    def home(self, x: Array) -> Place:
        """Where work on ``x`` runs unless a device is named."""
        ...

    def resolve(self, op: str, device: str) -> Place:
        """The place that a checked device name stands for, when the result is of this kind."""
        return devices.resolve(op, device)

    def stream(self, place: Place) -> Any:
        """The CuPy stream on which this library now queues its work for the GPU ``place``."""
        return devices.current_stream(place)

    def context(self, op: str, place: Place) -> AbstractContextManager[Any]:
        """The context of work at ``place`` whose result is of this kind."""
        return devices.activated(place)

    def borrow(self, op: str, name: str, x: Array, place: Place) -> Array:
        """``x`` as kernels at ``place`` take it: its own memory if that is there, else a copy."""
        return x if self.home(x) == place else devices.move(x, place)

    def produce(self, op: str, run: Callable[[], Array], place: Place, like: Array) -> Array:
        """The new array of ``place`` that ``run`` makes, in the kind of ``like``."""
        return run()

    def makes(self, other: "Adapter", x: Array, place: Place, like: Array) -> bool:
        """Whether ``produce`` gives arrays of the kind of ``x``, whose adapter is ``other``."""
        return not other.lends and other.home(x).library == place.library

    def fill(self, op: str, x: Array, place: Place, write: Callable[[Array], None]) -> None:
        """Have ``write`` fill ``x``, which is at ``place``, as kernels there take it."""
        write(x)

    def transfer(self, op: str, name: str, x: Array, place: Place) -> Array:
        """``x`` at ``place``, and still of its kind if that exists there."""
        return self.borrow(op, name, x, place)

    def copy(self, op: str, name: str, x: Array) -> Array:
        """An array at the home of ``x`` that later changes to ``x`` do not reach."""
        with devices.activated(self.home(x)):
            return namespace(x).asarray(x, copy=True)

    def permute(self, x: Array, axes: tuple[int, ...]) -> Array:
        """A view of ``x`` with its axes in another order."""
        return namespace(x).permute_dims(x, axes)

    def reshape(self, x: Array, shape: Shape) -> Array:
        """``x`` in another shape, as a view if it can be one."""
        has_method = hasattr(x, "reshape")  # The array API has the function alone.
        return x.reshape(shape) if has_method else namespace(x).reshape(x, shape)
