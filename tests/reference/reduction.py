"""Reductions, with Python's unbounded integers wherever the result is exact."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tests.reference import runtimes
from tests.reference.numbers import (
    EPS32,
    EPS64,
    Expected,
    Quant,
    as_floats,
    epsilon,
    exactly,
    fit,
    fit_qint32,
    is_float,
    read_type,
    real_values,
    saturate,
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


def converted(real, error, target):
    """`within`, except that a plain integer takes the whole part."""
    if isinstance(target, Quant) or is_float(target):
        return within(real, error, target)
    error = np.where(np.isfinite(error), error, 0)
    return Expected(*(saturate(v, target) for v in (real, real - error, real + error)))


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
    if mode == "mean" and runtimes.is_runtime(own := quant if target is None else target):
        total = fold(x.astype("int64") - quant.zero_point)
        return runtimes.mean(total, count, quant.scale, without_axes(own))
    if target is None and quant:
        quant = without_axes(quant)
        total = fold(x.astype("int64") - quant.zero_point)
        if mode == "sum":
            return fit_qint32(total, quant.scale)
        return exactly(to_levels(total / divisor, quant), quant)
    to_integer = isinstance(target, np.dtype) and not is_float(target)
    if is_float(x.dtype) or (quant and not to_integer):
        real = real_values(inp)
        eps = EPS32 if quant else epsilon(x.dtype)
        if mode in ("min", "max"):
            return converted(fold(real), 0, target)
        roundings = 2 * count if mode == "product" else 8
        error = roundings * eps * fold(np.abs(real)) / divisor
        return converted(fold(real) / divisor, error, x.dtype if target is None else target)

    levels = x.astype("int64") - quant.zero_point if quant else x
    total = fold(levels.astype("uint8" if x.dtype == bool else levels.dtype).astype(object))
    if target is None and mode != "mean":
        return exactly(fit(total, "uint64" if x.dtype.kind == "u" else "int64"))
    target = np.dtype("float64") if target is None else target
    if isinstance(target, Quant) or is_float(target):
        real = as_floats(total) / divisor
        eps = EPS32 if isinstance(target, Quant) else epsilon(target)
        each_factor = EPS64 * count * (mode == "product")  # these are multiplied as float64
        return within(real, (2 * eps + each_factor) * np.abs(real), target)
    if mode == "mean":
        total = np.where(total < 0, -1, 1).astype(object) * (abs(total) // count)
    return exactly(saturate(np.asarray(total, object), target))


def mean(inp, axis=None, keepdims=False, *, out_dtype=None):
    return reduce(inp, "mean", axis, keepdims, out_dtype=out_dtype)
