"""The plans of ``warp_affine``, ``warp_perspective`` and ``remap``."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from megarray.arrays import FLOAT64, Array, DType
from megarray.plans.base import QTypes
from megarray.plans.qparams import QParams
from megarray.plans.resampling import ResamplingPlan, Source
from megarray.quantized import QuantizedType

TAPS = {"nearest": 1, "linear": 2, "cubic": 4, "lanczos4": 8}
BORDERS = ("replicate", "reflect", "reflect_101", "wrap", "constant")
MAX_STEP = 4096  # An output's cost grows with the square of this, whatever the image's size.


class WarpPlan(ResamplingPlan):
    """Operands: matrices (small), indices (small, or None), and the sources.

    The matrices are (2, 3) or (K, 2, 3) of any real dtype; with ``shared_matrix`` there is one.
    The indices are host int64, in range, and count images through all sources; without them
    output k reads image k, or the only image there is.

    Subclasses differ only in the source of their ``coordinates``.
    """

    family: ClassVar[str] = "warp"
    op: ClassVar[str] = "warp_affine"
    coordinates: ClassVar[str] = "affine"
    sources: tuple[Source, ...]
    shared_matrix: bool
    border: str
    # The filter is one of resize's, and is widened by ``filter_steps``, so the plan has no
    # ``taps``. This is set only for affine coordinates, and never for "nearest".
    antialias: bool

    def narrowed(self, count: int, source: int, images: int) -> Self:
        return replace(
            super().narrowed(count, source, images),
            sources=(self.sources[source]._replace(images=images),),
            shared_matrix=self.shared_matrix or count == 1,
        )

    @property
    def shares_placement(self) -> bool:
        return self.shared_matrix

    @property
    def taps(self) -> int:
        return TAPS[self.interpolation]


class PerspectivePlan(WarpPlan):
    """The matrices are (3, 3) or (K, 3, 3)."""

    op = "warp_perspective"
    coordinates = "perspective"


class RemapPlan(WarpPlan):
    """Maps of (OH, OW, 2) or (K, OH, OW, 2) take the place of the matrices."""

    op = "remap"
    coordinates = "map"
    map_dtype: DType  # It is float32 if that holds the maps' values, and otherwise float64.


class SplitRemapPlan(RemapPlan):
    """Operands: maps of x (small), indices, maps of y (small), and the sources.

    Both maps are (OH, OW) or (K, OH, OW). No operand is a Dask array.
    """

    coordinates = "split map"

    def quantization(
        self, qtypes: QTypes, requested: QuantizedType | None
    ) -> tuple[QParams, QuantizedType | None]:
        return super().quantization(qtypes[1:], requested)


def filter_steps(matrices: Array) -> Array:
    """How many times antialiasing widens the filter in x and in y, as (K, 2), for host matrices.

    A matrix that is not finite shows only the border value, so it widens nothing.
    """
    rows = np.asarray(matrices, FLOAT64).reshape(-1, 2, 3)
    with np.errstate(over="ignore"):
        steps = np.maximum(np.hypot(rows[..., 0], rows[..., 1]), 1)
    steps[~np.isfinite(rows).all((1, 2))] = 1
    if steps.max(initial=1) > MAX_STEP:
        worst = steps.max(1).argmax()
        raise ValueError(
            f"{WarpPlan.op}: with antialias=True, mat must shrink by at most {MAX_STEP} times, but "
            f"{rows[worst].tolist()} shrinks by {steps[worst].max():.6g}; resize() the image first"
        )
    return steps
