"""The part of CuPy's interface that megarray uses, on the emulated machine."""

import math
import sys
from contextlib import contextmanager, nullcontext
from types import ModuleType, SimpleNamespace

import array_api_compat
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds
from numpy.lib.mixins import NDArrayOperatorsMixin

import megarray
from megarray import devices
from megarray.dispatch import calls as dispatch
from tests.cuda.emulator.cublas import HANDLE, Cublas

machine = None  # set by `install`
PER_THREAD, PINNED = 2, 1  # cudaStreamPerThread, cudaMemoryTypeHost


class Device:
    def __init__(self, id=None):
        self.id, self.before = machine.current.device if id is None else id, []

    def __eq__(self, other):
        return self.id == other.id

    def __enter__(self):
        assert self.id < machine.devices
        self.before.append(machine.current.device)
        machine.current.device = self.id

    def __exit__(self, *error):
        machine.current.device = self.before.pop()


class Stream:
    def __init__(self, non_blocking=False, ptds=False):
        self.ptr = PER_THREAD if ptds else id(self)

    def __enter__(self):
        self.before, machine.current.stream = machine.current.stream, self.ptr
        return self

    def __exit__(self, *error):
        machine.current.stream = self.before


class CurrentStream:
    def __init__(self, device_id=-1):
        self.ptr = machine.current.stream

    def record(self):
        return machine.current.device

    def wait_event(self, event):
        machine.log("wait", f"for device {event}")


class MemoryPointer:
    def __init__(self, owner, shift=0):
        self.owner, self.offset = owner, machine.memory.offset(owner) + shift

    @property
    def ptr(self):
        return machine.base + self.offset

    def __add__(self, shift):
        return MemoryPointer(self.owner, shift)

    def copy_from_device_async(self, source, size):
        to, start = (machine.memory.view(x.offset, size, np.uint8) for x in (self, source))
        to[...] = start


class ndarray(NDArrayOperatorsMixin):
    """An array that is not NumPy's. Its own operations run in NumPy."""

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        shape, dtype = tuple(np.atleast_1d(shape).astype(int).tolist()), np.dtype(dtype)
        assert dtype.isnative and dtype.kind in "biufc"
        memptr = memptr or MemoryPointer(machine.allocate(math.prod(shape) * dtype.itemsize))
        shift = memptr.offset - machine.memory.offset(memptr.owner)
        self.host = np.ndarray(shape, dtype, memptr.owner, shift, strides)
        self.device = Device(machine.current.device)

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "ndim", "size", "nbytes", "strides", "flags"):
            raise AttributeError(name)
        return getattr(self.host, name)

    @property
    def data(self):
        return MemoryPointer(self.host)

    def get(self):
        machine.log("sync")
        return self.host.copy()

    def copy(self):
        """On the current device, wherever this is."""
        return wrapped(self.host.copy())

    def __bool__(self):
        return bool(self.get())

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return on_host(getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        """Dask's way to the functions that it has registered for the real CuPy."""
        return on_host(function)(*(indices(args) if function is np.take else args), **kwargs)

    def __getitem__(self, key):
        key = indices(key)
        picks = any(isinstance(x, ndarray) for x in key)
        with nullcontext() if picks else self.device:  # a view needs no kernel
            return on_host(np.ndarray.__getitem__)(self, key)

    def __setitem__(self, key, value):
        on_host(np.ndarray.__setitem__)(self, key, value)

    def sum(self):
        return on_host(np.sum)(self)

    def reshape(self, *shape):
        return wrapped(self.host.reshape(*shape))

    def astype(self, dtype, order="K", copy=True):
        return on_host(np.ndarray.astype)(self, dtype, order=order, copy=copy)


def indices(key):
    """CuPy uploads a NumPy array that is an index."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(asarray(x) if isinstance(x, np.ndarray) else x for x in parts)


def unwrapped(x):
    assert not isinstance(x, np.ndarray), "CuPy refuses NumPy arrays as operands"
    if isinstance(x, ndarray):
        assert x.device.id == machine.current.device, "an array is on another device"
        return x.host
    return type(x)(map(unwrapped, x)) if isinstance(x, list | tuple) else x


def wrapped(x):
    """A NumPy result as a device array: itself if it is a view of one, and else a copy."""
    if not isinstance(x, np.ndarray | np.generic):
        return x
    x = np.asarray(x)
    if machine.memory.holds(x):
        array = object.__new__(ndarray)
        array.host, array.device = x, Device(machine.current.device)
        return array
    array = ndarray(x.shape, x.dtype)
    if x.flags.f_contiguous and not x.flags.c_contiguous:
        array.host = array.host.reshape(x.shape[::-1]).T
    array.host[...] = x
    return array


def on_host(function):
    def call(*args, device=None, **kwargs):
        return wrapped(function(*unwrapped(args), **{k: unwrapped(v) for k, v in kwargs.items()}))

    return call


def pointer_attributes(address):
    pinned = any(low <= address < high for low, high in map(byte_bounds, machine.pinned))
    return SimpleNamespace(type=PINNED if pinned else 0)


def asarray(x, dtype=None, *, device=None, copy=None, blocking=False):
    if not isinstance(x, ndarray):
        machine.log("upload")
        if blocking:
            machine.log("sync")
        elif pointer_attributes(np.asarray(x, dtype).ctypes.data).type == PINNED:
            raise AssertionError("the stream would read pinned memory after the call has returned")
        x = np.array(x, dtype)
        return wrapped(x.astype(x.dtype.newbyteorder("=")))
    return wrapped(np.array(unwrapped(x), dtype, copy=copy))


def squeeze(x, axis):
    with x.device:
        return on_host(np.squeeze)(x, axis)


def remainder(x, y):
    """CuPy's formula, which unlike NumPy's is inexact for large floats."""
    return x - on_host(np.floor)(x / y) * y if x.dtype.kind == "f" else x % y


class RawModule:
    def __init__(self, *, code, options, name_expressions):
        assert isinstance(options, tuple) and "--fmad=false" in options
        self.code, self.names = code, name_expressions

    def get_function(self, name):
        assert name in self.names

        def launch(grid, block, args):
            assert all(type(x) is tuple for x in (grid, block, args))
            machine.launch(self.code, name, grid, block, args)

        return launch


def array_api(name):
    """The array API path runs NumPy's functions on this memory."""
    value = getattr(np, name)
    return on_host(value) if callable(value) and not isinstance(value, type) else value


cupy, namespace = ModuleType("cupy"), ModuleType("array_api_compat.cupy")
vars(namespace).update(__getattr__=array_api, asarray=asarray, remainder=remainder, squeeze=squeeze)
vars(cupy).update(
    __version__="emulated",
    ndarray=ndarray,
    RawModule=RawModule,
    empty=ndarray,
    zeros=on_host(np.zeros),
    arange=lambda stop: asarray(np.arange(stop)),
    asarray=asarray,
    array=lambda x: asarray(x, copy=True),
    cuda=SimpleNamespace(
        Device=Device,
        Stream=Stream,
        get_current_stream=CurrentStream,
        get_cublas_handle=lambda: HANDLE,
        runtime=SimpleNamespace(
            getDevice=lambda: machine.current.device,
            getDeviceCount=lambda: machine.devices,
            getDeviceProperties=lambda index: {"name": b"Emulated GPU"},
            pointerGetAttributes=pointer_attributes,
            memoryTypeHost=PINNED,
            streamPerThread=PER_THREAD,
        ),
    ),
)


def forget_cupy():
    """Drop everything in megarray that may hold on to CuPy, real or not."""
    dispatch.prepared.cache_clear()
    devices.cuda_problem.cache_clear()
    for name in [name for name in sys.modules if name.startswith("megarray.cuda.")]:
        del sys.modules[name]
    sys.modules.pop("megarray.cuda", None)
    vars(megarray).pop("cuda", None)


@contextmanager
def install(own_machine):
    """Make `import cupy` give the stand-in, in megarray and in array-api-compat."""
    global machine
    machine, cupy.cuda.cublas = own_machine, Cublas(own_machine)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setitem(sys.modules, namespace.__name__, namespace)
        patch.setattr(array_api_compat, "cupy", namespace, raising=False)
        forget_cupy()
        try:
            yield cupy
        finally:
            forget_cupy()
