"""Plans of the operators that slide a window over images."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from megarray.arrays import DType
from megarray.plans.base import Plan
from megarray.plans.encoding import magnitude_of
from megarray.sizes import ceil_div


class Sweep(NamedTuple):
    """A window's path along one axis: tap i of output o is at o*stride + i*dilation - padding."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def is_pointwise(self) -> bool:
        """Whether each output comes from just the input in its place."""
        return (self.kernel, self.stride, self.padding) == (1, 1, 0)

    @property
    def span(self) -> int:
        """The input elements from a window's first tap to its last."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def outputs(self) -> int:
        return (self.size + 2 * self.padding - self.span) // self.stride + 1

    @property
    def overlap(self) -> int:
        """A bound on how many windows have a tap on one element."""
        return min(self.kernel, self.outputs, ceil_div(self.span, self.stride))

    @property
    def is_tiling(self) -> bool:
        """Whether the windows lie side by side and hold each element once."""
        adjacent = self.span == self.kernel and (self.stride == self.kernel or self.outputs == 1)
        return adjacent and not self.padding and self.kernel * self.outputs == self.size


@dataclass(frozen=True)
class SweepPlan(Plan):
    batch: int
    channels: int
    rows: Sweep
    cols: Sweep

    @property
    def is_empty(self) -> bool:
        return 0 in (*self.out_shape, self.channels, self.rows.size, self.cols.size)


@dataclass(frozen=True)
class WindowsPlan(SweepPlan):
    """``im2col`` and ``sliding_window``. Operand: NCHW images. Padding is the zero point."""

    family: ClassVar[str] = "windows"
    taps_first: bool  # (N, C, KH, KW, OH, OW) in memory, as im2col; else (N, C, OH, OW, KH, KW)


@dataclass(frozen=True)
class FoldPlan(SweepPlan):
    """``col2im``. Operand: (N, C*KH*KW, OH*OW) columns. The sweeps' sizes are the result's."""

    family: ClassVar[str] = "fold"
    dtype: DType

    @property
    def safe_magnitude(self) -> int:
        """The largest integers of which no sum passes the result's type."""
        return int(np.iinfo(self.out_dtype).max) // (self.rows.overlap * self.cols.overlap)

    @property
    def may_wrap(self) -> bool:
        """Whether ``dtype`` has integers past ``safe_magnitude``, and more than one is summed."""
        adds = self.rows.overlap * self.cols.overlap > 1
        return adds and self.dtype.kind != "f" and magnitude_of(self.dtype) > self.safe_magnitude

    def overflow_error(self) -> OverflowError:
        return OverflowError(
            f"col2im: a sum of overlapping windows does not fit {self.out_dtype}; "
            f"convert cols to float64"
        )


@dataclass(frozen=True)
class PoolPlan(SweepPlan):
    """Pooling. Operand: images of ``out_type``."""

    family: ClassVar[str] = "pool"
    format: str  # "NCHW" or "NHWC"
    mode: str  # "max", "average" or "average_count_exclude_padding"

    @property
    def may_wrap(self) -> bool:
        """Whether a window may hold so many integers that their sum passes int64."""
        if self.mode == "max" or self.out_dtype.kind == "f":
            return False
        pixels = min(self.rows.kernel, self.rows.size) * min(self.cols.kernel, self.cols.size)
        return pixels * magnitude_of(self.out_dtype) > np.iinfo(np.int64).max
