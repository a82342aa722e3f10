"""Where arrays are, which GPUs work, and moving data between the two."""

import os
import threading
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from megarray.arrays import Array, namespace
from megarray.locks import SETUP_LOCK

INSTALL_HINT = "in megarray's folder run: pip install '.[cuda13]' (or '.[cuda12]' for CUDA 12)"


class DeviceError(RuntimeError):
    """A GPU was asked for and cannot be used."""


class Place(NamedTuple):
    """An array library and one of its devices: a GPU's number for CuPy, None for NumPy."""

    library: str
    device: Any = None

    def __str__(self) -> str:
        if self.library == "cupy":
            return f"cuda:{self.device}"
        return "cpu" if self == HOST else f"{self.library} {self.device}"


HOST = Place("numpy")


def place_of(x: Array) -> Place:
    """Where ``x`` is."""
    if isinstance(x, np.ndarray):
        return HOST
    if array_api_compat.is_cupy_array(x):
        return Place("cupy", x.device.id)
    return Place(namespace(x).__name__, array_api_compat.device(x))


@cache
def cuda_problem(index: int | None = None) -> str | None:
    """Why GPU ``index`` (by default the current one) cannot be used, or None if it can."""
    with SETUP_LOCK:
        try:
            import cupy
        except ImportError as error:
            return f"CuPy cannot be imported ({error})"
    # CuPy imports without a driver, and has no one exception type for a broken installation.
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if index is not None and index >= count:
            return f"this machine has {count} GPU(s), numbered from 0"
        with cupy.cuda.Device(index):
            cupy.arange(1)  # needs memory and a working compiler
    except Exception as error:
        return f"CuPy cannot reach it ({error})"
    return None


if hasattr(os, "register_at_fork"):  # a forked child cannot use a GPU that its parent has
    os.register_at_fork(after_in_child=cuda_problem.cache_clear)


def resolve(op: str, device: str) -> Place:
    """The place that a checked device name stands for. Plain "cuda" is CuPy's current GPU."""
    if device == "cpu":
        return HOST
    number = int(device.partition(":")[2]) if ":" in device else None
    if not (problem := cuda_problem(number)):
        import cupy

        return Place("cupy", cupy.cuda.runtime.getDevice() if number is None else number)
    if device == "auto":
        return HOST
    raise DeviceError(f"{op}: device={device!r} is not usable: {problem}; {INSTALL_HINT}")


def activated(place: Place) -> AbstractContextManager[Any]:
    """A context in which new arrays and launches go to ``place``."""
    if place.library != "cupy":
        return nullcontext()
    import cupy

    return cupy.cuda.Device(place.device)


def stream_key(place: Place) -> Hashable:
    """Names the queue that work at ``place`` now goes to.

    Arrays that outlive a call are kept under it, as no other stream waits for their making.
    """
    if place.library != "cupy":
        return place
    import cupy

    stream = cupy.cuda.get_current_stream(place.device).ptr
    per_thread = stream == cupy.cuda.runtime.streamPerThread  # one handle for all such streams
    return place, stream, threading.get_ident() if per_thread else None


def to_host(x: Array) -> Array:
    """``x`` as a NumPy array. For data on a GPU this waits for the device."""
    if isinstance(x, np.ndarray):
        return x
    if array_api_compat.is_cupy_array(x):
        return x.get()
    return np.from_dlpack(x, device="cpu")


def _between_gpus(x: Array, place: Place) -> Array:
    """CuPy orders such a copy on the receiving GPU only, so each stream waits for the other."""
    import cupy

    with x.device:
        x, sender = x.astype(x.dtype, order="C", copy=False), cupy.cuda.get_current_stream()
        ready = sender.record()
        with activated(place):
            receiver = cupy.cuda.get_current_stream()
            receiver.wait_event(ready)
            copy, copied = x.copy(), receiver.record()
        sender.wait_event(copied)
    return copy


def _uploaded(x: Array, place: Place) -> Array:
    """CuPy has read pageable memory when it returns, but leaves pinned memory to the stream."""
    import cupy

    with activated(place):
        runtime = cupy.cuda.runtime
        pinned = runtime.pointerGetAttributes(x.ctypes.data).type == runtime.memoryTypeHost
        return cupy.asarray(x, blocking=pinned)


def move(x: Array, place: Place) -> Array:
    """``x`` on the host or a GPU; not a copy if it is there already."""
    if place == HOST:
        return to_host(x)
    if array_api_compat.is_cupy_array(x):
        return x if x.device.id == place.device else _between_gpus(x, place)
    return _uploaded(to_host(x), place)
