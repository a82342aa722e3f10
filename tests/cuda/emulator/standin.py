"""The part of CuPy's interface that megarray uses, on the emulated machine."""

import ctypes
import math
import sys
from contextlib import contextmanager, nullcontext
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import array_api_compat
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds
from numpy.lib.mixins import NDArrayOperatorsMixin

import megarray
from megarray import devices
from megarray.dispatch import gpu
from megarray.dispatch.cache import forget_calls
from tests.cuda.emulator.cublas import HANDLE, Cublas
from tests.cuda.emulator.machine import LEGACY, PER_THREAD, Current

machine = None  # set by `install`
capturing = {}  # for each stream that is capturing a graph, its launches so far
DLPACK_CUDA = 2
PINNED = 1  # cudaMemoryTypeHost


class Device:
    compute_capability = "90"

    def __init__(self, id=None):
        self.id, self.before = machine.current.device if id is None else id, []

    def __eq__(self, other):
        return self.id == other.id

    def __enter__(self):
        self.before.append(machine.current.device)
        if self.id != machine.current.device:
            machine.set_device(self.id)

    def __exit__(self, *error):
        machine.set_device(self.before.pop())


class Event(NamedTuple):
    device: int
    stream: int

    def synchronize(self):
        machine.log("sync")


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else PER_THREAD if ptds else id(self)
        self.device_id = -1 if null or ptds else machine.current.device

    @classmethod
    def from_external(cls, other):
        stream = cls(null=True)
        version, stream.ptr = other.__cuda_stream__()
        assert version == 0
        return stream

    def use(self):
        assert self.device_id in (-1, machine.current.device), "the stream is another device's"
        machine.current.streams[machine.current.device] = self
        return self

    def __enter__(self):
        machine.current.entered[machine.current.device].append(self.use())
        return self

    def __exit__(self, *error):
        """Goes back to the stream of the enclosing `with`, not to one that was set by `use`."""
        entered = machine.current.entered[machine.current.device]
        assert entered.pop() is self
        machine.current.streams[machine.current.device] = entered[-1]

    def is_capturing(self):
        assert self._handle, "asking the legacy stream ends another stream's capture"
        return self.ptr in capturing

    def begin_capture(self):
        capturing[self.ptr] = []

    def end_capture(self):
        launches = capturing.pop(self.ptr)
        return SimpleNamespace(launch=lambda: [machine.launch(*own()) for own in launches])

    def record(self):
        return Event(machine.current.device, self._handle)

    def wait_event(self, event):
        machine.log("wait", f"{self._handle} for {event[1]} of device {event[0]}")

    @property
    def _handle(self):
        return 0 if self.ptr == LEGACY else self.ptr


def get_current_stream(device_id=-1):
    stream = machine.current.streams[machine.current.device if device_id < 0 else device_id]
    return stream or Stream(null=not machine.per_thread, ptds=machine.per_thread)


def refuse_in_capture(what):
    if machine.stream in capturing:
        raise RuntimeError(f"the current stream is capturing, so {what} are disallowed")


def captured(code, name, grid, block, args):
    """A launch for later. A graph holds addresses, and keeps no array alive."""
    args = [(x.data.offset, x.shape, x.dtype) if isinstance(x, ndarray) else x for x in args]

    def argument(x):
        if type(x) is not tuple:
            return x
        offset, shape, dtype = x
        alive = any(0 <= offset - start < size for start, size in machine.memory.sizes.items())
        assert alive, "a graph uses memory that has been freed"
        return wrapped(machine.memory.view(offset, shape, dtype))

    return lambda: (code, name, grid, block, tuple(map(argument, args)))


def get_cublas_handle():
    """CuPy refuses a little later, when a function of cuBLAS sets the handle's stream."""
    if machine.stream in capturing:
        raise NotImplementedError("calling cuBLAS API during stream capture is unsupported")
    return HANDLE


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        assert ptr or device_id >= 0, "a null pointer needs a device"
        self.ptr, self.size, self._owner = ptr, size, owner

    def _as_array(self):
        """The bytes, which keep this object alive as CuPy's arrays do."""
        if not self.size:
            return machine.allocate(0)
        buffer = (ctypes.c_char * self.size).from_buffer(
            machine.memory.map, self.ptr - machine.base
        )
        buffer.memory = self
        return np.frombuffer(buffer, np.uint8)


@contextmanager
def using_allocator(allocator):
    before, machine.current.allocator = machine.current.allocator, allocator
    try:
        yield
    finally:
        machine.current.allocator = before


POOL = SimpleNamespace(malloc=lambda size: MemoryPointer(machine.allocate(size)))


def get_allocator():
    return machine.current.allocator or POOL.malloc


class MemoryPointer:
    def __init__(self, mem, offset=0, *, device_id=None):
        self.device_id = machine.current.device if device_id is None else device_id
        self.owner = mem._as_array() if isinstance(mem, UnownedMemory) else mem
        self.offset = machine.memory.offset(self.owner) + offset

    @property
    def mem(self):
        return SimpleNamespace(ptr=machine.base + machine.memory.start_of(self.offset))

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
        assert dtype.isnative and (dtype.kind in "biufc" or dtype.name == "bfloat16")
        memptr = memptr or get_allocator()(math.prod(shape) * dtype.itemsize)
        shift = memptr.offset - machine.memory.offset(memptr.owner)
        self.host = np.ndarray(shape, dtype, memptr.owner, shift, strides)
        self.device = Device(machine.current.device)

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "ndim", "size", "nbytes", "strides", "flags"):
            raise AttributeError(name)
        return getattr(self.host, name)

    @property
    def data(self):
        return MemoryPointer(self.host, device_id=self.device.id)

    @property
    def T(self):
        with viewing(self.device.id):
            return wrapped(self.host.T)

    def get(self):
        """On the current device's stream, even for an array of another."""
        refuse_in_capture("D2H transfers")
        stream = get_current_stream()
        with self.device:
            assert stream.device_id in (-1, self.device.id), "the stream is another device's"
            with nullcontext() if self.flags.c_contiguous else stream:
                machine.log("sync")
        return self.host.copy()

    def copy(self):
        """On the current device, wherever this is."""
        return wrapped(self.host.copy())

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device.id

    def __dlpack__(self, *, stream):
        """The reader's stream waits for the current one."""
        machine.log("wait", f"{stream} for {machine.stream} of device {machine.current.device}")
        return SimpleNamespace(host=self.host, device=self.device.id)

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
        with nullcontext() if picks else viewing(self.device.id):
            return on_host(np.ndarray.__getitem__)(self, key)

    def __setitem__(self, key, value):
        assert self.device.id == machine.current.device, "an array is on another device"
        self.host[unwrapped(key)] = unwrapped(value)

    def sum(self):
        return on_host(np.sum)(self)

    def reshape(self, *shape):
        return wrapped(self.host.reshape(*shape))

    def view(self, dtype):
        with viewing(self.device.id):
            return wrapped(self.host.view(dtype))

    def astype(self, dtype, order="K", copy=True):
        if dtype == self.dtype == bool:  # bytes that are only moved
            return self.view(np.uint8).astype(np.uint8, order, copy).view(bool)
        return on_host(np.ndarray.astype)(self, dtype, order=order, copy=copy)


@contextmanager
def viewing(device):
    """A view needs no kernel, so it is of its array's device whichever is current."""
    before, machine.current.device = machine.current.device, device
    try:
        yield
    finally:
        machine.current.device = before


def from_dlpack(x):
    """Takes a capsule as it is, and tells any other source on which stream it will be read."""
    if hasattr(x, "__dlpack_device__"):
        with Device(x.__dlpack_device__()[1]):
            x = x.__dlpack__(stream=machine.stream or LEGACY)
    with viewing(x.device):
        return wrapped(x.host)


def indices(key):
    """CuPy uploads a NumPy array that is an index."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(asarray(x) if isinstance(x, np.ndarray) else x for x in parts)


def unwrapped(x):
    assert not isinstance(x, np.ndarray), "CuPy refuses NumPy arrays as operands"
    if isinstance(x, ndarray):
        assert x.device.id == machine.current.device, "an array is on another device"
        if x.dtype == bool and not machine.dry:
            assert x.host.view(np.uint8).max(initial=0) < 2, "C++ takes a bool to be 0 or 1"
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
        refuse_in_capture("H2D transfers")
        machine.log("upload")
        if blocking:
            machine.log("sync")
        elif pointer_attributes(np.asarray(x, dtype).ctypes.data).type == PINNED:
            raise AssertionError("the stream would read pinned memory after the call has returned")
        x = np.array(x, dtype)
        return wrapped(x.astype(x.dtype.newbyteorder("=")))
    return wrapped(np.array(unwrapped(x), dtype, copy=copy))


def squeeze(x, axis):
    with viewing(x.device.id):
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
            if machine.stream in capturing:
                capturing[machine.stream].append(captured(self.code, name, grid, block, args))
            else:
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
    from_dlpack=from_dlpack,
    get_default_memory_pool=lambda: POOL,
    array=lambda x: asarray(x, copy=True),
    cuda=SimpleNamespace(
        Device=Device,
        Stream=Stream,
        MemoryPointer=MemoryPointer,
        UnownedMemory=UnownedMemory,
        using_allocator=using_allocator,
        get_current_stream=get_current_stream,
        get_cublas_handle=get_cublas_handle,
        get_allocator=get_allocator,
        runtime=SimpleNamespace(
            getDevice=lambda: machine.current.device,
            setDevice=lambda device: machine.set_device(device),
            getDeviceCount=lambda: machine.devices,
            getDeviceProperties=lambda index: {"name": b"Emulated GPU"},
            pointerGetAttributes=pointer_attributes,
            memoryTypeHost=PINNED,
            streamLegacy=LEGACY,
            streamPerThread=PER_THREAD,
        ),
    ),
)


def forget_cupy():
    """Drop everything in megarray that may hold on to CuPy, real or not."""
    forget_calls()
    devices.forget_gpus()
    devices.KEPT_FOR_GRAPHS.clear()
    gpu.array_type = None
    for name in [name for name in sys.modules if name.startswith("megarray.cuda.")]:
        del sys.modules[name]
    sys.modules.pop("megarray.cuda", None)
    vars(megarray).pop("cuda", None)


@contextmanager
def fresh_process():
    """The machine as a process finds it that has not used a GPU. It is put back afterwards."""
    with pytest.MonkeyPatch.context() as patch:
        state = {"contexts": set(), "current": Current(), "full": False, "per_thread": False}
        for name, value in state.items():
            patch.setattr(machine, name, value)
        devices.forget_gpus()
        try:
            yield machine
        finally:
            devices.forget_gpus()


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
