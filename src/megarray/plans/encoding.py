"""How a computed value is stored."""

from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, DType, is_float
from megarray.quantized import STORAGE, ElementType, QScheme


class Encoding(NamedTuple):
    """The part of an element type that shapes code. Scales and zero points are data."""

    dtype: DType
    low: int = 0
    high: int = 0
    rounding: str = "away"  # Ties go "away" from zero, or to the "even" level.
    scaled: bool = False  # A value is divided by a scale before rounding, and shifted after.
    runtime: str | None = None  # Results have the bits of this one: see ``formulas.runtimes``.

    @staticmethod
    def of(element: ElementType) -> "Encoding":
        if isinstance(element, QScheme):
            return Encoding(*STORAGE[element.name], element.ties, True, element.runtime)
        if element.kind in "iu":
            return Encoding(element, np.iinfo(element).min, np.iinfo(element).max)
        return Encoding(element)


def magnitude_of(dtype: DType) -> int:
    """The largest absolute value of an integer or bool ``dtype``."""
    return 1 if dtype.kind == "b" else max(-np.iinfo(dtype).min, np.iinfo(dtype).max)


def compute_dtype_of(*dtypes: DType) -> DType:
    """The float type to compute in: float32, unless that cannot hold one of ``dtypes``."""
    wide = any(dtype.itemsize > (4 if is_float(dtype) else 2) for dtype in dtypes)
    return FLOAT64 if wide else FLOAT32
