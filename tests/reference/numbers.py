"""Quantized types, rounding, and the interval of results that round-off allows."""

from typing import NamedTuple

import numpy as np

EPS32 = float(np.finfo("float32").eps)
EPS64 = float(np.finfo("float64").eps)
LEVELS = {
    "qint4": ("int8", -8, 7),
    "quint4": ("uint8", 0, 15),
    "qint8": ("int8", -128, 127),
    "quint8": ("uint8", 0, 255),
    "qint32": ("int32", -(2**31), 2**31 - 1),
}


class Quant(NamedTuple):
    """A quantized type whose scale and zero point broadcast against its values."""

    name: str
    scale: np.ndarray
    zero_point: np.ndarray = np.zeros((), "int64")
    rounding: str = "away"


class Expected(NamedTuple):
    """The right result, and the lowest and highest that round-off can turn it into."""

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    quant: Quant | None = None

    def map(self, rearrange):
        return Expected(*(rearrange(part) for part in self[:3]), self.quant)


def is_float(dtype):
    return dtype.kind == "f" or dtype.name == "bfloat16"


def promoted_type(a, b):
    """NumPy's for two arrays. Older ml_dtypes have none for bfloat16 with a type of over a byte."""
    names = [x.dtype.name for x in (a, b)]
    if names.count("bfloat16") == 1 and min(a.itemsize, b.itemsize) > 1:
        return np.result_type("float32", *set(names) - {"bfloat16"})
    return np.result_type(a, b)


def nearest_bfloat16(real):
    """Round float64 to 8 bits or a multiple of 2^-133, ties to even. The cast is then exact."""
    step = np.maximum(np.frexp(real)[1] - 8, -133)
    return np.asarray(np.ldexp(np.rint(np.ldexp(real, -step)), step)).astype("bfloat16")


def read_type(dtype, ndim):
    """Turn a dtype or one of megarray's quantized types into a NumPy dtype or a `Quant`."""
    if not hasattr(dtype, "zero_point"):
        return np.dtype(dtype)
    shape = [1] * ndim
    if dtype.axis is not None:
        shape[dtype.axis] = -1
    scale = np.array(dtype.scale, "float64").reshape(shape)
    zero_point = np.array(dtype.zero_point, "int64").reshape(shape)
    return Quant(dtype.name, scale, zero_point, dtype.rounding)


def unwrap(x):
    """Return an operand's stored values in native byte order, and its `Quant` or None."""
    quantized = hasattr(x, "qtype")
    values = np.asarray(x.values if quantized else x)
    values = values.astype(values.dtype.newbyteorder("="))
    return values, read_type(x.qtype, values.ndim) if quantized else None


def real_values(x):
    values, quant = unwrap(x)
    if quant is None:
        return values.astype("float64")
    return (values.astype("int64") - quant.zero_point) * quant.scale


def epsilon(dtype):
    """The round-off of arithmetic on `dtype`, which is done in float32 if that holds it."""
    return EPS32 if np.can_cast(dtype, "float32") else EPS64


def rnd(x, rounding="away"):
    if rounding in ("even", "onnxruntime"):
        return np.rint(x)
    whole = np.trunc(x)
    with np.errstate(invalid="ignore"):
        return whole + np.where(np.abs(x - whole) >= 0.5, np.sign(x), 0)


def to_levels(steps, quant):
    """Round a number of steps of `quant.scale`, add the zero point and saturate."""
    dtype, lowest, highest = LEVELS[quant.name]
    levels = rnd(np.where(np.isnan(steps), 0, steps), quant.rounding) + quant.zero_point
    return np.asarray(np.clip(levels, lowest, highest)).astype(dtype)


def saturate(numbers, dtype):
    """Python integers, or the whole part of floats, as the nearest of `dtype`. NaN gives 0."""
    numbers, limits = np.asarray(numbers), np.iinfo(dtype)
    if is_float(numbers.dtype):
        numbers = np.where(np.isnan(numbers), 0, numbers)
    if limits.bits == 64:  # floats do not hold these limits
        numbers = numbers.astype(object)
    return np.asarray(np.clip(numbers, limits.min, limits.max), numbers.dtype).astype(dtype)


def fit(exact, dtype):
    """Integers as a default result type, which must hold them."""
    if np.any((exact < np.iinfo(dtype).min) | (exact > np.iinfo(dtype).max)):
        raise OverflowError
    return np.asarray(exact).astype(dtype)


def as_floats(integers):
    """Python integers as float64. Those past its range are infinite."""
    limit = 2**1024 - 2**970
    each = [float(n) if abs(n) < limit else np.inf if n > 0 else -np.inf for n in integers.flat]
    return np.reshape(each, integers.shape)


def convert(real, target):
    """Round float64 values to a float, integer or quantized type. Never decreasing."""
    if isinstance(target, Quant):
        return to_levels(real / target.scale, target)
    if target.kind in "iu":
        return saturate(rnd(real), target)
    with np.errstate(over="ignore"):
        if target.name == "bfloat16":
            return nearest_bfloat16(np.asarray(real, "float64"))
        return np.asarray(real).astype(target)


def exactly(values, quant=None):
    values = np.asarray(values)
    return Expected(values, values, values, quant)


def within(real, error, target):
    """Expect `real`, computed to within `error` and then rounded once to `target`.

    A level may so be one off only where `real` is within `error` of a tie.
    """
    quant = target if isinstance(target, Quant) else None
    if quant:
        error = error + 2 * EPS32 * np.abs(real)  # the division by the scale
    error = np.where(np.isfinite(real) & np.isfinite(error), error, 0)
    return Expected(*(convert(v, target) for v in (real, real - error, real + error)), quant)


def fit_qint32(exact, scale):
    return exactly(fit(exact, "int32"), Quant("qint32", scale))


def quantize(x, qtype):
    x, _ = unwrap(x)
    quant = read_type(qtype, x.ndim)
    is_wide = x.dtype == "float64" or quant.name == "qint32"
    dtype = "float64" if is_wide and quant.rounding in ("away", "even") else "float32"
    with np.errstate(over="ignore"):
        steps = x.astype(dtype) / quant.scale.astype(dtype)
    if quant.rounding == "onnxruntime":
        steps = np.where(np.isnan(steps), -np.inf, steps)
    if quant.name == "qint32":
        fit(rnd(np.where(np.isfinite(x), steps, 0), quant.rounding), "int32")
    return exactly(to_levels(steps.astype("float64"), quant), quant)


def dequantize(q):
    real = real_values(q)
    error = EPS32 * np.abs(real) if q.qtype.name == "qint32" else 0  # int32 -> float32 rounds
    return within(real, error, np.dtype("float32"))
