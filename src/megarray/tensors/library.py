"""Every public operator as ``torch.ops.megarray.<name>(tensors, arguments)``.

``torch.compile`` traces ``record``. The other tracers run it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from megarray import config
from megarray.arrays import numpy_dtype
from megarray.dispatch import values_of
from megarray.interop import Abstract
from megarray.interop.folding import KEPT, constant, keep
from megarray.interop.pytorch import check_no_grad
from megarray.quantized import QuantizedArray, QuantizedType
from megarray.tensors import channels_last
from megarray.tensors.arguments import UNKNOWN, flatten, rebuilt, text_of
from megarray.tensors.entries import ENTRIES
from megarray.yuv import YUVImage

# These options may be tensors, since their values have no bearing on the result's shape or type.
PER_CHANNEL = ("border_val", "mean", "std")


def _keeps_channels_last(op: str, arguments: dict[str, Any], tensors: Sequence[Any]) -> bool:
    entry = ENTRIES[op]
    is_one_array = hasattr(values_of(arguments[entry.positional[0]]), "dtype")
    applies = bool(entry.images) and is_one_array and channels_last.applies(entry, arguments)
    return applies and channels_last.holds(tensors[0])


def _run(op: str, tensors: list[torch.Tensor], text: str) -> torch.Tensor:
    entry, arguments = ENTRIES[op], rebuilt(text, tensors)
    # The graph has fixed the result's device, whatever the settings have become since.
    arguments.setdefault("device", str(tensors[0].device))
    if _keeps_channels_last(op, arguments, tensors):
        return values_of(channels_last.call(entry, arguments))
    return values_of(entry.function(**arguments))


def _planned(op: str, tensors: Sequence[torch.Tensor], text: str) -> tuple[Any, dict[str, Any]]:
    """The abstract result of a call, and its abstract arguments."""
    abstract = [Abstract(tuple(x.shape), numpy_dtype(x.dtype), x.device) for x in tensors]
    arguments = {"device": str(tensors[0].device)} | rebuilt(text, abstract)
    return ENTRIES[op].function(**arguments), arguments


def _run_fake(op: str, tensors: list[torch.Tensor], text: str) -> torch.Tensor:
    result, arguments = _planned(op, tensors, text)
    values, layout = values_of(result), torch.contiguous_format
    if _keeps_channels_last(op, arguments, tensors):
        layout = torch.channels_last
    dtype = getattr(torch, values.dtype.name)
    return torch.empty(values.shape, dtype=dtype, device=values.device, memory_format=layout)


for _op in ENTRIES:
    torch.library.define(_name := f"megarray::{_op}", "(Tensor[] tensors, str arguments) -> Tensor")
    torch.library.impl(_name, "default", partial(_run, _op))
    torch.library.register_fake(_name, partial(_run_fake, _op))


@constant
def _result_type(op: str, text: str, *tensors: torch.Tensor) -> str:
    return keep(getattr(_planned(op, tensors, text)[0], "qtype", None))


def _typed(values: torch.Tensor, qtype: QuantizedType) -> QuantizedArray:
    """``torch.compile`` can trace this, unlike ``typed``."""
    result = object.__new__(QuantizedArray)
    object.__setattr__(result, "values", values)
    object.__setattr__(result, "qtype", qtype)
    return result


@constant
def _default_device() -> str | None:
    return config.current().device


def _gives_tensor(lead: Any) -> bool:
    if isinstance(lead, (list, tuple)):
        return len(lead) > 0 and _gives_tensor(lead[0])
    if isinstance(lead, QuantizedArray):
        lead = lead.values
    return isinstance(lead.y if isinstance(lead, YUVImage) else lead, torch.Tensor)


def _filled(out: Any, result: torch.Tensor, has_type: bool) -> Any:
    """``out`` with the result in it, or None if it does not suit."""
    values = out.values if isinstance(out, QuantizedArray) else out
    if not (has_type and isinstance(values, torch.Tensor)) or values.requires_grad:
        return None
    if (values.shape, values.dtype, values.device) != (result.shape, result.dtype, result.device):
        return None
    values.copy_(result)
    return out


@constant
def _are_equal(first: QuantizedType | None, second: QuantizedType | None) -> bool:
    return first == second


def record(op: str, arguments: dict[str, Any]) -> Any:
    """Call the custom operator. Returns None for arguments that a graph cannot hold."""
    entry = ENTRIES[op]
    first, out = entry.positional[0], arguments.pop("out", None)
    if not _gives_tensor(lead := arguments.pop(first, None)):
        return None
    if device := arguments.pop("device", None) or _default_device():
        arguments["device"] = device
    tensors: list[torch.Tensor] = []
    flat = []
    for name, x in (first, lead), *arguments.items():
        # Planning reads ones in place of a list's tensors, and those would be no valid box.
        is_listed_box = name == "boxes" and isinstance(x, (list, tuple))
        may_hold_arrays = (name in entry.operands or name in PER_CHANNEL) and not is_listed_box
        count = len(tensors)
        if (part := flatten(x, tensors if may_hold_arrays else None)) is UNKNOWN:
            return None
        flat.append((name, part))
        for tensor in tensors[count:]:
            check_no_grad(op, name, tensor)
    text = text_of(tuple(flat))
    qtype = getattr(KEPT, _result_type(op, text, *tensors)) if '"qtype"' in text else None
    result = getattr(torch.ops.megarray, op)(tensors, text)
    if out is None:
        return result if qtype is None else _typed(result, qtype)
    return _filled(out, result, _are_equal(getattr(out, "qtype", None), qtype))
