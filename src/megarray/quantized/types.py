"""Quantized types."""

import math
import reprlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from megarray import interop
from megarray.arrays import FLOAT32, INT32, REAL_DTYPES, Array, DType, check_unmasked, kind_of
from megarray.interop import pytorch
from megarray.quantized.schemes import FREE_ZERO_POINTS, STORAGE, TIES, QScheme


class _Internals:
    """What the library reads of a type. Each number is a Python scalar or a vector."""

    scheme: QScheme
    scales: Any
    zero_points: Any
    _key: tuple[Any, ...]
    _hash: int


@dataclass(frozen=True, init=False, eq=False, repr=False)
class QuantizedType(_Internals):
    """A stored integer ``q`` stands for ``(q - zero_point) * scale``.

    Make one with ``qint8``, ``quint8``, ``qint4``, ``quint4`` or ``qint32``. With an ``axis``,
    ``scale`` and ``zero_point`` are tuples with one entry for each index along it.
    """

    name: str
    # Long tuples are slow to make, so only a user who reads them pays for them.
    scale: Any = cached_property(lambda self: _listed(self.scales, self.scheme))  # noqa: RUF009
    zero_point: Any = cached_property(lambda self: _listed(self.zero_points, self.scheme))  # noqa: RUF009
    axis: int | None = None
    rounding: str = "away"

    def __init__(self, name: str, scale: Any, zero_point: Any, axis: Any, rounding: str) -> None:
        # Kernels trust a type, so pickles and ``dataclasses.replace`` pass these checks too.
        if not isinstance(name, str) or name not in STORAGE:
            names = ", ".join(STORAGE)
            raise ValueError(f"QuantizedType: name must be one of {names}; got {name!r}")
        if not isinstance(rounding, str) or rounding.lower() not in TIES:
            names = ", ".join(map(repr, TIES))
            raise ValueError(f"{name}: rounding must be one of {names}; got {rounding!r}")
        if axis is not None and (isinstance(axis, bool) or not isinstance(axis, int | np.integer)):
            raise ValueError(f"{name}: axis must be an integer or None, got {axis!r}")
        axis = axis if axis is None else int(axis)
        scales = _checked_scales(name, scale, axis)
        zeros = _checked_zero_points(name, zero_point, scales.shape)
        free = zeros if isinstance(zeros, int) and zeros in FREE_ZERO_POINTS else None
        scheme = QScheme(name, rounding.lower(), axis, scales.size, free)
        self._fill(scheme, scales.item() if axis is None else scales, zeros)

    @staticmethod
    def trusted(scheme: QScheme, scales: Any, zero_points: Any) -> "QuantizedType":
        """The type of a result, from numbers that are valid and in the form that types hold."""
        qtype = object.__new__(QuantizedType)
        qtype._fill(scheme, scales, zero_points)
        return qtype

    def _fill(self, scheme: QScheme, scales: Any, zero_points: Any) -> None:
        key = scheme, _hashable(scales), _hashable(zero_points)
        own = {"scheme": scheme, "scales": scales, "zero_points": zero_points, "_key": key}
        vars(self).update(
            own, name=scheme.name, axis=scheme.axis, rounding=scheme.rounding, _hash=hash(key)
        )

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, QuantizedType) else NotImplemented

    def __repr__(self) -> str:
        has_zero = self.low == 0 or self.scheme.zero_point != 0
        numbers = [self.scale, self.zero_point] if has_zero else [self.scale]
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


def _hashable(numbers: Any) -> Any:
    return numbers.tobytes() if isinstance(numbers, np.ndarray) else numbers


def _listed(numbers: Any, scheme: QScheme) -> Any:
    if scheme.axis is None:
        return numbers
    return tuple(np.broadcast_to(numbers, scheme.channels).tolist())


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


def _bounds(numbers: Array) -> tuple[Any, Any]:
    """The least and the greatest of at least one number, or NaN."""
    return (numbers.min(), numbers.max()) if numbers.ndim else (numbers.item(),) * 2


def _checked_scales(name: str, scale: Any, axis: int | None) -> Array:
    """A private float32 copy."""
    scales = _numbers(name, "scale", scale)
    if kind_of(scales.dtype) not in "fiu" or scales.ndim != (axis is not None):
        raise ValueError(
            f"{name}: scale must be one number, or a vector together with axis=; "
            f"got scale={reprlib.repr(scale)} and axis={axis}"
        )
    with np.errstate(all="ignore"):
        scales = scales.astype(FLOAT32)
    least, greatest = _bounds(scales) if scales.size else (1, 1)
    if not 0 < least <= greatest < math.inf:
        raise ValueError(
            f"{name}: scale must be finite and positive as a float32, got {reprlib.repr(scale)}"
        )
    scales.flags.writeable = False
    return scales


def _checked_zero_points(name: str, zero_point: Any, shape: tuple[int, ...]) -> Any:
    """An integer if there is one scale or all channels share a free zero point, else a vector."""
    zeros = _numbers(name, "zero_point", zero_point)
    low, high = (0, 0) if name == "qint32" else STORAGE[name][1:]
    fits = kind_of(zeros.dtype) in "fiu" and zeros.shape in ((), shape)
    least, greatest = _bounds(zeros) if fits and zeros.size else (0, 0)
    fits = fits and low <= least <= greatest <= high
    if not fits or ((zeros.astype(INT32) != zeros).any() if zeros.ndim else least % 1):
        raise ValueError(
            f"{name}: zero_point must be an integer from {low} to {high}, "
            f"or one for each scale; got {reprlib.repr(zero_point)}"
        )
    if shape == (0,):
        return 0
    if not shape or (least == greatest and least in FREE_ZERO_POINTS):
        return int(least)
    levels = np.full(shape, zeros, INT32)
    levels.flags.writeable = False
    return levels


def _made(*fields: Any) -> QuantizedType:
    """Under ``torch.compile``, a type of plain numbers is a constant of the graph."""
    if pytorch.is_compiling():
        from megarray.interop.folding import folded

        return folded(QuantizedType, fields)
    return QuantizedType(*fields)


def qint8(
    scale: Any, zero_point: Any = 0, *, axis: int | None = None, rounding: str = "away"
) -> QuantizedType:
    """Signed 8-bit levels, -128 to 127, that are ``scale`` apart, with real zero at ``zero_point``.

    With ``axis``, ``scale`` is a vector along that axis, as ``zero_point`` may be. ``rounding``
    says where a tie goes when a value is rounded to this type: ``"away"`` from zero, or to the
    ``"even"`` level. With ``"onnxruntime"`` or ``"litert"``, every result of this type has the
    same bits as in that runtime, and a call that the runtime lacks is a ``ValueError``.

    >>> qint8(0.5)
    qint8(0.5)
    """
    return _made("qint8", scale, zero_point, axis, rounding)


def quint8(
    scale: Any, zero_point: Any, *, axis: int | None = None, rounding: str = "away"
) -> QuantizedType:
    """Unsigned 8-bit levels, 0 to 255, with real zero at ``zero_point``. See ``qint8``."""
    return _made("quint8", scale, zero_point, axis, rounding)


def qint4(
    scale: Any, zero_point: Any = 0, *, axis: int | None = None, rounding: str = "away"
) -> QuantizedType:
    """Signed 4-bit levels, -8 to 7, stored one to an int8. See ``qint8``."""
    return _made("qint4", scale, zero_point, axis, rounding)


def quint4(
    scale: Any, zero_point: Any, *, axis: int | None = None, rounding: str = "away"
) -> QuantizedType:
    """Unsigned 4-bit levels, 0 to 15, stored one to a uint8. See ``quint8``."""
    return _made("quint4", scale, zero_point, axis, rounding)


def qint32(scale: Any, *, axis: int | None = None, rounding: str = "away") -> QuantizedType:
    """Signed 32-bit levels, for exact sums and for biases. See ``qint8``."""
    return _made("qint32", scale, 0, axis, rounding)
