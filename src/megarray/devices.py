"""Where arrays are, which GPUs work, and moving data between the two."""

import ctypes
import os
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import array_api_compat
import numpy as np

from megarray.arrays import Array, namespace
from megarray.locks import SETUP_LOCK

INSTALL_HINT = "in megarray's folder run: pip install '.[cuda13]' (or '.[cuda12]' for CUDA 12)"
# CuPy, the runtime, the driver and PyTorch's allocator each have their own exception types for
# these conditions, but share the words.
PASSING_ERRORS = ("out of memory", "busy or unavailable")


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
def _probe(index: int | None) -> str | None:
    """Why GPU ``index`` can never be used, or None. Raises, and so forgets, a passing error."""
    with SETUP_LOCK:
        try:
            import cupy
        except ImportError as error:
            return f"CuPy cannot be imported ({error})"
    # CuPy imports without a driver, and has no one exception type for a broken installation.
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if index is not None:
            if index >= count:
                return f"this machine has {count} GPU(s), numbered from 0"
            with _on_gpu(index):
                cupy.arange(1)  # This needs memory and a working compiler.
    except Exception as error:
        if any(words in str(error).lower() for words in PASSING_ERRORS):
            raise DeviceError(f"it is full or busy for now ({error})") from error
        return f"CuPy cannot reach it ({error})"
    return None


forget_gpus = _probe.cache_clear
if hasattr(os, "register_at_fork"):  # A forked child cannot use a GPU that its parent has.
    os.register_at_fork(after_in_child=forget_gpus)


def _lasting_problem(index: int | None) -> str | None:
    return _probe(None) or _probe(_current_gpu() if index is None else index)


def cuda_problem(index: int | None = None) -> str | None:
    """Why GPU ``index`` (by default the current one) cannot be used now, or None if it can."""
    try:
        return _lasting_problem(index)
    except DeviceError as error:
        return str(error)


def _current_gpu() -> int:
    import cupy

    return cupy.cuda.runtime.getDevice()


def gpu_number(device: str) -> int | None:
    """The N of a checked name "cuda:N"."""
    return int(device.partition(":")[2]) if ":" in device else None


def resolve(op: str, device: str) -> Place:
    """The place that a checked device name stands for. Plain "cuda" is CuPy's current GPU."""
    if device == "cpu":
        return HOST
    number = gpu_number(device)
    try:
        if not (problem := _lasting_problem(number)):
            return Place("cupy", _current_gpu() if number is None else number)
        problem += f"; {INSTALL_HINT}"
    except DeviceError as error:
        problem = str(error)
    if device == "auto":
        return HOST
    raise DeviceError(f"{op}: device={device!r} is not usable: {problem}")


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def _has_context(index: int) -> bool:
    """Whether this process has opened GPU ``index``. CuPy has no call that tells."""
    flags, active = ctypes.c_uint(), ctypes.c_int(True)
    _driver().cuDevicePrimaryCtxGetState(index, ctypes.pointer(flags), ctypes.pointer(active))
    return bool(active.value)


@contextmanager
def _on_gpu(index: int) -> Iterator[None]:
    """Like ``cupy.cuda.Device``, but it goes back only to a GPU that the process has opened.

    Since CUDA 12, making a GPU current opens a context there, which takes hundreds of megabytes.
    PyTorch's guards follow the same rule.
    """
    import cupy

    runtime = cupy.cuda.runtime
    previous = runtime.getDevice()
    if previous != index:
        runtime.setDevice(index)
    try:
        yield
    finally:
        if runtime.getDevice() != previous and _has_context(previous):
            runtime.setDevice(previous)


def activated(place: Place) -> AbstractContextManager[Any]:
    """A context in which new arrays and launches go to ``place``."""
    return _on_gpu(place.device) if place.library == "cupy" else nullcontext()


def current_stream(place: Place) -> Any:
    """CuPy's current stream on the GPU ``place``."""
    import cupy

    return cupy.cuda.get_current_stream(place.device)


@contextmanager
def on_stream(stream: Any) -> Iterator[None]:
    """Like ``with stream``, which alone would forget a stream that was set by ``Stream.use``."""
    import cupy

    previous = cupy.cuda.get_current_stream()
    try:
        with stream:
            yield
    finally:
        previous.use()


def ordered_with(streams: Sequence[Any]) -> AbstractContextManager[Any]:
    """A context whose work comes after what ``streams`` hold so far, and before what follows."""
    return _ordered_with(streams) if streams else nullcontext()


@contextmanager
def _ordered_with(streams: Sequence[Any]) -> Iterator[None]:
    import cupy

    own, legacy = cupy.cuda.get_current_stream(), cupy.cuda.runtime.streamLegacy
    others = [stream for stream in streams if (stream.ptr or legacy) != (own.ptr or legacy)]
    for stream in others:
        own.wait_event(stream.record())
    try:
        yield
    finally:
        for stream in others:
            stream.wait_event(own.record())


def stream_key(place: Place) -> Hashable:
    """Names the queue that work at ``place`` now goes to.

    Arrays that outlive a call are kept under it, as no other stream waits for their making.
    """
    if place.library != "cupy":
        return place
    import cupy

    stream = current_stream(place).ptr
    per_thread = stream == cupy.cuda.runtime.streamPerThread  # All such streams share it.
    return place, stream, threading.get_ident() if per_thread else None


def to_host(x: Array) -> Array:
    """``x`` as a NumPy array. For data on a GPU this waits for the device."""
    if isinstance(x, np.ndarray):
        return x
    if array_api_compat.is_cupy_array(x):
        # ``get`` uses the current GPU's stream, and enters it anew to gather a strided array.
        with activated(place_of(x)):
            return x.astype(x.dtype, order="C", copy=False).get()
    return np.from_dlpack(x, device="cpu")


def _between_gpus(x: Array, place: Place) -> Array:
    """CuPy orders such a copy on the receiving GPU only, so each stream waits for the other."""
    import cupy

    with activated(place_of(x)):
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
