"""Which pixel a position outside the image reads."""

from typing import Any

from megarray.arrays import Array, Namespace
from megarray.formulas.rounding import clamp

PERIODIC = ("reflect", "reflect_101", "wrap")
# From this far outside, every tap of a filter that is not widened is outside too.
REACH = 8


def period(xp: Namespace, size: Array, border: str) -> Array:
    """The distance after which a periodic border repeats."""
    if border == "wrap":
        return size
    return 2 * size if border == "reflect" else xp.maximum(2 * size - 2, 1)


def nearby(xp: Namespace, position: Array, size: Array, border: str, reach: int = REACH) -> Array:
    """A position near the image whose neighbours read the same pixels as those of ``position``.

    It works on floats too, so that a position of any size can then become an integer.
    """
    if border in PERIODIC:
        return xp.remainder(position, period(xp, size, border))
    return clamp(xp, position, -reach, size + reach)


def reflection(position: Array, size: Array, border: str) -> Array:
    """The position across the far edge that shows the same pixel under a reflecting border."""
    return 2 * size - (1 if border == "reflect" else 2) - position


def mirrored(xp: Namespace, position: Array, size: Array, border: str) -> Array:
    """The pixel for a position that, if the border is periodic, lies within the first period.

    The constant border gives the closest pixel; see ``is_inside``.
    """
    if border == "wrap":
        return position
    if border in PERIODIC:
        return xp.minimum(position, reflection(position, size, border))
    return clamp(xp, position, 0, size - 1)


def folded(xp: Namespace, coordinate: Array, size: Array, border: str) -> Array:
    """The place on the image that a periodic border shows at a coordinate, whole or not."""
    margin = 0.0 if border == "reflect_101" else 0.5  # The others repeat from the pixels' edges.
    length = period(xp, size, border)
    place = xp.remainder(coordinate + margin, length)
    return (place if border == "wrap" else xp.minimum(place, length - place)) - margin


def border_index(xp: Namespace, position: Array, size: Array, border: str) -> Array:
    """The pixel that any position reads."""
    return mirrored(xp, nearby(xp, position, size, border), size, border)


def is_inside(position: Array, size: Any) -> Array:
    """Where the constant border reads the image."""
    return (position >= 0) & (position < size)
