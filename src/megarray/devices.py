"""Where arrays are, which GPUs work, and moving data between the two."""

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
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # These are the handles of CUDA's default streams.
# A graph may be replayed at any time, so the memory that only it uses is never freed.
KEPT_FOR_GRAPHS: dict[int, Any] = {}
captured_calls = 0  # The result of such a call has no values until its graph runs.


class DeviceError(RuntimeError):
    """The requested GPU cannot be used, or the call cannot be captured in a CUDA graph."""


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


def _is_passing(error: Exception) -> bool:
    return any(words in str(error).lower() for words in PASSING_ERRORS)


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
                probe = cupy.arange(1)  # This needs memory and a working compiler.
                if is_capturing(cupy.cuda.get_current_stream()):
                    KEPT_FOR_GRAPHS[id(probe)] = probe
    except Exception as error:
        if _is_passing(error):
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


@contextmanager
def _on_gpu(index: int) -> Iterator[None]:
    """Like ``cupy.cuda.Device``, but an idle GPU that cannot be opened does not fail the work.

    Going back opens a context on the previous GPU, as CUDA has no other way to make it current.
    """
    import cupy

    runtime = cupy.cuda.runtime
    previous = runtime.getDevice()
    if previous != index:
        runtime.setDevice(index)
    try:
        yield
    finally:
        try:
            if runtime.getDevice() != previous:
                runtime.setDevice(previous)
        except RuntimeError as error:
            if not _is_passing(error):
                raise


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

    own = cupy.cuda.get_current_stream()
    others = [x for x in streams if (x.ptr or LEGACY_STREAM) != (own.ptr or LEGACY_STREAM)]
    for stream in others:
        own.wait_event(stream.record())
    try:
        yield
    finally:
        for stream in others:
            stream.wait_event(own.record())


def is_capturing(stream: Any) -> bool:
    """Whether work on a CuPy stream is now recorded in a graph. The legacy stream's never is."""
    return stream.ptr > LEGACY_STREAM and stream.is_capturing()


def capturable(op: str, place: Place) -> AbstractContextManager[Any]:
    """The context of a call at ``place``, whose stream may be capturing a graph."""
    if place.library == "cupy" and is_capturing(current_stream(place)):
        return _captured(op)
    return nullcontext()


@contextmanager
def _captured(op: str) -> Iterator[None]:
    """CuPy's shared pool would hand scratch memory out again, and a replay would overwrite it."""
    import cupy

    def allocate(size: int) -> Any:
        memory = allocator(size)
        if allocator == cupy.get_default_memory_pool().malloc:
            KEPT_FOR_GRAPHS[id(memory)] = memory
        return memory

    global captured_calls
    allocator, captured_calls = cupy.cuda.get_allocator(), captured_calls + 1
    try:
        with cupy.cuda.using_allocator(allocate):
            yield
    except RuntimeError as error:
        if "captur" not in str(error):  # CuPy's refusals share this word, and no type.
            raise
        raise DeviceError(
            f"{op}: this call cannot be captured in a CUDA graph ({error}); capture takes calls "
            f"that have run once before, have their large operands on the GPU, and need neither "
            f"cuBLAS nor a check for overflow"
        ) from error


class Capture:
    """The queue of a graph that is being captured. No two are equal, so nothing is shared."""


def queue_of(gpu: int, stream: Any) -> Hashable:
    """``stream_key`` for a stream of ``gpu``: a ``Capture``, or a tuple that starts with it."""
    handle = stream.ptr
    if handle > LEGACY_STREAM and stream.is_capturing():
        return Capture()
    return gpu, handle, threading.get_ident() if handle == PER_THREAD_STREAM else None


def stream_key(place: Place) -> Hashable:
    """Names the queue that work at ``place`` now goes to.

    Arrays that outlive a call are kept under it, as no other stream waits for their making.
    """
    return queue_of(place.device, current_stream(place)) if place.library == "cupy" else place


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
