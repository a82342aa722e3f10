"""Source coordinates, filter weights and blending for the warps."""

import math
from collections.abc import Iterable, Sequence

from megarray.arrays import Array, Namespace


def source_coordinate(row: Sequence[Array], x: Array, y: Array) -> Array:
    """One row of the matrix applied to output pixel (x, y).

    Every path evaluates this in float64 and in this order, so nearest picks the same pixel.
    """
    return row[0] * x + row[1] * y + row[2]


def projected(x: Array, y: Array, w: Array) -> list[Array]:
    """The coordinates of a homogeneous point. Each is one division, on every path."""
    return [x / w, y / w]


def base_position(xp: Namespace, coordinate: Array, taps: int) -> Array:
    """The whole position that a filter's taps are counted from."""
    return xp.floor(coordinate + 0.5 if taps == 1 else coordinate)


def taps_before(taps: int) -> int:
    """How many of a filter's taps lie before its base position."""
    return (taps - 1) // 2


def weights(xp: Namespace, t: Array, taps: int) -> list[Array]:
    """The weights of 2, 4 or 8 taps at fraction ``t``. At t = 0 they are exactly 0 and 1."""
    u = 1 - t
    if taps == 2:
        return [u, t]
    if taps == 4:
        outer = -0.75 * t * u
        return [outer * u, u * (1 + t * (1 - 1.25 * t)), t * (1 + u * (1 - 1.25 * u)), outer * t]
    return _lanczos_weights(xp, t, u)


def _sinc_quarter(xp: Namespace, t: Array) -> Array:
    """sinc(t / 4) for t in [0, 1], by its power series."""
    terms = 5 if t.dtype == xp.float32 else 9
    factors = [(-((math.pi / 4) ** 2)) ** k / math.factorial(2 * k + 1) for k in range(terms)]
    square, total = t * t, factors.pop()
    for factor in reversed(factors):
        total = total * square + factor
    return total


def _lanczos_weights(xp: Namespace, t: Array, u: Array) -> list[Array]:
    # At distance d the weight is sin(pi d) sin(pi d / 4) / d^2. The first sine differs between
    # taps only in sign, so normalising removes it; t * u stands in for its zeros. The second
    # follows from its values at t and u by angle addition.
    sinc_t, sinc_u = _sinc_quarter(xp, t), _sinc_quarter(xp, u)
    a, b = t * sinc_t * (t * u), u * sinc_u * (t * u)

    def side(near: Array, far: Array, d: Array) -> list[Array]:
        sines = [-math.sqrt(2) * near - far, near + math.sqrt(2) * far, -far]
        return [sine / ((d + k) * (d + k)) for k, sine in enumerate(sines, 1)]

    raw = [*reversed(side(a, b, t)), u * sinc_t, t * sinc_u, *side(b, a, u)]
    inverse = 1 / sum(raw[1:], raw[0])
    return [weight * inverse for weight in raw]


def blend(
    xp: Namespace, factors: Sequence[Array], values: Iterable[Array], *, finite: bool
) -> Array:
    """The weighted sum. Unless ``finite``, a NaN or infinity under a zero weight is kept out."""
    total: Array = None
    for factor, value in zip(factors, values, strict=True):
        term = factor * value if total is None else total + factor * value
        total = term if finite else xp.where(factor != 0, term, 0.0 if total is None else total)
    return total


def normalised(value: Array, shift: Array, gain: Array) -> Array:
    """``(value - mean) / std``, with ``gain`` the inverse of ``std``."""
    return (value - shift) * gain
