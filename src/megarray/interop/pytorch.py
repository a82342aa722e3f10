"""PyTorch tensors, as NumPy or CuPy views of their memory. PyTorch is never imported here."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from operator import methodcaller
from typing import Any
from weakref import WeakValueDictionary

from megarray import devices
from megarray.arrays import Array, DType, Shape, bfloat16, supported_dtype
from megarray.devices import HOST, DeviceError, Place
from megarray.interop import cuda_tensors
from megarray.interop.adapter import Adapter
from megarray.interop.cuda_tensors import as_cupy
from megarray.interop.dlpack import unreadable
from megarray.interop.footprints import Footprint


class RecordingError(TypeError):
    """A tracer that can record a custom operator has met a call."""


def is_tensor(x: Any) -> bool:
    """Whether ``x`` is a tensor, or stands for one under ``torch.fx.symbolic_trace``."""
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ())) or _is_proxy(x)


def _is_proxy(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch.fx"), "Proxy", ()))


def is_compiling() -> bool:
    """Whether ``torch.compile`` is tracing this code, with its own stand-in for NumPy."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and compiler.is_dynamo_compiling()


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """``function``, which ``torch.compile`` is to run as it is."""
    return sys.modules["torch"].compiler.disable(function)


def _is_recording(core: Any) -> bool:
    """Whether a tracer is recording this thread's tensor operations. ``core`` is ``torch._C``.

    Dispatch modes that only watch, such as ``FlopCounterMode``, do not count.
    """
    if core._len_torch_dispatch_stack():
        keys = (
            core._TorchDispatchModeKey.__members__.values()
        )  # These are proxy, fake and functional.
        if any(core._get_dispatch_mode(key) is not None for key in keys):
            return True
    return core._is_tracing() or (
        core._len_torch_function_stack() > 0
        and core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch)
    )


def check_untraced(op: str, name: str, tensor: Array) -> None:
    """Refuse a tensor that stands for other values than its memory holds, now or in a replay."""
    if is_compiling():
        return uncompiled(check_untraced)(op, name, tensor)
    torch = sys.modules["torch"]
    if _is_proxy(tensor) or torch._C._is_tracing():
        raise TypeError(
            f"{op}: {name} is a tensor that is being traced by jit.trace or torch.fx, and the "
            f"trace would hold the result as a constant; call megarray outside the traced "
            f"function, or use torch.compile or torch.export"
        )
    if _is_recording(torch._C):
        raise RecordingError(
            f"{op}: {name} is a tensor that is being traced, in a call that a graph cannot hold; "
            f"call megarray outside the traced function, or give an operator a tensor as its "
            f"first argument and constants as its options"
        )
    is_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
    if torch._is_functional_tensor(tensor) or is_wrapper(tensor):
        raise TypeError(
            f"{op}: {name} is a tensor of a torch.func transform, such as vmap, grad or "
            f"functionalize, and has no memory to read; call megarray outside the transform"
        )


def _has_tangent(torch: Any, tensor: Array) -> bool:
    forward_ad = torch.autograd.forward_ad
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


def _lent(torch: Any, tensor: Array, lend: Callable[[Array], Array]) -> Array:
    """``lend(tensor)``, which need not know bfloat16: that travels as integers."""
    if tensor.dtype is not torch.bfloat16:
        return lend(tensor)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise RuntimeError("a view as integers would lose the gradient")
    return lend(tensor.view(torch.int16)).view(bfloat16())


_as_numpy = methodcaller("numpy")  # DLPack costs three times as much.


def check_no_grad(op: str, name: str, tensor: Array) -> None:
    torch = sys.modules["torch"]
    if (tensor.requires_grad and torch.is_grad_enabled()) or _has_tangent(torch, tensor):
        raise ValueError(
            f"{op}: {name} requires grad, but megarray computes no gradients; "
            f"pass its .detach(), or call under torch.no_grad()"
        )


def host_view(x: Any) -> Array | None:
    """The memory of an ordinary CPU tensor as a NumPy array, or None for anything else.

    This is ``accept`` and ``borrow`` in one, for small calls. It leaves errors to those.
    """
    torch = sys.modules.get("torch")
    if (
        torch is None
        or not isinstance(x, torch.Tensor)
        or not x.is_cpu
        or _is_recording(torch._C)
        or torch._is_functional_tensor(x)
    ):
        return None
    try:
        return None if _has_tangent(torch, x) else _lent(torch, x, _as_numpy)
    except (TypeError, RuntimeError):
        return None


def gpu_view(x: Any) -> Array | None:
    """``host_view`` for a CUDA tensor, once CuPy is known to work. See ``is_recording`` too."""
    torch = sys.modules.get("torch")
    if (
        torch is None
        or not isinstance(x, torch.Tensor)
        or not x.is_cuda
        or type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or torch._is_functional_tensor(x)
        or torch._C._functorch.is_functorch_wrapped_tensor(x)
        or (x.requires_grad and torch.is_grad_enabled())
        or x.is_neg()
        or x.is_conj()
        or _has_tangent(torch, x)
    ):
        return None
    try:  # A sparse or nested tensor has no memory to lend.
        return _lent(torch, x, as_cupy) if x.dtype is torch.bfloat16 else as_cupy(x)
    except (BufferError, TypeError, RuntimeError):
        return None


def is_recording() -> bool:
    """Whether a tracer would miss what a call does to the memory of ``gpu_view``."""
    return _is_recording(sys.modules["torch"]._C)


def new_on_gpu(shape: Shape, dtype: DType, gpu: int) -> tuple[Array, Array]:
    """An empty CUDA tensor, and its memory as a CuPy array."""
    tensor = cuda_tensors.empty(shape, dtype, gpu)
    return tensor, _lent(sys.modules["torch"], tensor, as_cupy)


def from_host(array: Array) -> Array:
    """A NumPy array as a tensor that shares its memory."""
    torch = sys.modules["torch"]
    if array.dtype.kind == "V":  # No other raw type than bfloat16 gets so far.
        return torch.from_numpy(array.view("i2")).view(torch.bfloat16)
    return torch.from_numpy(array)


def mark_changed(tensor: Array) -> None:
    """Count a write, so that autograd refuses what it has saved of the tensor's old values."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)


@contextmanager
def _allocating(place: Place) -> Iterator[Mapping[int, Array]]:
    """Have CuPy take its memory on a GPU from PyTorch. Yields the live buffers by address."""
    buffers: WeakValueDictionary[int, Array] = WeakValueDictionary()
    with sys.modules["cupy"].cuda.using_allocator(cuda_tensors.allocator(place.device, buffers)):
        yield buffers


class TorchAdapter(Adapter):
    lends = True

    def accept(self, op: str, name: str, x: Any) -> Array:
        if is_compiling():
            return uncompiled(self.accept)(op, name, x)
        torch = sys.modules["torch"]
        check_untraced(op, name, x)
        supported_dtype(op, name, x.dtype)
        if x.layout != torch.strided or x.is_nested:
            raise TypeError(f"{op}: {name} must be a dense tensor, got a sparse or nested one")
        check_no_grad(op, name, x)
        if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(
                f"{op}: {name} is a {type(x).__name__}, whose __torch_dispatch__ decides what its "
                f"values are; pass a plain tensor"
            )
        return x.detach().resolve_conj().resolve_neg()

    def accept_output(self, op: str, x: Any) -> Array:
        check_untraced(op, "out", x)
        if x.requires_grad:
            raise ValueError(
                f"{op}: out requires grad, but megarray computes no gradients; pass its .detach()"
            )
        if x.is_conj() or x.is_neg():
            raise ValueError(f"{op}: out is a conjugated or negated view; pass a plain tensor")
        self.accept(op, "out", x)
        return x

    def footprint(self, x: Array) -> Footprint:
        size = x.element_size()
        return Footprint(x.data_ptr(), tuple(x.shape), tuple(n * size for n in x.stride()), size)

    def home(self, x: Array) -> Place:
        if x.is_cuda:
            return Place("cupy", x.device.index)
        return HOST if x.is_cpu else Place("torch", x.device)

    def resolve(self, op: str, device: str) -> Place:
        """Plain "cuda" is PyTorch's current GPU."""
        cuda = sys.modules["torch"].cuda
        if device == "cpu" or (device == "auto" and not cuda.is_available()):
            return HOST
        if not cuda.is_available():
            raise DeviceError(
                f"{op}: device={device!r} is not usable for tensors: this PyTorch has no CUDA; "
                f"install a CUDA build of it, or pass NumPy arrays"
            )
        number = devices.gpu_number(device)
        number = cuda.current_device() if number is None else number
        with cuda.device(number) if number < cuda.device_count() else nullcontext():
            return devices.resolve(op, device)

    def stream(self, place: Place) -> Any:
        return cuda_tensors.current_stream(place.device)

    def context(self, op: str, place: Place) -> AbstractContextManager[Any]:
        return self._on_gpu(op, place) if place.library == "cupy" else nullcontext()

    @contextmanager
    def _on_gpu(self, op: str, place: Place) -> Iterator[None]:
        # PyTorch's guard switches CuPy's GPU too, and keeps PyTorch's own idea of the current one.
        with sys.modules["torch"].cuda.device(place.device):
            devices.resolve(op, str(place))  # A CUDA tensor is no proof that CuPy works.
            with devices.on_stream(self.stream(place)):
                yield

    def borrow(self, op: str, name: str, x: Array, place: Place) -> Array:
        torch = sys.modules["torch"]
        if place.library == "cupy":
            return _lent(torch, self.transfer(op, name, x, place), as_cupy)
        if place != HOST:
            raise ValueError(f"{op}: {name} is on {place}, where no kernel runs; pass device='cpu'")
        try:
            return _lent(torch, x if x.is_cpu else x.to("cpu"), _as_numpy)
        except (RuntimeError, TypeError) as error:
            raise unreadable(op, name, x) from error

    def produce(self, op: str, run: Callable[[], Array], place: Place, like: Array) -> Array:
        """On a GPU, all that ``run`` allocates comes from PyTorch.

        ``Tensor.record_stream`` protects no other memory, not even PyTorch's own that has been
        through DLPack. So the result is a tensor on the storage that was allocated for it.
        """
        if place == HOST:
            return from_host(run())
        with _allocating(place) as buffers:
            result = run()
        if not result.size:
            return cuda_tensors.empty(result.shape, result.dtype, place.device)
        start = result.data.mem.ptr
        offset = (result.data.ptr - start) // result.dtype.itemsize
        tensor = cuda_tensors.empty(0, result.dtype, place.device)
        return tensor.set_(buffers[start].untyped_storage(), offset, result.shape)

    def makes(self, other: Adapter, x: Array, place: Place, like: Array) -> bool:
        return other is self

    def fill(self, op: str, x: Array, place: Place, write: Callable[[Array], None]) -> None:
        view = self.borrow(op, "out", x, place)
        mark_changed(x)
        with nullcontext() if place == HOST else _allocating(place):
            write(view)

    def permute(self, x: Array, axes: tuple[int, ...]) -> Array:
        return x.permute(axes)

    def transfer(self, op: str, name: str, x: Array, place: Place) -> Array:
        return x.to(str(place))

    def copy(self, op: str, name: str, x: Array) -> Array:
        """A copy on a GPU stays a tensor, so that work on it follows PyTorch's stream."""
        return self.borrow(op, name, x, HOST).copy("K") if x.is_cpu else x.clone()
