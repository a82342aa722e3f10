"""Matrices for the warps, which map output pixels to input pixels.

Points are (x, y) with pixel centres at integers, and shapes are (height, width). Arguments may be
numbers, lists or arrays, and their leading axes broadcast into a batch. Results are float64 NumPy
arrays. Matrices have shape (..., 2, 3), or (..., 3, 3) for ``warp_perspective``.
"""

from megarray.affine.algebra import compose, invert, map_boxes, map_points
from megarray.affine.builders import center_box, crop, flip, resize, rotation, shear, translation
from megarray.affine.fitting import perspective, similarity

__all__ = [
    "center_box",
    "compose",
    "crop",
    "flip",
    "invert",
    "map_boxes",
    "map_points",
    "perspective",
    "resize",
    "rotation",
    "shear",
    "similarity",
    "translation",
]
