"""Layouts and quantization in plain NumPy, for making data and for peers that lack them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.case import Array

PACK = {"NHWCD4": 4, "NCHW4": 4, "NCHW44": 4, "NCHW88": 8, "NCHW32": 32}


def from_nchw(x: Array, format: str) -> Array:
    """A view of ``x`` with the axes of ``format``."""
    if format not in PACK:
        return x if format == "NCHW" else x.transpose(0, 2, 3, 1)
    split = x.reshape(x.shape[0], -1, PACK[format], *x.shape[2:])
    return split.transpose((0, 3, 1, 4, 2) if format == "NHWCD4" else (0, 1, 3, 4, 2))


def to_nchw(x: Array, format: str) -> Array:
    """The inverse of ``from_nchw``: a view for NCHW and NHWC, else a copy."""
    if format not in PACK:
        return x if format == "NCHW" else x.transpose(0, 3, 1, 2)
    split = x.transpose((0, 2, 4, 1, 3) if format == "NHWCD4" else (0, 1, 4, 2, 3))
    return split.reshape(x.shape[0], -1, *split.shape[3:])


def through_nchw(run: Callable[[Array], Any], x: Array, format: str) -> Array:
    """Apply an operator that knows no packed layout, paying for the way there and back."""
    return np.ascontiguousarray(from_nchw(np.asarray(run(to_nchw(x, format))), format))


def to_levels(x: Array, dtype: str, scale: Any = 1.0) -> Array:
    """Quantize as a NumPy user would, with ties to even."""
    levels = x / np.float32(scale)
    np.rint(levels, out=levels)
    return np.clip(levels, np.iinfo(dtype).min, np.iinfo(dtype).max, out=levels).astype(dtype)
