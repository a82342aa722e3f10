"""Reductions, with Python's unbounded integers wherever the result is exact."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tests.reference.numbers import (
    EPS32,
    Quant,
    epsilon,
    exactly,
    fit_qint32,
    read_type,
    real_values,
    to_levels,
    unwrap,
    within,
)
from tests.reference.windows import without_axes

FOLDS = {
    "sum": np.sum,
    "mean": np.sum,
    "sum_sqr": lambda x, **where: np.sum(x * x, **where),
    "product": np.prod,
    "min": np.min,
    "max": np.max,
}


def wrap(integers, dtype):
    return np.array(integers % 2**64, "uint64").astype(dtype)


@np.errstate(invalid="ignore", over="ignore")
def reduce(inp, mode, axis=None, keepdims=False, *, out_dtype=None):
    x, quant = unwrap(inp)
    mode = mode.lower()
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    count = math.prod(x.shape[a] for a in axes)
    divisor = np.float64(count if mode == "mean" else 1)
    ndim = x.ndim if keepdims else x.ndim - len(axes)
    target = None if out_dtype is None else read_type(out_dtype, ndim)

    def fold(terms):
        return np.asarray(FOLDS[mode](terms, axis=axes, keepdims=keepdims), terms.dtype)

    if target is None and mode in ("min", "max"):
        return exactly(fold(x), without_axes(quant))
    if target is None and quant:
        quant = without_axes(quant)
        total = fold(x.astype("int64") - quant.zero_point)
        if mode == "sum":
            return fit_qint32(total, quant.scale)
        return exactly(to_levels(total / divisor, quant), quant)
    if x.dtype.kind == "f" or quant:
        real = real_values(inp)
        eps = EPS32 if quant else epsilon(x.dtype)
        if mode in ("min", "max"):
            return within(fold(real), 0, target)
        roundings = 2 * count if mode == "product" else 8
        error = roundings * eps * fold(np.abs(real)) / divisor
        return within(fold(real) / divisor, error, x.dtype if target is None else target)

    total = fold(x.astype("uint8" if x.dtype == bool else x.dtype).astype(object))
    if target is None:
        target = np.dtype("float64" if mode == "mean" else "u8" if x.dtype.kind == "u" else "i8")
    if isinstance(target, Quant) or target.kind == "f":
        real = total.astype("float64") / divisor
        eps = EPS32 if isinstance(target, Quant) else epsilon(target)
        return within(real, 2 * eps * np.abs(real), target)
    if mode == "mean":
        total = np.where(total < 0, -1, 1).astype(object) * (abs(total) // count)
    return exactly(wrap(total, target))
