"""Where chroma samples lie in a picture, and the conversion from YUV to RGB."""

from typing import Any

from megarray.arrays import Array, Namespace
from megarray.formulas.rounding import clamp
from megarray.plans.resampling import YUV

# Each standard gives red and blue these shares of luma.
LUMA_SHARES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}
SITINGS = ("left", "center")


def chroma_map(yuv: YUV, axis: int) -> tuple[float, float]:
    """(scale, shift): a position in the picture lies at ``scale * position + shift`` in u and v.

    Positions are measured between pixel edges. ``axis`` is 0 down and 1 across.
    """
    if not yuv.halved[axis]:
        return 1.0, 0.0
    return 0.5, 0.25 if axis == 1 and yuv.siting == "left" else 0.0


def chroma_centre(xp: Namespace, yuv: YUV, axis: int, position: Array, size: Array) -> Array:
    """An output's centre in a chroma plane of ``size``. Its step there is scaled alike.

    Left-sited samples end half a pixel before the picture does, so the centre stops at their edge.
    """
    return sample_centre(xp, position, *chroma_map(yuv, axis), size)


def sample_centre(xp: Namespace, position: Array, scale: Any, shift: Any, size: Array) -> Array:
    """``chroma_centre``, from the axis's ``chroma_map``."""
    return xp.minimum(scale * position + shift, size)


def sample_coordinate(coordinate: Array, scale: Any, shift: Any) -> Array:
    """A warp's coordinate in a chroma plane. Both have pixel centres at whole numbers."""
    return scale * (coordinate + 0.5) + (shift - 0.5)


def to_rgb(xp: Namespace, yuv: YUV, y: Array, u: Array, v: Array) -> list[Array]:
    """Red, green and blue from 0 to 255, not rounded. The arguments are floats in stored units."""
    red, blue = LUMA_SHARES[yuv.standard]
    span = 1.0 if yuv.full_range else 255 / 224
    to_red, to_blue, green = 2 * (1 - red) * span, 2 * (1 - blue) * span, 1 - red - blue
    luma, u, v = y if yuv.full_range else (y - 16.0) * (255 / 219), u - 128.0, v - 128.0
    tint = (to_blue * blue / green) * u + (to_red * red / green) * v
    return [clamp(xp, x, 0.0, 255.0) for x in (luma + to_red * v, luma - tint, luma + to_blue * u)]
