"""Finding an array's adapter, and the two kinds that hold other arrays: Dask's and sequences."""

from collections import UserList, deque
from functools import partial
from typing import Any

import array_api_compat
import numpy as np

from megarray.arrays import Array, Shape
from megarray.devices import HOST, Place
from megarray.interop import query_planning
from megarray.interop.abstract import Abstract, AbstractAdapter
from megarray.interop.adapter import Adapter
from megarray.interop.dlpack import DLPackAdapter, must_lend
from megarray.interop.native import ArrayApiAdapter, CuPyAdapter, NumPyAdapter, irregular
from megarray.interop.pytorch import TorchAdapter, is_tensor

SEQUENCES = (list, tuple, deque, UserList)
_NUMPYS = (np.ndarray, list, tuple, float, int, np.generic)  # These usual ones get a quick answer.
_SCALARS = frozenset([bool, int, float, complex, *np.sctypeDict.values()])


class DaskAdapter(Adapter):
    """A Dask array is where its chunks are, and of their kind once it is computed."""

    lazy = True

    def accept(self, op: str, name: str, x: Any) -> Array:
        accept(op, name, x._meta)
        return super().accept(op, name, x)

    def accept_output(self, op: str, x: Any) -> Array:
        raise TypeError(
            f"{op}: out is a lazy Dask array, which has no memory to fill; leave it out"
        )

    def home(self, x: Array) -> Place:
        return adapter_of(x._meta).home(x._meta)

    def borrow(self, op: str, name: str, x: Array, place: Place) -> Array:
        raise TypeError(
            f"{op}: the values of {name} are needed now, but it is a lazy Dask array; "
            f"pass the result of .compute()"
        )

    def transfer(self, op: str, name: str, x: Array, place: Place) -> Array:
        move = partial(_moved_chunk, op, name, place)
        moved = query_planning.classic(x).map_blocks(move, token="move", meta=move(x._meta))
        return query_planning.like(op, x, moved)

    def copy(self, op: str, name: str, x: Array) -> Array:
        return x if query_planning.is_expression(x) else x.copy()  # No expression can change.

    def reshape(self, x: Array, shape: Shape) -> Array:
        return query_planning.like("reshape", x, query_planning.classic(x).reshape(shape))


NUMPY, CUPY, ARRAY_API = NumPyAdapter(), CuPyAdapter(), ArrayApiAdapter()
TORCH, DLPACK, DASK = TorchAdapter(), DLPackAdapter(), DaskAdapter()
ABSTRACT = AbstractAdapter()


def adapter_of(x: Any) -> Adapter:
    """The adapter for ``x``. It imports no library: one whose array this is has been imported."""
    if isinstance(x, _NUMPYS):
        return NUMPY
    if is_tensor(x):
        return TORCH
    if type(x) is Abstract:
        return ABSTRACT
    if not array_api_compat.is_array_api_obj(x):
        return NUMPY
    if array_api_compat.is_cupy_array(x):
        return CUPY
    if array_api_compat.is_dask_array(x):
        return DASK
    return DLPACK if must_lend(x) else ARRAY_API


def accept(op: str, name: str, x: Any) -> tuple[Adapter, Array]:
    """The adapter for what a user passed as an array, and the array that it makes of that."""
    adapter = adapter_of(x)
    if adapter is NUMPY and type(x) is not np.ndarray and isinstance(x, SEQUENCES):
        x = from_sequence(op, name, x)
    return adapter, adapter.accept(op, name, x)


def _moved_chunk(op: str, name: str, place: Place, chunk: Any) -> Array:
    adapter, chunk = accept(op, name, chunk)
    return adapter.borrow(op, name, chunk, place)


def on_host(op: str, name: str, x: Any) -> Array:
    """A small parameter as a NumPy array."""
    adapter, x = accept(op, name, x)
    return x if adapter is NUMPY else adapter.borrow(op, name, x, HOST)


def from_sequence(op: str, name: str, items: Any) -> Array:
    """Nested sequences as a NumPy array, whose dtype is not checked yet.

    Each array in them goes through its adapter. NumPy would drop its mask, or read it unseen by
    the library that traces it.
    """
    if not _is_plain(items):
        items = _with_host_arrays(op, name, items, _MAX_AXES)
    try:
        return np.asarray(items)
    except ValueError as error:
        raise irregular(op, name, error) from None


_MAX_AXES = 64  # NumPy's limit also ends the walk through a list that holds itself.


def _is_plain(rows: Any) -> bool:
    """Whether ``rows`` is a vector or a matrix of scalars. Small calls pay for this test."""
    for row in rows:
        if type(row) is list:
            for entry in row:
                if type(entry) not in _SCALARS:
                    return False
        elif type(row) not in _SCALARS:
            return False
    return True


def _with_host_arrays(op: str, name: str, x: Any, depth: int) -> Any:
    if not isinstance(x, SEQUENCES):
        return x if type(x) in _SCALARS else on_host(op, name, x)
    if not depth:
        raise irregular(op, name, ValueError(f"it has more than {_MAX_AXES} axes"))
    return x if _is_plain(x) else [_with_host_arrays(op, name, item, depth - 1) for item in x]
