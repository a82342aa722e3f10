"""What plans know of a quantized type: all but its scales and zero points."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from megarray.arrays import DType, Shape, numpy_dtype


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
# Kernels that multiply unsigned or signed bytes have nothing to correct for these zero points.
FREE_ZERO_POINTS = 0, 128
# Each ``rounding`` sends ties one of two ways. The last two also follow a runtime's other steps.
TIES = {"away": "away", "even": "even", "onnxruntime": "even", "litert": "away"}


class QScheme(NamedTuple):
    """The part of a quantized type that shapes code."""

    name: str
    rounding: str = "away"
    axis: int | None = None
    channels: int = 1  # The type has so many scales.
    zero_point: int | None = 0  # A zero point that is not in ``FREE_ZERO_POINTS`` shows as None.

    def __str__(self) -> str:
        return self.name if self.axis is None else f"{self.name} with scales along axis {self.axis}"

    @property
    def dtype(self) -> DType:
        return STORAGE[self.name].dtype

    @property
    def ties(self) -> str:
        """Where a tie goes: "away" from zero, or to the "even" level."""
        return TIES[self.rounding]

    @property
    def runtime(self) -> str | None:
        """The runtime whose bits a result of this type has, if any."""
        return None if self.rounding == self.ties else self.rounding

    @property
    def magnitude(self) -> int:
        """A bound on how far a level is from its zero point."""
        (_, low, high), zero = STORAGE[self.name], self.zero_point
        return high - low if zero is None else max(high - zero, zero - low)

    def check_fits(self, op: str, shape: Shape) -> None:
        """Raise unless an array of ``shape`` has one index along ``axis`` for each scale."""
        if self.axis is None:
            return
        if not -len(shape) <= self.axis < len(shape) or shape[self.axis] != self.channels:
            raise ValueError(
                f"{op}: qtype has {self.channels} scales along axis {self.axis}, but the array "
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


ElementType: TypeAlias = DType | QScheme


def storage_dtype(element: ElementType) -> DType:
    """The dtype of the array that holds elements of this type."""
    return element.dtype if isinstance(element, QScheme) else element
