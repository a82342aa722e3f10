"""The flat road of a repeated call whose large operands are on the current GPU."""

import sys
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from megarray import devices
from megarray.arrays import Array
from megarray.config import Settings
from megarray.devices import LEGACY_STREAM, Place
from megarray.dispatch.cache import RECENT, Options, PreparedCall
from megarray.dispatch.operators import Operator
from megarray.dispatch.options import frozen
from megarray.dispatch.outputs import GPU_ALIGNMENT
from megarray.interop import cuda_tensors, pytorch
from megarray.prepacked import Prepacked
from megarray.quantized import QuantizedArray, QuantizedType, typed

# A call has these on a GPU: CuPy arrays, tensors, or weights that CuPy has prepacked.
ARRAYS, TENSORS, WEIGHTS = 1, 2, 4

array_type: Any = None  # This is CuPy's, once a call has run on a GPU.


def context(op: str, place: Place) -> AbstractContextManager[Any]:
    """The context of a call that takes the long road. One on a GPU opens this road."""
    global array_type
    if place.library == "cupy":
        array_type = sys.modules["cupy"].ndarray
    return devices.capturable(op, place)


@cache
def _gpu(number: int) -> tuple[Place, tuple[str | None, ...]]:
    """The place of the current GPU, and the values of ``device`` that stand for it."""
    return Place("cupy", number), (None, "cuda", "auto", f"cuda:{number}")


def repeated_call(
    operator: Operator,
    options: Options,
    signature: tuple[Any, ...],
    arrays: list[Any],
    out: Any,
    device: Any,
    settings: Settings,
    kinds: int,
) -> Any:
    """Run a call that has been prepared. Any doubt gives None, and nothing has been done."""
    cuda = sys.modules["cupy"].cuda
    number = cuda.runtime.getDevice()
    place, names = _gpu(number)
    if not (on_tensors := kinds & TENSORS):
        stream = cuda.get_current_stream(number)
    elif kinds & ARRAYS or (device and sys.modules["torch"].cuda.current_device() != number):
        return None
    else:
        stream = cuda_tensors.current_stream(number)
    if device not in names or (stream.ptr > LEGACY_STREAM and stream.is_capturing()):
        return None
    try:
        prepared = RECENT.get((operator, options, signature, place, settings))
    except TypeError:  # An option, such as a list, has no hash.
        prepared = None
    if prepared is None:
        key = operator, frozen(operator.name, options), signature, place, settings
        if (prepared := RECENT.get(key)) is None:
            return None
    for i, x in enumerate(arrays):
        if x is None:
            continue
        values = x.stored if type(x) is Prepacked else x
        if type(values) is array_type:
            if values.data.device_id != number:
                return None
        elif values is not x:  # This prepacked weight has been uploaded or borrowed.
            arrays[i] = x.forms.get(devices.queue_of(number, stream))
            if arrays[i] is None or (device is None and str(values.device) != names[-1]):
                return None
        elif operator.roles[min(i, len(operator.roles) - 1)].small:
            arrays[i] = x.copy()  # The caller may change pinned memory before a stream reads it.
        else:
            return None
    if on_tensors:
        return _on_tensors(prepared, arrays, out, number, stream)
    write, qparams, qtype = prepared.write, prepared.qparams, prepared.qtype
    if out is None:
        write(result := prepared.empty(), qparams, *arrays)
        return result if qtype is None else typed(result, qtype)
    if not _takes(values := _values(out, qtype), prepared, arrays, number):
        return None
    write(values, qparams, *arrays)
    return out


def _on_tensors(prepared: PreparedCall, arrays: list[Any], out: Any, gpu: int, stream: Any) -> Any:
    qtype = prepared.qtype
    if 0 in prepared.shape or pytorch.is_recording():
        return None
    if out is None:
        tensor, view = pytorch.new_on_gpu(prepared.shape, prepared.dtype, gpu)
        out = tensor if qtype is None else typed(tensor, qtype)
    else:
        view = pytorch.gpu_view(tensor := _values(out, qtype))
        if not _takes(view, prepared, arrays, gpu) or tensor.requires_grad:
            return None
        pytorch.mark_changed(tensor)
    cuda_tensors.run(gpu, stream, prepared.write, view, prepared.qparams, *arrays)
    return out


def _values(out: Any, qtype: QuantizedType | None) -> Array:
    """The array inside ``out``, or None if that lacks the result's quantized type."""
    if qtype is None:
        return out
    return out.values if type(out) is QuantizedArray and out.qtype == qtype else None


def _takes(out: Array, prepared: PreparedCall, arrays: list[Any], number: int) -> bool:
    """Whether a kernel can write ``out``, which plainly overlaps no operand."""
    if type(out) is not array_type or out.shape != prepared.shape or out.dtype != prepared.dtype:
        return False
    memory = out.data
    start, stop = memory.ptr, memory.ptr + out.nbytes
    if memory.device_id != number or start % GPU_ALIGNMENT or not out.flags.c_contiguous:
        return False
    for x in arrays:
        if type(x) is array_type and (
            not x.flags.c_contiguous or start - x.nbytes < x.data.ptr < stop
        ):
            return False
    return True
