"""Plans of the operators that slide a window over images."""

from typing import ClassVar, NamedTuple

import numpy as np

from megarray.arrays import DType, is_float
from megarray.plans.base import Plan
from megarray.plans.encoding import magnitude_of
from megarray.sizes import ceil_div


class WindowAxis(NamedTuple):
    """A window's path along one axis: tap i of output o is at o*stride + i*dilation - before.

    The image has ``size`` elements, with padding ``before`` and ``after`` them.
    """

    size: int
    kernel: int
    stride: int
    before: int
    after: int
    dilation: int

    @staticmethod
    def pointwise(size: int) -> "WindowAxis":
        return WindowAxis(size, kernel=1, stride=1, before=0, after=0, dilation=1)

    @property
    def is_padded(self) -> bool:
        return bool(self.before or self.after)

    @property
    def padded_size(self) -> int:
        return self.before + self.size + self.after

    @property
    def is_pointwise(self) -> bool:
        """Whether each output comes from just the input in its place."""
        return self.kernel == self.stride == 1 and not self.is_padded

    @property
    def span(self) -> int:
        """The input elements from a window's first tap to its last."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def outputs(self) -> int:
        return (self.padded_size - self.span) // self.stride + 1

    def rounded_up(self) -> "WindowAxis":
        """This axis with the padding that PyTorch's ``ceil_mode`` amounts to.

        One more window may overhang the end, provided that it starts inside the image.
        """
        last = ceil_div(self.padded_size - self.span, self.stride) * self.stride - self.before
        if last >= self.size or last < -self.before:
            return self
        return self._replace(after=last + self.span - self.size)

    @property
    def overlap(self) -> int:
        """A bound on how many windows have a tap on one element."""
        return min(self.kernel, self.outputs, ceil_div(self.span, self.stride))

    @property
    def is_tiling(self) -> bool:
        """Whether the windows lie side by side and hold each element once."""
        adjacent = self.span == self.kernel and (self.stride == self.kernel or self.outputs == 1)
        return adjacent and not self.is_padded and self.kernel * self.outputs == self.size


class SlidingPlan(Plan):
    batch: int
    channels: int
    rows: WindowAxis
    cols: WindowAxis

    @property
    def is_empty(self) -> bool:
        return 0 in (*self.out_shape, self.channels, self.rows.size, self.cols.size)


class WindowsPlan(SlidingPlan):
    """``im2col`` and ``sliding_window``. Operand: NCHW images. Padding is the zero point."""

    family: ClassVar[str] = "windows"
    taps_first: bool  # (N, C, KH, KW, OH, OW) in memory, as im2col; else (N, C, OH, OW, KH, KW)


class FoldPlan(SlidingPlan):
    """``col2im``. Operand: (N, C*KH*KW, OH*OW) columns. The window axes' sizes are the result's."""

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
        return adds and not is_float(self.dtype) and magnitude_of(self.dtype) > self.safe_magnitude

    def overflow_error(self) -> OverflowError:
        return OverflowError(
            f"col2im: a sum of overlapping windows does not fit {self.out_dtype}; "
            f"convert cols to float64"
        )


class PoolPlan(SlidingPlan):
    """Pooling. Operand: images of ``out_type``."""

    family: ClassVar[str] = "pool"
    format: str  # "NCHW" or "NHWC"
    mode: str  # "max", "average" or "average_count_exclude_padding"
    # An "average" counts at most so much padding after the rows, and after the columns. The rest
    # is where ``ceil_mode`` lets a window overhang. This is None if all of it counts.
    counted_after: tuple[int, int] | None = None

    @property
    def counted_ends(self) -> tuple[int, int]:
        """The row and the column at which an "average" stops counting."""
        rows, cols = self.rows, self.cols
        bottom, right = self.counted_after or (rows.after, cols.after)
        return rows.size + min(bottom, rows.after), cols.size + min(right, cols.after)

    @property
    def may_wrap(self) -> bool:
        """Whether a window may hold so many integers that their sum passes int64."""
        if self.mode == "max" or is_float(self.out_dtype):
            return False
        pixels = min(self.rows.kernel, self.rows.size) * min(self.cols.kernel, self.cols.size)
        return pixels * magnitude_of(self.out_dtype) > np.iinfo(np.int64).max


class FloatPoolPlan(PoolPlan):
    """ONNX Runtime's average, which adds real values in float32: round-off decides its ties."""

    family: ClassVar[str] = "float_pool"
