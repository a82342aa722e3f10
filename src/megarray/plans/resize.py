"""The plan of ``resize``."""

from dataclasses import replace
from typing import ClassVar, Self

from megarray.arrays import is_float
from megarray.plans.resampling import ResamplingPlan

FILTERS = ("nearest", "linear", "cubic", "lanczos3", "lanczos4", "area")
MAX_EDGE = 2**31  # No edge of a box is farther from 0.


class ResizePlan(ResamplingPlan):
    """Operands: boxes (small, or None), indices (small, or None), and the sources.

    The plan holds no box and no image's height or width: kernels read those from the operands.
    Every image has at least one pixel.

    The boxes are host float64 of shape (``count``, 4) and C-contiguous. Each is (left, top, right,
    bottom) with left < right and top < bottom, within ``MAX_EDGE``, and may lie outside its image.
    Without boxes each output shows a whole image. The indices are host int64, C-contiguous, in
    range, and count images through all sources; without them output k reads image k, or the only
    image there is.
    """

    family: ClassVar[str] = "resize"
    op: ClassVar[str] = "resize"
    sources: int
    images: int  # All sources together hold so many.
    # Without this a filter keeps its width and has the warp's weights, and taps beyond the image
    # read its edge. It is always set for "nearest" and "area".
    antialias: bool
    letterbox: bool
    alpha: bool  # The last channel is opacity. Such a plan never ``copies`` and has no ``yuv``.

    def narrowed(self, count: int, source: int, images: int) -> Self:
        return replace(super().narrowed(count, source, images), sources=1, images=images)

    @property
    def transparent_below(self) -> float:
        """Colours are 0 where the resampled opacity is less than this, or is not positive."""
        is_rounded = not is_float(self.encoding.dtype) and not self.encoding.scaled
        return 0.5 if is_rounded and not self.normalises else 0.0
