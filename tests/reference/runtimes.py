"""The arithmetic of ONNX Runtime and LiteRT, an element at a time wherever it is in integers."""

import math
from fractions import Fraction

import numpy as np

from tests.reference.numbers import LEVELS, exactly, rnd

RUNTIMES = ("onnxruntime", "litert")
F = np.float32
LIMITS = {"identity": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}


def is_runtime(target):
    return getattr(target, "rounding", None) in RUNTIMES


def each(function, *arrays):
    """`function` of Python numbers, as float64."""
    arrays = np.broadcast_arrays(*arrays)
    results = map(function, *(x.ravel().tolist() for x in arrays))
    return np.array([*results], "float64").reshape(arrays[0].shape)


def stored(steps, target, activation="identity"):
    """Add the zero point, and clamp to the levels of the activation's limits."""
    dtype, lowest, highest = LEVELS[target.name]
    scale, zero = F(target.scale.item()), target.zero_point.item()
    ends = LIMITS[activation] if isinstance(activation, str) else activation[1:]
    low, high = (rnd(float(F(end) / scale), target.rounding) for end in ends)
    levels = np.clip(np.clip(steps, low, high) + zero, lowest, highest)
    return exactly(np.asarray(levels).astype(dtype), target)


def as_int32(x):
    return (x + 2**31) % 2**32 - 2**31


def multiplier_of(real):
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(Fraction(fraction) * 2**31 + Fraction(1, 2))
    if multiplier == 2**31:
        multiplier, exponent = 2**30, exponent + 1
    return (multiplier, exponent) if exponent >= -31 else (0, 0)


def multiplied(x, multiplier, exponent):
    """The doubled high half of the product, with ties up; then a division, with ties away."""
    high, rest = divmod(x * 2 ** max(exponent, 0) * multiplier, 2**31)
    high += rest >= 2**30
    divisor = 2 ** max(-exponent, 0)
    quotient, rest = divmod(abs(high), divisor)
    return (quotient + (2 * rest >= divisor)) * (-1 if high < 0 else 1)


def product(acc, inp_scale, weight_scale, target, activation, kernel):
    """`kernel` is LiteRT's: "conv", "fully_connected" or "batch_matmul"."""
    out_scale, narrow = target.scale.item(), (inp_scale * weight_scale).astype(F)
    if target.rounding == "onnxruntime":
        return stored(np.rint(acc.astype(F) * (narrow / F(out_scale))), target, activation)
    is_narrow = kernel == "batch_matmul" or (kernel == "conv" and target.name == "quint8")
    real = (narrow.astype("float64") if is_narrow else inp_scale * weight_scale) / out_scale
    if kernel == "fully_connected":
        return stored(rnd(as_int32(acc) * real), target, activation)
    pairs = {x: multiplier_of(x) for x in np.ravel(real).tolist()}
    steps = each(lambda x, real: multiplied(as_int32(x), *pairs[real]), acc, real)
    return stored(steps, target, activation)


def mean(total, count, scale, target):
    """`total` sums `count` levels less their zero point."""
    scale, out_scale = scale.item(), target.scale.item()
    if target.rounding == "onnxruntime":
        return stored(np.rint(total.astype(F) * (F(scale) / (F(out_scale) * F(count)))), target)
    multiplier, exponent = multiplier_of(scale / out_scale)
    shift = min(int(math.log2(count)), 32, 31 + exponent)
    pair = multiplier * 2**shift // count, exponent - shift
    return stored(each(lambda x: multiplied(as_int32(x), *pair), total), target)


def window_means(steps, count, quant):
    """ONNX Runtime's means of (..., KH, KW) levels less their zero point."""
    scale, zero = F(quant.scale.item()), quant.zero_point.item()
    terms = (steps.astype(F) * scale).reshape(*steps.shape[:-2], math.prod(steps.shape[-2:]))
    total = np.cumsum(terms, axis=-1)[..., -1]
    return stored(np.rint(total / count.astype(F) / scale + F(zero)) - zero, quant)


def fused(a, b, c):
    """`a * b + c` as the nearest float32."""
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    unit = Fraction(2) ** max(math.frexp(exact)[1] - 24, -149)
    return float(round(exact / unit) * unit)


def add(a, a_type, b, b_type, target, activation):
    if a.size == 1 and target.rounding == "onnxruntime":
        a, a_type, b, b_type = b, b_type, a, a_type
    (sa, za), (sb, zb), (so, zo) = ((t[1].item(), t[2].item()) for t in (a_type, b_type, target))
    if target.rounding == "onnxruntime":
        ra, rb = float(F(sa) / F(so)), float(F(sb) / F(so))
        fixed = float(F(zo) - F(fused(ra, za, float(F(rb) * F(zb)))))
        partial = {y: fused(y, rb, fixed) for y in np.unique(b).tolist()}
        levels = np.rint(each(lambda x, y: fused(x, ra, partial[y]), a, b))
        return stored(levels - zo, target, activation)
    twice = 2 * max(sa, sb)
    first, second, last = map(multiplier_of, (sa / twice, sb / twice, twice / (2**20 * so)))

    def steps(x, y):
        total = multiplied((x - za) * 2**20, *first) + multiplied((y - zb) * 2**20, *second)
        return multiplied(total, *last)

    return stored(each(steps, a, b), target, activation)
