"""The plan of ``filter2d``."""

from typing import ClassVar

from megarray.plans.resampling import ResamplingPlan


class FilterPlan(ResamplingPlan):
    """Operands: a kernel and None, or the vectors down and across (all small), and the sources.

    A vector may have a second axis of size 1. All images have one size and are never YUV, and the
    result has their format. A quantized image is filtered as levels less their zero point.
    """

    family: ClassVar[str] = "filter"
    op: ClassVar[str] = "filter2d"
    sources: int
    in_size: tuple[int, int]
    kernel_size: tuple[int, int]
    # The first output's window starts at this row and column, which may lie outside the image.
    origin: tuple[int, int]
    is_pair: bool
    border: str

    @property
    def terms(self) -> int:
        """How many products an output takes, unless its kernel can be factored."""
        rows, cols = self.kernel_size
        return rows + cols if self.is_pair else rows * cols
