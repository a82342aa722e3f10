"""Quantized types, and arrays of stored integers that carry one."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from array_api_compat import is_dask_array

from megarray.arrays import Array, DType, Shape, cast, namespace, numpy_dtype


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


def make_qtype(name: str, scale: Any, zero: Any, axis: int | None, rounding: str) -> QuantizedType:
    """Check the parameters of a quantized type and bring them to one form."""
    if not isinstance(rounding, str) or rounding.lower() not in ("away", "even"):
        raise ValueError(f"{name}: rounding must be 'away' or 'even', got {rounding!r}")
    if axis is not None and not isinstance(axis, int | np.integer):
        raise ValueError(f"{name}: axis must be an integer or None, got {axis!r}")
    scales, zeros = (np.asarray(x.tolist() if hasattr(x, "tolist") else x) for x in (scale, zero))
    if scales.dtype.kind not in "fiu" or scales.ndim != (axis is not None):
        raise ValueError(
            f"{name}: scale must be one number, or a vector together with axis=; "
            f"got scale={scale!r} and axis={axis}"
        )
    with np.errstate(over="ignore"):
        each_scale = tuple(scales.astype(np.float32).ravel().tolist())
    if not all(0 < number < math.inf for number in each_scale):
        raise ValueError(f"{name}: scale must be finite and positive as a float32, got {scale!r}")
    _, low, high = STORAGE[name]
    each_zero = zeros.ravel().tolist()
    if (
        zeros.dtype.kind not in "fiu"
        or zeros.shape not in ((), scales.shape)
        or not all(low <= level <= high and not level % 1 for level in set(each_zero))
    ):
        raise ValueError(
            f"{name}: zero_point must be an integer from {low} to {high}, "
            f"or one for each scale; got {zero!r}"
        )
    if axis is None:
        return QuantizedType(name, each_scale[0], int(each_zero[0]), None, rounding.lower())
    levels = tuple(map(int, each_zero)) * (1 if zeros.ndim else len(each_scale))
    return QuantizedType(name, each_scale, levels, int(axis), rounding.lower())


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


class QuantizedArray:
    """Stored integers, ``values``, with the type that gives them their meaning, ``qtype``.

    ``values`` is an array of any supported library and is not copied.

    >>> QuantizedArray(np.array([1, 2], np.int8), qint8(0.5))
    QuantizedArray(array([1, 2], dtype=int8), qint8(0.5))
    """

    __slots__ = ("qtype", "values")
    values: Array
    qtype: QuantizedType

    def __init__(self, values: Array, qtype: QuantizedType) -> None:
        if not isinstance(qtype, QuantizedType):
            raise TypeError(f"QuantizedArray: qtype must be a type like qint8(0.1), got {qtype!r}")
        if not hasattr(values, "dtype") or numpy_dtype(values.dtype) != qtype.dtype:
            raise TypeError(
                f"QuantizedArray: values must be an array of {qtype.dtype} for {qtype.name}, got "
                f"{getattr(values, 'dtype', type(values).__name__)}; quantize() takes real values"
            )
        qtype.check_fits("QuantizedArray", tuple(values.shape))
        # A lazy array is checked chunk by chunk, when it is computed.
        if qtype.high < np.iinfo(qtype.dtype).max and not is_dask_array(values):
            xp = namespace(values)
            stored = cast(xp, values, qtype.dtype)
            if xp.any((stored < qtype.low) | (stored > qtype.high)):
                raise ValueError(
                    f"QuantizedArray: values must be from {qtype.low} to {qtype.high} "
                    f"for {qtype.name}"
                )
        self.values, self.qtype = values, qtype

    def __repr__(self) -> str:
        return f"QuantizedArray({self.values!r}, {self.qtype!r})"

    @property
    def shape(self) -> Shape:
        """The shape of ``values``."""
        return tuple(self.values.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.values.shape)


def typed(values: Array, element: ElementType | None) -> Array:
    """``values`` under a quantized type, if ``element`` is one, without checking them again."""
    if type(element) is not QuantizedType:
        return values
    result = object.__new__(QuantizedArray)
    result.values, result.qtype = values, element
    return result
