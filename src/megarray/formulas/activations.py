"""The nonlinearities. NaN stays NaN in each, and an infinity gives the limit.

In float32 the smooth ones are short minimax fits that need no exponential, since a layer with few
taps does little else for each output. They are within 1e-6, absolutely or above 1 relatively.
"""

from collections.abc import Callable, Sequence
from typing import Any

from megarray.arrays import Array, Namespace
from megarray.formulas.rounding import clamp
from megarray.plans.activations import Activation

# Coefficients start with the constant. To the 16th power, these polynomials in ``a`` stand for
# exp(a), and for the reciprocal of the normal distribution's tail beyond ``a``.
EXP_ROOT = (1.0, 0.0624990452, 0.00195463043, 3.99439042e-05, 7.75301942e-07)
TAIL_ROOT = tuple(
    2 ** (1 / 16) * c
    for c in (
        1,
        0.0498641371,
        0.0211572975,
        0.00324931801,
        5.97146343e-5,
        4.13853923e-5,
        6.33274386e-6,
    )
)
# That tail over exp(-a * a / 2), in (a - 5) / (a + 5), to float64's precision while it matters.
# fmt: off
SCALED_TAIL = (
    0.0769193049750063, -0.143457555264012, 0.116068811886001, -0.08088387726412392,
    0.04785535228441178, -0.02341390048745219, 0.008991370541361954, -0.0023788443820827363,
    0.00021955087299517785, 0.0001342775165954731, -6.042761482830557e-05, 9.549665409906621e-07,
    6.63146305560577e-06, -1.2641556952840074e-06, -6.0738289956298e-07, 3.747970959964809e-07,
    2.0766637972137566e-07, 2.856053182697746e-08, -4.0408553595452115e-10,
)
# fmt: on
# Up to ``TANH_REACH``, tanh(x) / x is the quotient of these polynomials in x * x.
TANH_ABOVE = (1.0, 0.129466252, 0.00297369801, 1.16784362e-05)
TANH_BELOW = (1.0, 0.462798774, 0.0239078513, 0.000241901296, 2.5402609e-07)
TANH_REACH = 7.75
FAR = 1000.0  # From here on every tail is 0.


def _fma(xp: Namespace, a: Array, b: Any, c: Any) -> Array:
    """Kernels fuse this, and the array API cannot."""
    return xp.fma(a, b, c) if hasattr(xp, "fma") else a * b + c


def _polynomial(xp: Namespace, x: Array, coefficients: Sequence[float]) -> Array:
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(xp, x, total, coefficient)
    return total


def _eighth_power(x: Array) -> Array:
    for _ in range(3):
        x = x * x
    return x


def _silu(xp: Namespace, x: Array) -> Array:
    """Like ``_gelu``, this is a relu less a small bump, so that nothing cancels."""
    a = xp.minimum(xp.abs(x), FAR)
    if x.dtype == xp.float64:
        return xp.maximum(x, 0) - a / (1 + xp.exp(a))
    root = _eighth_power(_polynomial(xp, a, EXP_ROOT))
    return xp.maximum(x, 0) - a / _fma(xp, root, root, 1.0)


def _gelu(xp: Namespace, x: Array) -> Array:
    a = xp.minimum(xp.abs(x), FAR)
    if x.dtype == xp.float64:
        tail = xp.exp(-0.5 * a * a) * _polynomial(xp, (a - 5) / (a + 5), SCALED_TAIL)
        return xp.maximum(x, 0) - a * tail
    root = _eighth_power(_polynomial(xp, a, TAIL_ROOT))
    return xp.maximum(x, 0) - a / (root * root)


def _tanh(xp: Namespace, x: Array) -> Array:
    if x.dtype == xp.float64:
        a = xp.abs(x)
        decay = xp.exp(-2 * a)
        series = x * _polynomial(xp, x * x, (1.0, -1 / 3, 2 / 15, -17 / 315))
        return xp.where(a < 0.01, series, xp.copysign((1 - decay) / (1 + decay), x))
    square = xp.minimum(x * x, TANH_REACH**2)
    above, below = (_polynomial(xp, square, own) for own in (TANH_ABOVE, TANH_BELOW))
    return clamp(xp, x * (above / below), -1.0, 1.0)


def _clip(xp: Namespace, x: Array, low: Any, high: Any) -> Array:
    """Unlike ``clamp``, this spends nothing on limits that might be NaN."""
    x = xp.where(x < low, low, x)
    return xp.where(x > high, high, x)


_FORMULAS: dict[str, Callable[..., Array]] = {
    "identity": lambda xp, x: x,
    "relu": lambda xp, x: xp.maximum(x, 0),
    "clip": _clip,
    "leaky_relu": lambda xp, x, slope: xp.where(x < 0, x * slope, x),
    "sigmoid": lambda xp, x: 1 / (1 + xp.exp(-x)),
    "h_sigmoid": lambda xp, x: clamp(xp, x + 3, 0, 6) * (1 / 6),
    "h_swish": lambda xp, x: x * clamp(xp, x + 3, 0, 6) / 6,
    "silu": _silu,
    "gelu": _gelu,
    "tanh": _tanh,
}


def activate(xp: Namespace, value: Array, activation: Activation) -> Array:
    """Apply a nonlinearity, whose parameters are Python floats or have the type of ``value``."""
    return _FORMULAS[activation.name](xp, value, *activation.parameters)
