"""``out=``: checking the array that a user gives for a result, and filling it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from megarray import interop
from megarray.arrays import Array, Shape, namespace, numpy_dtype, reshaped_view
from megarray.devices import Place
from megarray.dispatch.cache import PreparedCall
from megarray.dispatch.operands import Operand, values_of
from megarray.interop import Adapter, pytorch
from megarray.interop.footprints import MAX_OVERLAP_WORK, Footprint
from megarray.prepacked import Prepacked
from megarray.quantized import QuantizedArray, QuantizedType

GPU_ALIGNMENT = 16  # CUDA kernels store vectors of so many bytes.


class Output(NamedTuple):
    """An ``out`` that can be written, and overlaps none of the arguments of ``op``."""

    op: str
    given: Any
    adapter: Adapter
    values: Array
    qtype: QuantizedType | None
    footprint: Footprint | None
    # An operator that reshapes the result of its last step says here which shape that gets.
    final_shape: Callable[[Shape], Shape] = tuple

    def fill(self, prepared: PreparedCall, arrays: list[Any], leader: Operand, place: Place) -> Any:
        """Run a call whose result has the kind of ``leader``. Returns the object that was given."""
        self._check_kind(leader, place)
        self._check_spec(prepared)
        write = partial(self._write, prepared, arrays, self._is_direct(place))
        self.adapter.fill(self.op, self.values, place, write)
        return self.given

    def _check_kind(self, leader: Operand, place: Place) -> None:
        if not leader.adapter.makes(self.adapter, self.values, place, leader.values):
            raise TypeError(
                f"{self.op}: out must be the kind of array that this call returns on {place} "
                f"without it, got a {type(self.values).__module__.partition('.')[0]} array"
            )
        if (home := self.adapter.home(self.values)) != place:
            raise ValueError(
                f"{self.op}: out is on {home}, but the call runs on {place}; "
                f"pass device=, or move one with to_device()"
            )

    def _check_spec(self, prepared: PreparedCall) -> None:
        shape, dtype = self.final_shape(prepared.shape), numpy_dtype(self.values.dtype)
        if self.qtype != prepared.qtype or dtype != prepared.dtype:
            kind = "a QuantizedArray" if prepared.qtype else "an array"
            raise TypeError(
                f"{self.op}: out must be {kind} of the result's type, "
                f"{prepared.qtype or prepared.dtype}; got {self.qtype or dtype}"
            )
        if tuple(self.values.shape) != shape:
            raise ValueError(
                f"{self.op}: out must have the result's shape, {shape}; "
                f"got {tuple(self.values.shape)}"
            )

    def _is_direct(self, place: Place) -> bool:
        """Whether a kernel can write this memory. An overlap that cannot be seen does no harm."""
        if self.footprint is None or not getattr(self.values.dtype, "isnative", True):
            return False
        return self.footprint.is_dense(GPU_ALIGNMENT if place.library == "cupy" else None)

    def _write(self, prepared: PreparedCall, arrays: list[Any], direct: bool, out: Array) -> None:
        if direct:
            prepared.write(reshaped_view(out, prepared.shape), prepared.qparams, *arrays)
        else:
            out[...] = namespace(out).reshape(prepared.result(out, arrays), out.shape)


def checked_output(op: str, out: Any, inputs: Iterable[tuple[str, Any]]) -> Output | None:
    """``out`` as ``call`` takes it from an operator of several steps with these ``inputs``."""
    if out is None:
        return None
    values, qtype = (out.values, out.qtype) if isinstance(out, QuantizedArray) else (out, None)
    adapter = interop.adapter_of(values)
    values = adapter.accept_output(op, values)
    footprint = adapter.footprint(values)
    if footprint and footprint.overlaps_itself():
        raise ValueError(f"{op}: out has elements that share memory; pass a copy of it")
    for name, x in inputs:
        if x is not None and _overlaps(op, name, values_of(x), adapter, values, footprint):
            raise ValueError(f"{op}: out overlaps {name}; pass an array with memory of its own")
    return Output(op, out, adapter, values, qtype, footprint)


def _overlaps(
    op: str, name: str, x: Any, adapter: Adapter, out: Array, footprint: Footprint | None
) -> bool:
    own, accepted = interop.accept(op, name, x)
    if own.lazy:
        raise TypeError(
            f"{op}: out cannot be filled now, as {name} is a lazy Dask array; "
            f"leave it out, and pass the result to dask.array.store()"
        )
    if footprint is None:
        return x is out
    # Accepting an array of the other byte order copies it.
    other = own.footprint(x if isinstance(x, np.ndarray) else accepted)
    on_gpu = own.home(accepted).library == "cupy", adapter.home(out).library == "cupy"
    return other is not None and on_gpu[0] == on_gpu[1] and footprint.overlaps(other)


def is_plainly_apart(out: Any, operands: Iterable[Any]) -> bool:
    """A quick test that ``out`` overlaps none of ``operands``. False proves nothing."""
    view = out if type(out) is np.ndarray else pytorch.host_view(out)
    for x in operands:
        if x is None or type(x) is list:
            continue
        if view is None or type(x) is not np.ndarray or np.may_share_memory(view, x):
            return False
    return True


def write_on_host(prepared: PreparedCall, out: Any, arrays: list[Any], is_tensor: bool) -> bool:
    """Run a small call's shortcut into an ordinary ``out``. Returns False for any other."""
    if (qtype := prepared.qtype) is not None:
        if type(out) is not QuantizedArray or not (out.qtype is qtype or out.qtype == qtype):
            return False
        out = out.values
    view = pytorch.host_view(out) if is_tensor else out
    if type(view) is not np.ndarray or not view.flags.carray or (is_tensor and out.requires_grad):
        return False
    if view.shape != prepared.shape or view.dtype != prepared.dtype:
        return False
    for x in arrays:
        stored = x.stored if type(x) is Prepacked else x
        if x is not None and np.may_share_memory(view, stored, MAX_OVERLAP_WORK):
            return False
    if is_tensor:
        pytorch.mark_changed(out)
    prepared.write(view, prepared.qparams, *arrays)
    return True
