"""The arguments of a custom operator: its tensors, and JSON for everything else.

Exported programs store that JSON, so it holds only what public functions and constructors take.
"""

import json
import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from megarray.arrays import numpy_dtype
from megarray.interop.folding import KEPT, SCALARS, constant, name_of
from megarray.interop.pytorch import from_host, is_compiling
from megarray.prepacked import Prepacked
from megarray.quantized import QuantizedArray, QuantizedType, typed
from megarray.yuv import YUVImage

UNKNOWN = object()

# A graph holds a prepacked weight's values and their digest, which finds its forms while it lives.
_PREPACKED: weakref.WeakValueDictionary[str, Prepacked] = weakref.WeakValueDictionary()


@constant
def _type_text(qtype: QuantizedType) -> str:
    return json.dumps([qtype.name, qtype.scale, qtype.zero_point, qtype.axis, qtype.rounding])


@lru_cache(1024)
def _parsed_type(text: str) -> QuantizedType:
    return QuantizedType(*json.loads(text))


@constant
def _dtype_name(dtype: Any) -> str:
    return numpy_dtype(dtype).name


def _stored(weight: Prepacked) -> torch.Tensor:
    values = weight.stored
    return (
        from_host(values)
        if isinstance(values, np.ndarray)
        else torch.utils.dlpack.from_dlpack(values)
    )


@constant
def _remembered(weight: Prepacked, keeps_tensor: bool) -> str:
    _PREPACKED[name := name_of(weight)] = weight
    if keeps_tensor:
        vars(KEPT).setdefault(name, _stored(weight))
        weakref.finalize(weight, vars(KEPT).pop, name, None)
    return name


def _tensor(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return x
    return torch.as_tensor(x) if is_compiling() else from_host(np.array(x, numpy_dtype(x.dtype)))


def flatten(x: Any, tensors: list[Any] | None) -> Any:
    """``x`` as nested (tag, ...) tuples, or UNKNOWN.

    Its arrays are appended to ``tensors``, which is None if it must be constant.
    ``torch.compile`` traces this function.
    """
    if x is None or isinstance(x, str):
        return x
    if isinstance(x, SCALARS):
        return guard_scalar(x)
    if isinstance(x, (torch.dtype, np.dtype, type)):
        return _dtype_name(x)
    if isinstance(x, QuantizedType):
        return "qtype", _type_text(x)
    if isinstance(x, (list, tuple)):
        return _tagged("list" if isinstance(x, list) else "tuple", x, tensors)
    if tensors is None:
        if isinstance(x, (np.ndarray, np.generic)) and not is_compiling():
            return flatten(x.tolist(), None)
        return UNKNOWN
    if isinstance(x, (torch.Tensor, np.ndarray, np.generic)):
        tensors.append(_tensor(x))
        return "tensor", len(tensors) - 1
    if isinstance(x, QuantizedArray):
        return _tagged("quantized", (x.values, x.qtype), tensors)
    if isinstance(x, YUVImage):
        return _tagged("yuv", (x.y, x.u, x.v, x.standard, x.full_range, x.siting), tensors)
    if isinstance(x, Prepacked):
        name = _remembered(x, is_compiling())
        values = getattr(KEPT, name) if is_compiling() else _stored(x)
        return _tagged("prepacked", (values, x.qtype, name), tensors)
    return UNKNOWN


def _tagged(tag: str, parts: Sequence[Any], tensors: list[Any] | None) -> Any:
    flat = [flatten(part, tensors) for part in parts]
    return UNKNOWN if any(part is UNKNOWN for part in flat) else (tag, *flat)


@constant
def text_of(flat: tuple[tuple[str, Any], ...]) -> str:
    return json.dumps(dict(flat))


_parsed = lru_cache(1024)(json.loads)


def _quantized(values: Any, qtype: QuantizedType | None) -> Any:
    if qtype is None or not torch.is_tensor(values):
        return typed(values, qtype)
    return QuantizedArray(values, qtype)


def _rebuilt(flat: Any, arrays: Sequence[Any]) -> Any:
    if not isinstance(flat, list):
        return flat
    tag, parts = flat[0], [_rebuilt(part, arrays) for part in flat[1:]]
    match tag, *parts:
        case "tensor", index:
            return arrays[index]
        case "list", *_:
            return parts
        case "tuple", *_:
            return tuple(parts)
        case "qtype", text:
            return _parsed_type(text)
        case "quantized", values, qtype:
            return _quantized(values, qtype)
        case "prepacked", values, qtype, digest:
            weight = _PREPACKED.get(digest) if torch.is_tensor(values) else None
            return _quantized(values, qtype) if weight is None else weight
        case "yuv", y, u, v, standard, full_range, siting:
            return YUVImage(y, u, v, standard=standard, full_range=full_range, siting=siting)
    raise ValueError(f"this program has an argument of the unknown kind {tag!r}; upgrade megarray")


def rebuilt(text: str, arrays: Sequence[Any]) -> dict[str, Any]:
    """The arguments that ``text_of`` wrote, with ``arrays`` for the tensors of ``flatten``."""
    return {name: _rebuilt(flat, arrays) for name, flat in _parsed(text).items()}
