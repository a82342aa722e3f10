"""PyTorch's streams and GPU memory, in the forms that CuPy takes."""

import sys
from collections.abc import Callable, MutableMapping
from functools import cache, lru_cache
from typing import Any

from megarray.arrays import Array, DType, Shape
from megarray.devices import LEGACY_STREAM


class StreamHandle:
    """A stream in the CUDA stream protocol, which only recent releases of PyTorch speak."""

    def __init__(self, address: int) -> None:
        self.address = address

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


@lru_cache(256)
def _external(stream_type: Any, address: int) -> Any:
    # To CuPy, 0 may mean the thread's own default stream. To PyTorch it is the legacy one.
    return stream_type.from_external(StreamHandle(address or LEGACY_STREAM))


def current_stream(gpu: int) -> Any:
    """PyTorch's current stream on a GPU, as a CuPy stream."""
    address = sys.modules["torch"].cuda.current_stream(gpu).cuda_stream
    return _external(sys.modules["cupy"].cuda.Stream, address)


@lru_cache(256)
def _options(dtype: DType | str, gpu: int) -> dict[str, Any]:
    torch = sys.modules["torch"]
    return {"dtype": getattr(torch, str(dtype)), "device": torch.device("cuda", gpu)}


def empty(shape: Shape | int, dtype: DType | str, gpu: int) -> Array:
    return sys.modules["torch"].empty(shape, **_options(dtype, gpu))


def allocator(gpu: int, buffers: MutableMapping[int, Array] | None = None) -> Callable[[int], Any]:
    """An allocator for CuPy that asks PyTorch. It enters each buffer in ``buffers`` by address."""

    def allocate(size: int) -> Any:
        cuda = sys.modules["cupy"].cuda
        address = (buffer := empty(size, "uint8", gpu)).data_ptr()
        if buffers is not None:
            buffers[address] = buffer
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, buffer, gpu), 0)

    return allocate


_shared_allocator = cache(allocator)


def as_cupy(tensor: Array) -> Array:
    """A capsule involves no stream, so the caller orders those of different libraries."""
    return sys.modules["cupy"].from_dlpack(sys.modules["torch"].utils.dlpack.to_dlpack(tensor))


def run(gpu: int, stream: Any, write: Callable[..., object], *arguments: Any) -> None:
    """Call ``write`` on ``stream`` of the current GPU, with scratch memory from PyTorch."""
    cuda = sys.modules["cupy"].cuda
    previous = cuda.get_current_stream(gpu)
    try:  # This is ``devices.on_stream`` without the microsecond that a generator costs.
        with stream, cuda.using_allocator(_shared_allocator(gpu)):
            write(*arguments)
    finally:
        previous.use()
