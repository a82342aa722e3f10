"""Where the outputs of ``resize`` lie in the image, and how much each pixel weighs in them.

Every function is about one axis. Positions are float64 and are measured between pixel edges, so
pixel i covers [i, i + 1). ``step`` is the distance between two outputs, in pixels.
"""

import math

from megarray.arrays import Array, Namespace
from megarray.formulas.rounding import clamp

RADII = {"linear": 1.0, "cubic": 2.0, "lanczos3": 3.0, "lanczos4": 4.0}
WARP_CUBIC_SLOPE = -0.75  # A cubic that is not widened has the warp's weights.
LEAST_AREA = 2.0**-60  # A narrower output would lose its weights to underflow in float32.


def letterbox(
    xp: Namespace, length: Array, other_length: Array, outputs: Array, other_outputs: Array
) -> tuple[Array, Array]:
    """The first output that shows a box which keeps its proportions, and how many do.

    ``length`` is the box's on this axis and ``outputs`` the result's. The others are those of the
    other axis.
    """
    shown = clamp(xp, xp.floor(length * other_outputs / other_length + 0.5), 1.0, outputs)
    return xp.floor((outputs - shown) * 0.5), shown


def centre(start: Array, length: Array, shown: Array, output: Array) -> Array:
    """The middle of ``output``, one of ``shown`` that divide ``[start, start + length)``.

    The division comes last, so for whole-number boxes the floor of the result is exact.
    """
    return start + (2 * output + 1) * length / (2 * shown)


def is_inside(position: Array, size: Array) -> Array:
    """Whether an output's centre lies on the image. If not, the output is the border value."""
    return (position >= 0.0) & (position < size)


def nearest(xp: Namespace, position: Array, size: Array) -> Array:
    """The pixel under a centre, as a whole float."""
    return clamp(xp, xp.floor(position), 0.0, size - 1.0)


def reach(xp: Namespace, interpolation: str, step: Array) -> Array:
    """How far from an output's centre the middle of a pixel can lie and still have weight."""
    if interpolation == "area":
        return 0.5 * step + 0.5
    return RADII[interpolation] * xp.maximum(step, 1.0)


def support(xp: Namespace, position: Array, reach: Array, size: Array) -> tuple[Array, Array]:
    """The first pixel that can have weight and the one after the last, as whole floats.

    They hold at least one pixel of the image and at most ``floor(2 * reach) + 2``.
    """
    first = nearest(xp, position - reach + 0.5, size)
    return first, clamp(xp, 0.0 - xp.floor(0.5 - position - reach), first + 1.0, size)


def first_tap(xp: Namespace, position: Array, reach: Array) -> Array:
    """The first of the ``2 * reach`` pixels of a filter that is not widened, even if outside."""
    return xp.floor(position + 0.5 - reach)


def weight(xp: Namespace, interpolation: str, offset: Array, step: Array) -> Array:
    """The weight of pixel i, where ``offset`` is ``i + 0.5 - centre``. It is 0 out of reach.

    ``offset`` and ``step`` are both float32 or both float64. An output's weights are divided by
    their sum over the pixels of the image.
    """
    if interpolation == "area":
        half = xp.maximum(0.5 * step, LEAST_AREA)
        return xp.maximum(xp.minimum(offset + 0.5, half) - xp.maximum(offset - 0.5, -half), 0.0)
    return falloff(xp, interpolation, xp.abs(offset) / xp.maximum(step, 1.0))


def falloff(xp: Namespace, interpolation: str, d: Array, a: float = -0.5) -> Array:
    """A filter at the distance ``d >= 0``. It is exactly 1 at 0, and 0 at other whole numbers.

    ``a`` is the cubic's slope at 1: Pillow's by default, while the warp's is -0.75.
    """
    d = xp.minimum(d, RADII[interpolation])
    if interpolation == "linear":
        return 1.0 - d
    if interpolation == "cubic":
        inner = (1.0 - d) * (1.0 + d * (1.0 - (a + 2.0) * d))
        return xp.where(d < 1.0, inner, a * (d - 1.0) * (d - 2.0) * (d - 2.0))
    return _sinc(xp, d) * _sinc(xp, d * (1 / RADII[interpolation]))


def _sinc(xp: Namespace, x: Array) -> Array:
    """sin(pi x) / (pi x) for x >= 0, by a power series about the nearest whole number."""
    whole = xp.round(x)
    rest, terms = x - whole, 7 if x.dtype == xp.float32 else 11
    factors = [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(terms)]
    square, near = rest * rest, factors.pop()
    for factor in reversed(factors):
        near = near * square + factor
    sign = 1.0 - 2.0 * (whole - 2.0 * xp.floor(0.5 * whole))
    return xp.where(whole == 0.0, near, sign * rest * near / xp.maximum(x, 0.5))


def straight(xp: Namespace, colour: Array, opacity: Array, transparent_below: float) -> Array:
    """A resampled ``colour * opacity`` divided by the resampled opacity, or 0 where that is."""
    hidden = (opacity <= 0.0) | (opacity < transparent_below)
    return xp.where(hidden, 0.0, colour / xp.where(hidden, 1.0, opacity))
