"""``quantize``, ``dequantize`` and ``choose_qtype``."""

from typing import Any

import numpy as np
from array_api_compat import is_dask_array

from megarray.arrays import FLOAT32, Array
from megarray.dispatch import Operator, call, on_host
from megarray.formulas.rounding import round_nearest
from megarray.interop.pytorch import is_compiling, uncompiled
from megarray.ops.reduce import plan_extremes
from megarray.plans.base import Requested, Spec
from megarray.plans.convert import ConvertPlan
from megarray.plans.reduce import ExtremesPlan
from megarray.quantized import STORAGE, QuantizedArray, QuantizedType
from megarray.tensors import torch_aware
from megarray.validation import checks, runtimes


def _plan_quantize(qtype: Any, inp: Spec) -> ConvertPlan:
    if not isinstance(qtype, Requested):
        raise TypeError(f"quantize: qtype must be a type like qint8(0.1), got {qtype!r}")
    checks.unquantized("quantize", "inp", inp)
    qtype.scheme.check_fits("quantize", inp.shape)
    if qtype.scheme.runtime and qtype.scheme.name == "qint32":
        raise runtimes.lacking("quantize", qtype.scheme, "such step to qint32")
    return ConvertPlan(inp.shape, qtype.scheme, inp.dtype, qtype.scheme)


def _plan_dequantize(inp: Spec) -> ConvertPlan:
    if inp.scheme is None:
        raise TypeError(f"dequantize: inp must be a QuantizedArray, got an array of {inp.dtype}")
    return ConvertPlan(inp.shape, FLOAT32, inp.dtype, inp.scheme)


def _plan_range(axis: Any, data: Spec) -> ExtremesPlan:
    op, ndim = "choose_qtype", len(data.shape)
    if data.scheme is not None:
        raise TypeError(f"{op}: data must be real values, got {data.scheme}; dequantize() it")
    if axis is not None and not (checks.is_whole(axis) and -ndim <= axis < ndim):
        raise ValueError(f"{op}: axis must be None or from {-ndim} to {ndim - 1}, got {axis!r}")
    return plan_extremes(
        op, tuple(a for a in range(ndim) if axis is None or a != axis % ndim), data
    )


RANGE = Operator("choose_qtype", ("data",), _plan_range)
QUANTIZE = Operator("quantize", ("inp",), _plan_quantize)
DEQUANTIZE = Operator("dequantize", ("inp",), _plan_dequantize)


@torch_aware(QUANTIZE, images=("inp",))
def quantize(
    inp: Array, qtype: QuantizedType, *, out: Array = None, device: str | None = None
) -> QuantizedArray:
    """Round real values to levels: ``saturate(round(inp / scale) + zero_point)``.

    NaN gives the zero point, and infinities saturate. A finite value beyond ``qint32`` is an
    ``OverflowError``; if it is a bias, pass it to ``conv2d`` as floats.

    >>> quantize(np.array([-1.25, 0.25, 99.0]), qint8(0.5)).values
    array([ -3,   1, 127], dtype=int8)
    """
    return call(QUANTIZE, (qtype,), (inp,), out, device)


@torch_aware(DEQUANTIZE, images=("inp",))
def dequantize(inp: QuantizedArray, *, out: Array = None, device: str | None = None) -> Array:
    """The real values of quantized levels, ``(values - zero_point) * scale``, as float32.

    >>> dequantize(QuantizedArray(np.array([0, 12], np.uint8), quint8(0.5, 10)))
    array([-5.,  1.], dtype=float32)
    """
    return call(DEQUANTIZE, (), (inp,), out, device)


def _range(op: str, data: Array, axis: int | None) -> tuple[Array, Array]:
    """The lowest and highest of ``data`` and zero, on the host."""
    lazy = is_dask_array(data)  # ``on_host`` refuses such an array.
    extremes = on_host(op, "data", data if lazy else call(RANGE, (axis,), (data,), None, None))
    if not np.isfinite(extremes).all():
        raise ValueError(f"{op}: data must be finite; replace its NaNs and infinities")
    return np.minimum(extremes[0], 0), np.maximum(extremes[1], 0)


def choose_qtype(
    data: Array,
    kind: str = "qint8",
    *,
    axis: int | None = None,
    symmetric: bool | None = None,
    rounding: str = "away",
) -> QuantizedType:
    """The finest type of this ``kind`` whose levels cover ``data`` and hold zero exactly.

    ``kind`` is "qint8", "quint8", "qint4", "quint4" or "qint32". With ``axis``, each index along
    it gets its own scale. A ``symmetric`` type has its zero point in the middle of its levels. Any
    other type puts it where the fewest levels are wasted. By default, signed kinds are symmetric
    and unsigned kinds are not.

    >>> choose_qtype(np.array([-1.0, 50.0]), "quint8")
    quint8(0.2, 5)
    """
    if is_compiling():
        return uncompiled(choose_qtype)(
            data, kind, axis=axis, symmetric=symmetric, rounding=rounding
        )
    op = "choose_qtype"
    kind = checks.option(op, "kind", getattr(kind, "__name__", kind), STORAGE)
    _, lowest, highest = STORAGE[kind]
    if symmetric is not None:
        symmetric = checks.flag(op, "symmetric", symmetric)
    if kind == "qint32" and symmetric is False:
        raise ValueError(f"{op}: symmetric=False needs a zero point; use an 8-bit or 4-bit kind")
    low, high = _range(op, data, axis)
    middle = (lowest + highest + 1) // 2
    symmetric = lowest < 0 if symmetric is None else symmetric
    span = np.maximum(-low, high) if symmetric else high - low
    scale = span / (highest - (middle if symmetric else lowest))
    if kind == "qint32":  # Rounding the scale down to a float32 would leave data uncovered.
        scale = scale * (1 + 2.0**-23)
    scale = np.where(scale > 0, np.maximum(scale, np.finfo(FLOAT32).tiny), 1.0)
    zero = middle if symmetric else lowest + round_nearest(np, np.asarray(-low / scale), "away")
    return QuantizedType(kind, scale, zero, axis, rounding)
