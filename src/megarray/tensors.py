"""PyTorch tensors, as NumPy or CuPy views of their memory. PyTorch is never imported here."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from megarray.arrays import Array
from megarray.devices import HOST, DeviceError, Place, activated, resolve


def is_tensor(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_compiling() -> bool:
    """Whether ``torch.compile`` is tracing this code, with its own stand-in for NumPy."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and compiler.is_dynamo_compiling()


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function``, which ``torch.compile`` is to run as it is."""
    return sys.modules["torch"].compiler.disable(function)


def _has_tangent(tensor: Array) -> bool:
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


def host_view(x: Any) -> Array | None:
    """The memory of an ordinary CPU tensor as a NumPy array, or None for anything else."""
    if not is_tensor(x) or is_compiling() or not x.is_cpu:
        return None
    try:
        return None if _has_tangent(x) else x.numpy()  # a third of DLPack's cost
    except (TypeError, RuntimeError):  # ``checked`` says why
        return None


def checked(op: str, name: str, tensor: Array) -> Array:
    """``tensor`` as plain strided memory that autograd does not follow."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{op}: {name} must be a dense tensor, got a sparse or nested one")
    if (tensor.requires_grad and torch.is_grad_enabled()) or _has_tangent(tensor):
        raise ValueError(
            f"{op}: {name} requires grad, but megarray computes no gradients; "
            f"pass its .detach(), or call under torch.no_grad()"
        )
    return tensor.detach().resolve_conj().resolve_neg()


def home(op: str, tensor: Array) -> Place:
    """The place whose kernels can read ``tensor``, or else its own device."""
    if tensor.is_cuda:
        return resolve(op, f"cuda:{tensor.device.index}")
    return HOST if tensor.is_cpu else Place("torch", tensor.device)


def destination(op: str, device: str) -> Place:
    """``resolve`` for a result that is to be a tensor, which needs PyTorch's own CUDA too."""
    place = resolve(op, device)
    if place == HOST or sys.modules["torch"].cuda.is_available():
        return place
    if device == "auto":
        return HOST
    raise DeviceError(
        f"{op}: device={device!r} is not usable for tensors: this PyTorch has no CUDA; "
        f"install a CUDA build of it, or pass NumPy arrays"
    )


def moved(tensor: Array, place: Place) -> Array:
    """``tensor`` on the host or a GPU; not a copy if it is there already."""
    return tensor.to(str(place))


def view(tensor: Array, place: Place) -> Array:
    """A checked tensor as an array of ``place``."""
    tensor = moved(tensor, place)
    if place == HOST:
        return tensor.numpy()
    # PyTorch exports from its current device only, and orders CuPy's stream after its own.
    with sys.modules["torch"].cuda.device(place.device), activated(place):
        return sys.modules["cupy"].from_dlpack(tensor)


def wrapped(array: Array, place: Place) -> Array:
    """A result as a tensor that shares its memory."""
    torch = sys.modules["torch"]
    return torch.from_numpy(array) if place == HOST else torch.from_dlpack(array)


class StreamHandle(NamedTuple):
    """A stream in the CUDA stream protocol, which only recent releases of PyTorch speak."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


@contextmanager
def on_current_stream(place: Place) -> Iterator[None]:
    """A context in which CuPy queues its work for a GPU where PyTorch does."""
    stream = StreamHandle(sys.modules["torch"].cuda.current_stream(place.device).cuda_stream)
    with activated(place), sys.modules["cupy"].cuda.Stream.from_external(stream):
        yield
