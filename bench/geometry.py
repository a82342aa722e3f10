"""Matrices for the warps of every device."""

import math

import numpy as np

from bench.case import Array


def turn_and_zoom(source: Array, size: tuple[int, int], angle: float, scale: float) -> Array:
    """Turn and magnify about ``source`` (x, y), which lands in the middle of the output."""
    cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    linear = np.array([[cos, -sin], [sin, cos]])
    # The odd offset keeps coordinates off the ties of nearest, which libraries break differently.
    return np.column_stack([linear, source - linear @ np.array(size[::-1]) / 2 + 0.123])
