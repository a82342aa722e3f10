"""Times GPU calls against a CuPy that does nothing, which leaves only megarray's own Python.

It replaces CuPy for good, so it runs as a process of its own. For each call it prints, as JSON,
how many kernels and products it launches, and its seconds.
"""

import json
import math
import sys
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

import megarray
from bench.timing import best_time, wall_timer

BUDGET = 0.03  # seconds for each call
launches: list[None] = []


class Array:
    """It has a shape and a type, but no memory."""

    device, flags = SimpleNamespace(id=0), SimpleNamespace(c_contiguous=True)
    made = 0

    def __init__(self, shape: Any, dtype: Any = "float32") -> None:
        self.shape, self.dtype = tuple(np.atleast_1d(shape).tolist()), np.dtype(dtype)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self.strides = np.empty(self.shape, self.dtype).strides
        Array.made += 1
        self.data = SimpleNamespace(ptr=Array.made << 32, device_id=0)

    def __getitem__(self, key: Any) -> "Array":
        return self

    def astype(self, dtype: Any, order: str, copy: bool) -> "Array":
        return empty(self.shape, dtype)

    def reshape(self, shape: Any) -> "Array":
        return empty(shape, self.dtype)


empty = cache(Array)


def _launch(*arguments: Any) -> None:
    launches.append(None)


class Tensor:
    """A CUDA tensor of a PyTorch that does nothing either."""

    is_cpu, is_cuda, requires_grad, __torch_dispatch__ = False, True, False, None
    is_neg = is_conj = bool
    layout, is_contiguous = None, staticmethod(partial(bool, 1))

    def __init__(self, shape: Any, dtype: Any = "float32", device: Any = None) -> None:
        self.array = Array(shape, dtype)
        self.shape, self.dtype = self.array.shape, self.array.dtype

    def data_ptr(self) -> int:
        return self.array.data.ptr


class Stream:
    ptr, use, __enter__, __exit__ = 0, bool, bool, staticmethod(lambda *error: None)


def install_torch() -> None:
    """Its tests are builtins, which cost least: ``bool()`` and ``callable(x)`` are False."""
    core = SimpleNamespace(
        _len_torch_dispatch_stack=int,
        _len_torch_function_stack=int,
        _is_tracing=bool,
        _functorch=SimpleNamespace(is_functorch_wrapped_tensor=callable),
    )
    current, torch = SimpleNamespace(cuda_stream=0), ModuleType("torch")
    vars(torch).update(
        {name: name for name in ("uint8", "int8", "int32", "float16", "bfloat16", "float32")},
        Tensor=Tensor,
        strided=None,
        empty=cache(Tensor),
        device=lambda *name: name,
        _C=core,
        _is_functional_tensor=callable,
        compiler=SimpleNamespace(is_dynamo_compiling=bool),
        autograd=SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1)),
        cuda=SimpleNamespace(current_stream=lambda gpu: current),
        utils=SimpleNamespace(dlpack=SimpleNamespace(to_dlpack=attrgetter("array"))),
    )
    sys.modules["torch"] = torch


def install() -> None:
    stream, cupy = Stream(), ModuleType("cupy")
    vars(cupy).update(
        ndarray=Array,
        empty=empty,
        arange=Array,
        from_dlpack=lambda array: array,
        array=lambda x: Array(x.shape, x.dtype),
        RawModule=lambda **_: SimpleNamespace(get_function=lambda name: _launch),
        cuda=SimpleNamespace(
            get_current_stream=lambda device=-1: stream,
            get_cublas_handle=int,
            Stream=type("Stream", (), {"from_external": lambda handle: stream}),
            using_allocator=lambda allocator: stream,
            cublas=SimpleNamespace(gemmEx=_launch, gemmStridedBatchedEx=_launch),
            runtime=SimpleNamespace(getDevice=int, getDeviceCount=lambda: 1),
        ),
    )
    sys.modules["cupy"] = cupy


def _levels(*shape: int) -> Any:
    return megarray.QuantizedArray(Array(shape, "int8"), megarray.qint8(0.5))


def _call(op: str, *arguments: Any, **options: Any) -> Callable[[], Any]:
    return partial(getattr(megarray, op), *arguments, **options)


# A call on tensors follows its twin on arrays, since only a repeated one works on this PyTorch.
CALLS: dict[str, Callable[[], Callable[[], Any]]] = {
    "warp_affine": lambda: _call("warp_affine", Array((1, 8, 8, 3), "uint8"), np.eye(2, 3), (8, 8)),
    "warp_perspective of 16": lambda: _call(
        "warp_perspective", Array((16, 8, 8, 3), "uint8"), np.tile(np.eye(3), (16, 1, 1)), 8
    ),
    "warp_affine, antialiased": lambda: _call(
        "warp_affine", Array((8, 8, 3), "uint8"), np.eye(2, 3), 8, antialias=True
    ),
    "remap": lambda: _call("remap", Array((8, 8, 3), "uint8"), Array((8, 8, 2))),
    "resize": lambda: _call("resize", Array((16, 8, 8, 3), "uint8"), 4, mean=128, std=64),
    "resize of a box": lambda: _call(
        "resize", Array((8, 8, 3), "uint8"), 4, boxes=np.array([1.0, 1, 7, 7])
    ),
    "filter2d": lambda: _call("filter2d", Array((8, 8, 3), "uint8"), np.eye(3)),
    "im2col": lambda: _call("im2col", Array((1, 1, 8, 8)), 3),
    "conv2d depthwise": lambda: _call(
        "conv2d", Array((1, 8, 8, 8)), Array((8, 1, 3, 3)), Array(8), groups=8
    ),
    "conv2d float32": lambda: _call(
        "conv2d", Array((1, 16, 8, 8)), Array((16, 16, 3, 3)), Array(16)
    ),
    "conv2d int8": lambda: _call(
        "conv2d", _levels(1, 16, 8, 8), _levels(16, 16, 3, 3), out_dtype=megarray.qint8(1.0)
    ),
    "conv2d depthwise of tensors": lambda: _call(
        "conv2d", Tensor((1, 8, 8, 8)), Tensor((8, 1, 3, 3)), Tensor(8), groups=8
    ),
    "conv2d float32 of tensors": lambda: _call(
        "conv2d", Tensor((1, 16, 8, 8)), Tensor((16, 16, 3, 3)), Tensor(16)
    ),
    "add": lambda: _call("add", _levels(64), _levels(64), out_dtype=megarray.qint8(1.0)),
    "sum": lambda: _call("sum", Array((16, 16)), 1),
    "sum of a tensor": lambda: _call("sum", Tensor((16, 16)), 1),
    "max_pool2d": lambda: _call("max_pool2d", Array((1, 4, 8, 8)), 2),
    "matmul int8": lambda: _call("matmul", Array((16, 16), "int8"), Array((16, 16), "int8")),
    "matmul float16": lambda: _call("matmul", *[Array((16, 16), "float16")] * 2),
    "sum into out": lambda: _call("sum", Array((16, 16)), 1, out=Array(16)),
    "dct": lambda: _call("dct_channel_select", Array((1, 1, 8, 8), "uint8")),
    "quantize": lambda: _call("quantize", Array((16, 16)), megarray.qint8(0.5)),
}


def measure(call: Callable[[], Any]) -> tuple[int, float]:
    call()
    launches.clear()
    call()
    return len(launches), best_time(call, wall_timer, BUDGET)


if __name__ == "__main__":
    install()
    install_torch()
    print(json.dumps({name: measure(make()) for name, make in CALLS.items()}))
