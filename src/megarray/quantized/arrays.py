"""Arrays of stored integers that carry a quantized type."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NoReturn

import numpy as np

from megarray import axes, interop
from megarray.arrays import Array, Shape, check_unmasked, namespace
from megarray.devices import activated
from megarray.quantized.types import QuantizedType


def _check_levels(values: Any, qtype: Any) -> None:
    op = "QuantizedArray"
    if not isinstance(qtype, QuantizedType):
        raise TypeError(f"{op}: qtype must be a type like qint8(0.1), got {qtype!r}")
    check_unmasked(op, "values", values)
    shape, dtype = tuple(getattr(values, "shape", ())), getattr(values, "dtype", None)
    qtype.scheme.check_values(op, "values", shape, dtype)
    if qtype.high == np.iinfo(qtype.dtype).max:
        return
    adapter, values = interop.accept(op, "values", values)
    if adapter.lazy:  # A Dask array is checked chunk by chunk, when it is computed.
        return
    with nullcontext() if adapter.lends else activated(adapter.home(values)):
        if namespace(values).any((values < qtype.low) | (values > qtype.high)):
            raise ValueError(
                f"{op}: values must be from {qtype.low} to {qtype.high} for {qtype.name}"
            )


def _of_channels(qtype: QuantizedType, pick: Any, axis: int | None) -> QuantizedType:
    """The type of the channels that an integer, slice or vector picks, now along ``axis``."""
    if isinstance(pick, slice) and pick == slice(None) and axis == qtype.axis:
        return qtype
    zeros = np.broadcast_to(qtype.zero_points, qtype.scales.shape)
    return QuantizedType(qtype.name, qtype.scales[pick], zeros[pick], axis, qtype.rounding)


class QuantizedArray:
    """Stored integers, ``values``, with the type that gives them their meaning, ``qtype``.

    ``values`` is an array of any supported library and is not copied. Indexing, iteration and
    ``reshape`` work as they do on it, and per-channel scales follow their axis. There is no
    implicit conversion to an array: take ``values`` for the integers, or ``dequantize`` it.

    >>> q = QuantizedArray(np.array([[1, 2], [3, 4]], np.int8), qint8([0.5, 0.25], axis=0))
    >>> q[1]
    QuantizedArray(array([3, 4], dtype=int8), qint8(0.25))
    >>> q.reshape(1, 2, 2).qtype
    qint8([0.5, 0.25], axis=1)
    """

    __slots__ = ("qtype", "values")
    values: Array
    qtype: QuantizedType

    def __init__(self, values: Array, qtype: QuantizedType) -> None:
        _check_levels(values, qtype)
        # ``torch.compile`` can trace these, unlike the slots' own setters.
        object.__setattr__(self, "values", values)
        object.__setattr__(self, "qtype", qtype)

    def __setattr__(self, name: str, value: Any) -> None:
        """A new ``values`` or ``qtype`` must suit the other, as in the constructor."""
        if name == "values":
            _check_levels(value, self.qtype)
        elif name == "qtype":
            _check_levels(self.values, value)
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"QuantizedArray({self.values!r}, {self.qtype!r})"

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(
            "a QuantizedArray could stand for its levels or for real values; "
            "pass its .values for the one, or dequantize() it for the other"
        )

    def __bool__(self) -> NoReturn:
        raise TypeError("a QuantizedArray has no truth value; test 'is None', or its .values")

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a QuantizedArray without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["QuantizedArray"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> "QuantizedArray":
        parts, qtype = key if isinstance(key, tuple) else (key,), self.qtype
        if all(part is not Ellipsis and axes.is_basic(part) for part in parts):
            key = (*parts, ...)  # The array API requires this, and NumPy then gives no scalar.
        values = self.values[key]
        if qtype.axis is not None:
            qtype.scheme.check_fits("QuantizedArray", self.shape)
            place = axes.indexed_axis("QuantizedArray", parts, self.ndim, qtype.axis)
            qtype = _of_channels(qtype, *place)
        return typed(values, qtype)

    def reshape(self, *shape: Any) -> "QuantizedArray":
        """The same levels in another shape, given as one tuple or as separate sizes.

        An axis that has a scale for each index must not be split, or merged with another.
        """
        op, values, qtype = "QuantizedArray.reshape", self.values, self.qtype
        if len(shape) == 1 and isinstance(shape[0], (tuple, list)):
            shape = tuple(shape[0])
        values = interop.adapter_of(values).reshape(values, shape)
        if qtype.axis is None:
            return typed(values, qtype)
        qtype.scheme.check_fits(op, self.shape)
        axis = axes.reshaped_axis(self.shape, tuple(values.shape), qtype.axis % self.ndim)
        if axis is None and qtype.scheme.channels != 1:
            raise ValueError(
                f"{op}: shape {tuple(values.shape)} splits or merges axis {qtype.axis} of "
                f"{self.shape}, which has a scale for each index; keep that axis whole, or "
                f"dequantize() first"
            )
        return typed(values, _of_channels(qtype, 0 if axis is None else slice(None), axis))

    @property
    def shape(self) -> Shape:
        """The shape of ``values``."""
        return tuple(self.values.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.values.shape)


# The slots' own setters skip the checks of ``__setattr__``.
_set_values, _set_qtype = (vars(QuantizedArray)[name].__set__ for name in ("values", "qtype"))


def typed(values: Array, qtype: QuantizedType | None) -> Array:
    """``values`` under ``qtype``, if there is one, without checking them again."""
    if qtype is None:
        return values
    result = object.__new__(QuantizedArray)
    _set_values(result, values)
    _set_qtype(result, qtype)
    return result
