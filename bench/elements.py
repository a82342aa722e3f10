"""Element types by name: NumPy's dtypes, and the kinds of quantized type."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import megarray
from bench.case import Array, Setup
from megarray.quantized import STORAGE

FLOATS = ("float32", "float32", "float16", "float64")
INTEGERS = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
QUANTIZED = tuple(STORAGE)
RUNTIMES = ("onnxruntime", "litert")


def roundings(element: str) -> tuple[str, ...]:
    """Those that a type may have. The runtimes know only 8 bits."""
    return (
        ("away", "even", *RUNTIMES * element.endswith("int8"))
        if element in QUANTIZED
        else ("away",)
    )


def stored(element: str) -> np.dtype[Any]:
    return STORAGE[element].dtype if element in QUANTIZED else np.dtype(element)


def zero_point(element: str) -> int:
    return {"quint8": 128, "quint4": 8}.get(element, 0)


def element_type(element: str, scale: Any = 1.0, **options: Any) -> Any:
    """A dtype, or a quantized type with these parameters and zero in the middle of its levels."""
    if element not in QUANTIZED:
        return np.dtype(element)
    numbers = (scale, zero_point(element)) if zero_point(element) else (scale,)
    return getattr(megarray, element)(*numbers, **options)


def noise(setup: Setup, shape: Sequence[int], element: str, bound: float | None = None) -> Array:
    """``setup.random`` for any element."""
    if element == "bool":
        return setup.random(shape, "int8") < 0
    return setup.random(shape, stored(element).name, {"qint4": 7, "quint4": 15}.get(element, bound))


def operand(setup: Setup, values: Array, element: str, **parameters: Any) -> Any:
    """``setup.give`` for any element."""
    if element not in QUANTIZED:
        return setup.give(values)
    return megarray.QuantizedArray(setup.give(values), element_type(element, **parameters))


def rounded(real: Array, element: str) -> Array:
    """Values in units of the scale as they are stored, with ties to even."""
    _, low, high = STORAGE[element]
    levels = np.asarray(np.rint(real))
    if zero_point(element):
        levels += zero_point(element)
    return np.clip(levels, low, high, out=levels).astype(stored(element))
