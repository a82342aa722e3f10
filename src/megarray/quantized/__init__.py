"""Quantized types, and arrays of stored integers that carry one."""

from megarray.quantized.arrays import QuantizedArray, typed
from megarray.quantized.schemes import STORAGE, ElementType, QScheme, storage_dtype
from megarray.quantized.types import QuantizedType, qint4, qint8, qint32, quint4, quint8

__all__ = [
    "STORAGE",
    "ElementType",
    "QScheme",
    "QuantizedArray",
    "QuantizedType",
    "qint4",
    "qint8",
    "qint32",
    "quint4",
    "quint8",
    "storage_dtype",
    "typed",
]
