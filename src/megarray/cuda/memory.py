"""Device arrays as kernels want them. Nothing here waits for the device but ``Flag.is_set``."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from megarray.arrays import INT32, Array, DType, Shape
from megarray.cuda.arguments import VECTOR_BYTES, struct
from megarray.devices import KEPT_FOR_GRAPHS, Capture, queue_of

MAX_REMEMBERED_BYTES = 1 << 16
MAX_STREAMS = 16


def empty(shape: int | Shape, dtype: DType) -> Array:
    return cupy.empty(shape, dtype)


def dense(x: Array, dtype: DType | None = None) -> Array:
    """``x`` in C order and starting on a vector boundary; a copy only if it has to be."""
    if x.flags.c_contiguous:
        if x.data.ptr % VECTOR_BYTES:
            moved = empty(x.shape, x.dtype)  # Unlike a kernel, a memcpy needs no alignment.
            moved.data.copy_from_device_async(x.data, x.nbytes)
            x = moved
        if dtype is None or x.dtype == dtype:
            return x
    return x.astype(x.dtype if dtype is None else dtype, order="C", copy=False)


def current_stream() -> Hashable:
    return queue_of(gpu := cupy.cuda.runtime.getDevice(), cupy.cuda.get_current_stream(gpu))


class Table:
    """Host numbers or structs that are uploaded once for each stream that reads them."""

    def __init__(self, host: Array) -> None:
        flat = np.ascontiguousarray(host).reshape(-1)
        self._host = flat.view(np.uint8) if flat.dtype.kind == "V" else flat
        self._uploaded: dict[Any, Array] = {}
        self.nbytes = flat.nbytes

    def __call__(self) -> Array:
        array = self._uploaded.get(queue := current_stream())
        return self._upload(queue) if array is None else array

    def _upload(self, queue: Hashable) -> Array:
        if isinstance(queue, Capture):  # A graph cannot upload, so it takes any stream's copy.
            for (gpu, *_), array in list(self._uploaded.items()):
                if gpu == cupy.cuda.runtime.getDevice():
                    return KEPT_FOR_GRAPHS.setdefault(id(array), array)
        if len(self._uploaded) >= MAX_STREAMS:
            self._uploaded.clear()
        array = self._uploaded[queue] = cupy.array(self._host)
        return array


def records(**columns: Array) -> Array:
    """An array of C structs. A column may be one value for all."""
    arrays = dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True))
    layout = np.dtype([(name, column.dtype) for name, column in arrays.items()], align=True)
    rows = np.zeros(next(iter(arrays.values())).size, layout)
    for name, column in arrays.items():
        rows[name] = column.reshape(-1)
    return rows


class PerChannel(NamedTuple):
    """A struct for each channel: a table, or else one ``shared`` struct that goes by value."""

    shared: Array
    table: Table | None

    @staticmethod
    def of(**columns: Array) -> "PerChannel":
        shared = struct(**{name: column.flat[0] for name, column in columns.items()})
        varies = any(column.size > 1 for column in columns.values())
        return PerChannel(shared, Table(records(**columns)) if varies else None)


@lru_cache(256)
def _remembered(data: bytes, dtype: DType) -> Table:
    return Table(np.frombuffer(data, dtype))


def on_device(x: Array) -> Array:
    """A small operand as a dense device array. Host values seen lately are not uploaded again."""
    if x is None:
        return None
    if not isinstance(x, np.ndarray):
        return dense(x)
    if x.nbytes > MAX_REMEMBERED_BYTES:
        return Table(x)()
    return _remembered(x.tobytes(), x.dtype)()


class Flag:
    """An ``int*`` through which kernels report an overflow; null unless it is ``needed``."""

    __slots__ = ("array",)

    def __init__(self, needed: bool) -> None:
        self.array: Any = cupy.zeros(1, INT32) if needed else None

    def is_set(self) -> bool:
        return self.array is not None and bool(self.array.get()[0])
