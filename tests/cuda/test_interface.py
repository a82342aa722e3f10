"""The stand-in has no name or parameter that the installed CuPy lacks."""

import ctypes
import inspect
import re

import numpy as np
import pytest

from megarray import devices
from megarray.cuda.arguments import by_value, struct
from megarray.interop.cuda_tensors import StreamHandle
from tests.cuda.emulator import cublas, standin
from tests.cuda.tools import need_cupy


def public(x):
    return {name for name in vars(x) if not name.startswith("_")}


def test_every_name_is_cupys():
    cupy = need_cupy()
    pairs = [
        (standin.cupy, cupy),
        (standin.cupy.cuda, cupy.cuda),
        (standin.cupy.cuda.runtime, cupy.cuda.runtime),
        (standin.ndarray, cupy.ndarray),
        (standin.RawModule, cupy.RawModule),
        (standin.MemoryPointer, cupy.cuda.MemoryPointer),
        (standin.Device, cupy.cuda.Device),
        (standin.Stream, cupy.cuda.Stream),
    ]
    for own, real in pairs:
        assert public(own) - {*dir(real), "cublas"} == set()  # CuPy loads cuBLAS at first use


@pytest.mark.parametrize("function", ["gemmEx", "gemmStridedBatchedEx"])
def test_the_emulated_cublas_has_the_parameters_of_cupys(function):
    cupy = need_cupy()
    try:
        declared = getattr(cupy.cuda.cublas, function).__doc__
    except ImportError as error:
        pytest.skip(f"cuBLAS is not installed ({error})")
    _, *names = inspect.signature(getattr(cublas.Cublas, function)).parameters
    assert re.findall(r"(\w+)[,)]", declared) == names


def test_the_type_codes_are_cupys():
    runtime = need_cupy().cuda.runtime
    names = {"float16": "16F", "bfloat16": "16BF", "float32": "32F", "float64": "64F", "int8": "8I"}
    for code, name in cublas.DATA_TYPES.items():
        assert name == "int32" or getattr(runtime, f"CUDA_R_{names[name]}") == code


def test_the_runtime_constants_are_cupys():
    runtime = need_cupy().cuda.runtime
    for name in ("memoryTypeHost", "streamLegacy", "streamPerThread"):
        assert getattr(standin.cupy.cuda.runtime, name) == getattr(runtime, name)
    assert runtime.streamLegacy == devices.LEGACY_STREAM
    assert runtime.streamPerThread == devices.PER_THREAD_STREAM


def test_cupy_takes_pytorchs_stream_as_it_is_described():
    assert need_cupy().cuda.Stream.from_external(StreamHandle(0x5EED)).ptr == 0x5EED


@pytest.mark.parametrize("size", [1, 5, 400])
def test_cupy_passes_a_struct_on_unchanged(size):
    value = struct(numbers=np.arange(size, dtype="int32"), last=np.float64(0.5))
    argument = need_cupy()._core._scalar.CScalar(by_value(value))
    assert ctypes.string_at(argument.ptr, value.nbytes) == value.tobytes()
