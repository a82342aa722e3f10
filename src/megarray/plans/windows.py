"""Plans of the operators that slide a window over images."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from megarray.arrays import DType
from megarray.plans.base import Plan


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


@dataclass(frozen=True)
class PoolPlan(SweepPlan):
    """Pooling. Operand: images of ``out_type``."""

    family: ClassVar[str] = "pool"
    format: str  # "NCHW" or "NHWC"
    mode: str  # "max", "average" or "average_count_exclude_padding"
