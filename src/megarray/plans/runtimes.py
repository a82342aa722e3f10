"""The constants by which ONNX Runtime and LiteRT requantize, in the precision that each takes.

``formulas.runtimes`` applies them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT64, DType
from megarray.plans.activations import RELU, Activation
from megarray.quantized import QuantizedType

# A runtime multiplies a sum in one of these types. int64 stands for fixed point.
ARITHMETIC = {"onnxruntime": FLOAT32, "litert": INT64}
MULTIPLIER_BITS = 31
MAX_LEFT_SHIFT = 10  # From here on, every sum but 0 saturates.
ADD_HEADROOM = 20  # LiteRT's addends gain so many bits before they are rescaled.


class Factor(NamedTuple):
    """A float ``scale``, or in fixed point ``scale / 2**(31 + shift)``. Both may be vectors."""

    scale: Any
    shift: Any = 0


def _plain(x: Any) -> Any:
    return x if np.ndim(x) else np.asarray(x).item()


def _normalised(real: Any) -> tuple[Any, Any]:
    """A 31-bit multiplier and a power of two. A factor that would shift all bits out is 0."""
    fraction, exponent = np.frexp(real)
    multiplier = np.floor(fraction * 2.0**MULTIPLIER_BITS + 0.5).astype(INT64)
    carry = multiplier >> MULTIPLIER_BITS
    exponent = exponent + carry
    is_kept = exponent >= -MULTIPLIER_BITS
    return (multiplier >> carry) * is_kept, exponent * is_kept


def _shifted(multiplier: Any, exponent: Any) -> Factor:
    """A left shift loses nothing, so it joins the multiplier."""
    left, right = np.clip(exponent, 0, MAX_LEFT_SHIFT), np.maximum(-exponent, 0)
    return Factor(_plain(multiplier << left), _plain(right))


def fixed_point(real: Any) -> Factor:
    return _shifted(*_normalised(real))


def float32_ratio(op: str, scale: Any, out_scale: Any) -> Any:
    with np.errstate(all="ignore"):
        ratio = np.divide(scale, out_scale, dtype=FLOAT32)
    if not np.isfinite(ratio).all():
        raise ValueError(
            f"{op}: the scale of out_dtype is too small for rounding='onnxruntime', whose factor "
            f"must be a finite float32; use a larger scale"
        )
    return _plain(ratio)


def product_factor(op: str, arithmetic: DType, scale: Any, out_scale: float) -> Factor:
    """The factor for sums of this ``scale``."""
    if arithmetic == FLOAT32:
        return Factor(float32_ratio(op, scale, out_scale))
    real = np.divide(scale, out_scale, dtype=FLOAT64)
    return Factor(_plain(real)) if arithmetic == FLOAT64 else fixed_point(real)


def mean_factor(op: str, runtime: str, scale: float, out_scale: float, count: int) -> Factor:
    """The factor for sums of ``count`` levels, less their zero point."""
    if runtime == "onnxruntime":
        with np.errstate(over="ignore"):
            return Factor(float32_ratio(op, scale, np.float32(out_scale) * np.float32(count)))
    multiplier, exponent = map(int, _normalised(scale / out_scale))
    extra = min(count.bit_length() - 1, 32, MULTIPLIER_BITS + exponent)
    return _shifted(np.int64((multiplier << extra) // count), exponent - extra)


def level_limits(activation: Activation, out: QuantizedType) -> tuple[int, int]:
    """The least and the greatest level, less the zero point. They do the work of a clip."""
    ends = activation.parameters or (0 if activation == RELU else -math.inf, math.inf)
    with np.errstate(all="ignore"):
        steps = np.divide(ends, out.scales, dtype=FLOAT32).astype(FLOAT64)
    steps = steps.clip(out.low - out.zero_points, out.high - out.zero_points)
    is_even = out.scheme.ties == "even"
    low, high = np.rint(steps) if is_even else np.trunc(steps + np.copysign(0.5, steps))
    return int(low), int(high)
