"""Quantized types, and arrays of stored integers that carry one."""

import math
import reprlib
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from megarray import axes, interop
from megarray.arrays import REAL_DTYPES, Array, DType, Shape, check_unmasked, namespace, numpy_dtype
from megarray.devices import activated
from megarray.interop import pytorch


class Storage(NamedTuple):
    dtype: DType
    low: int
    high: int


STORAGE = {
    "qint8": Storage(np.dtype("i1"), -128, 127),
    "quint8": Storage(np.dtype("u1"), 0, 255),
    "qint4": Storage(np.dtype("i1"), -8, 7),
    "quint4": Storage(np.dtype("u1"), 0, 15),
    "qint32": Storage(np.dtype("i4"), -(2**31), 2**31 - 1),
}


@dataclass(frozen=True, repr=False)
class QuantizedType:
    """A stored integer ``q`` stands for ``(q - zero_point) * scale``.

    Make one with ``qint8``, ``quint8``, ``qint4``, ``quint4`` or ``qint32``. With an ``axis``,
    ``scale`` and ``zero_point`` are tuples with one entry for each index along it.
    """

    name: str
    scale: Any
    zero_point: Any
    axis: int | None
    rounding: str
    _hash: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        # Kernels trust a type, so every way of making one passes here: pickles and ``replace`` too.
        checked = _checked_fields(self.name, self.scale, self.zero_point, self.axis, self.rounding)
        for name, value in zip(("scale", "zero_point", "axis", "rounding"), checked, strict=True):
            object.__setattr__(self, name, value)
        # Every call hashes its types, and per-channel tuples are long.
        object.__setattr__(self, "_hash", hash((self.low, self.scale, self.zero_point)))

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        numbers = [self.scale, self.zero_point] if self.low == 0 else [self.scale]
        parts = [_abridged(number) for number in numbers]
        if self.axis is not None:
            parts.append(f"axis={self.axis}")
        if self.rounding != "away":
            parts.append(f"rounding={self.rounding!r}")
        return f"{self.name}({', '.join(parts)})"

    @property
    def dtype(self) -> DType:
        """The dtype of the stored integers."""
        return STORAGE[self.name].dtype

    @property
    def low(self) -> int:
        """The lowest stored integer."""
        return STORAGE[self.name].low

    @property
    def high(self) -> int:
        """The highest stored integer."""
        return STORAGE[self.name].high

    def check_fits(self, op: str, shape: Shape) -> None:
        """Raise unless an array of ``shape`` has one index along ``axis`` for each scale."""
        if self.axis is None:
            return
        if not -len(shape) <= self.axis < len(shape) or shape[self.axis] != len(self.scale):
            raise ValueError(
                f"{op}: qtype has {len(self.scale)} scales along axis {self.axis}, but the array "
                f"has shape {shape}; give one scale for each index along an axis that it has"
            )

    def check_values(self, op: str, name: str, shape: Shape, dtype: Any) -> None:
        """Raise unless an array of ``shape`` and ``dtype``, of any library, can store this type."""
        try:
            fits = dtype is not None and numpy_dtype(dtype) == self.dtype
        except TypeError:
            fits = False
        if not fits:
            raise TypeError(
                f"{op}: {name} must be an array of {self.dtype} for {self.name}, got "
                f"{'no array' if dtype is None else dtype}; quantize() takes real values"
            )
        self.check_fits(op, shape)


ElementType: TypeAlias = DType | QuantizedType


def storage_dtype(element: ElementType) -> DType:
    """The dtype of the array that holds elements of this type."""
    return element.dtype if isinstance(element, QuantizedType) else element


def same_type(a: ElementType, b: ElementType) -> bool:
    """``a == b``, which NumPy would answer by taking a quantized type for its ``dtype``."""
    return isinstance(a, QuantizedType) == isinstance(b, QuantizedType) and a == b


def scale_and_zero(element: ElementType | None) -> tuple[Any, Any]:
    """The scale and zero point of a quantized type, and (1.0, 0) for any other."""
    return (element.scale, element.zero_point) if isinstance(element, QuantizedType) else (1.0, 0)


def zero_point(element: ElementType) -> Any:
    """The stored value of real zero."""
    return scale_and_zero(element)[1]


def _abridged(number: Any) -> str:
    if not isinstance(number, tuple):
        return f"{number:.8g}"
    shown = [f"{entry:.8g}" for entry in number[:4]]
    return f"[{', '.join([*shown, '...'] if len(number) > 4 else shown)}]"


def _numbers(op: str, name: str, x: Any) -> Array:
    """A scale or zero point on the host. It is only a parameter, so a tensor may require grad."""
    if type(x) in (float, int):
        return np.asarray(x)
    if isinstance(x, interop.SEQUENCES):
        return interop.from_sequence(op, name, x)
    if pytorch.is_tensor(x):
        pytorch.check_untraced(op, name, x)
    x = np.asanyarray(x.tolist() if hasattr(x, "tolist") and not isinstance(x, np.ndarray) else x)
    check_unmasked(op, name, x)
    return x if x.dtype in REAL_DTYPES else np.asarray(x.tolist())


def _checked_fields(
    name: Any, scale: Any, zero: Any, axis: Any, rounding: Any
) -> tuple[Any, Any, int | None, str]:
    """The fields of a quantized type after its name, checked and brought to one form."""
    if not isinstance(name, str) or name not in STORAGE:
        raise ValueError(f"QuantizedType: name must be one of {', '.join(STORAGE)}; got {name!r}")
    if not isinstance(rounding, str) or rounding.lower() not in ("away", "even"):
        raise ValueError(f"{name}: rounding must be 'away' or 'even', got {rounding!r}")
    if axis is not None and (isinstance(axis, bool) or not isinstance(axis, int | np.integer)):
        raise ValueError(f"{name}: axis must be an integer or None, got {axis!r}")
    scales, zeros = _numbers(name, "scale", scale), _numbers(name, "zero_point", zero)
    if scales.dtype.kind not in "fiu" or scales.ndim != (axis is not None):
        raise ValueError(
            f"{name}: scale must be one number, or a vector together with axis=; "
            f"got scale={reprlib.repr(scale)} and axis={axis}"
        )
    with np.errstate(over="ignore"):
        each_scale = tuple(scales.astype(np.float32).ravel().tolist())
    if not all(0 < number < math.inf for number in each_scale):
        raise ValueError(
            f"{name}: scale must be finite and positive as a float32, got {reprlib.repr(scale)}"
        )
    low, high = (0, 0) if STORAGE[name].low else (0, STORAGE[name].high)  # signed types have none
    each_zero = zeros.ravel().tolist()
    if (
        zeros.dtype.kind not in "fiu"
        or zeros.shape not in ((), scales.shape)
        or not all(low <= level <= high and not level % 1 for level in set(each_zero))
    ):
        raise ValueError(
            f"{name}: zero_point must be an integer from {low} to {high}, "
            f"or one for each scale; got {reprlib.repr(zero)}"
        )
    if axis is None:
        return each_scale[0], int(each_zero[0]), None, rounding.lower()
    levels = tuple(map(int, each_zero)) * (1 if zeros.ndim else len(each_scale))
    return each_scale, levels, int(axis), rounding.lower()


def make_qtype(name: str, scale: Any, zero: Any, axis: int | None, rounding: str) -> QuantizedType:
    """The type of a kind that is known by its ``name``."""
    return QuantizedType(name, scale, zero, axis, rounding)


def qint8(scale: Any, *, axis: int | None = None, rounding: str = "away") -> QuantizedType:
    """Signed 8-bit levels, -128 to 127, that are ``scale`` apart.

    With ``axis``, ``scale`` is a vector along that axis. ``rounding`` says where a tie goes when
    a value is rounded to this type: ``"away"`` from zero, or to the ``"even"`` level.

    >>> qint8(0.5)
    qint8(0.5)
    """
    return make_qtype("qint8", scale, 0, axis, rounding)


def quint8(
    scale: Any, zero_point: Any, *, axis: int | None = None, rounding: str = "away"
) -> QuantizedType:
    """Unsigned 8-bit levels, 0 to 255, with real zero at ``zero_point``. See ``qint8``."""
    return make_qtype("quint8", scale, zero_point, axis, rounding)


def qint4(scale: Any, *, axis: int | None = None, rounding: str = "away") -> QuantizedType:
    """Signed 4-bit levels, -8 to 7, stored one to an int8. See ``qint8``."""
    return make_qtype("qint4", scale, 0, axis, rounding)


def quint4(
    scale: Any, zero_point: Any, *, axis: int | None = None, rounding: str = "away"
) -> QuantizedType:
    """Unsigned 4-bit levels, 0 to 15, stored one to a uint8. See ``quint8``."""
    return make_qtype("quint4", scale, zero_point, axis, rounding)


def qint32(scale: Any, *, axis: int | None = None, rounding: str = "away") -> QuantizedType:
    """Signed 32-bit levels, for exact sums and for biases. See ``qint8``."""
    return make_qtype("qint32", scale, 0, axis, rounding)


def _check_levels(values: Any, qtype: Any) -> None:
    op = "QuantizedArray"
    if not isinstance(qtype, QuantizedType):
        raise TypeError(f"{op}: qtype must be a type like qint8(0.1), got {qtype!r}")
    check_unmasked(op, "values", values)
    shape, dtype = tuple(getattr(values, "shape", ())), getattr(values, "dtype", None)
    qtype.check_values(op, "values", shape, dtype)
    if qtype.high == np.iinfo(qtype.dtype).max:
        return
    adapter, values = interop.accept(op, "values", values)
    if adapter.lazy:  # it is checked chunk by chunk, when it is computed
        return
    with nullcontext() if adapter.lends else activated(adapter.home(values)):
        if namespace(values).any((values < qtype.low) | (values > qtype.high)):
            raise ValueError(
                f"{op}: values must be from {qtype.low} to {qtype.high} for {qtype.name}"
            )


def _of_channels(qtype: QuantizedType, pick: Any, axis: int | None) -> QuantizedType:
    """The type of the channels that an integer, slice or vector picks, now along ``axis``."""
    scale, zero = qtype.scale, qtype.zero_point
    if isinstance(pick, np.ndarray):
        scale, zero = np.array(scale), np.array(zero)
    elif pick == slice(None) and axis == qtype.axis:
        return qtype
    return replace(qtype, scale=scale[pick], zero_point=zero[pick], axis=axis)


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
        _set_values(self, values)
        _set_qtype(self, qtype)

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
            key = (*parts, ...)  # which the array API requires, and which gives no NumPy scalar
        values = self.values[key]
        if qtype.axis is not None:
            qtype.check_fits("QuantizedArray", self.shape)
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
        has_method = hasattr(values, "reshape")  # the array API has the function alone
        values = values.reshape(shape) if has_method else namespace(values).reshape(values, shape)
        if qtype.axis is None:
            return typed(values, qtype)
        qtype.check_fits(op, self.shape)
        axis = axes.reshaped_axis(self.shape, tuple(values.shape), qtype.axis % self.ndim)
        if axis is None and len(qtype.scale) != 1:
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


# The slots' own setters, which skip the checks of ``__setattr__``.
_set_values, _set_qtype = (vars(QuantizedArray)[name].__set__ for name in ("values", "qtype"))


def typed(values: Array, element: ElementType | None) -> Array:
    """``values`` under a quantized type, if ``element`` is one, without checking them again."""
    if not isinstance(element, QuantizedType):
        return values
    result = object.__new__(QuantizedArray)
    _set_values(result, values)
    _set_qtype(result, element)
    return result
