"""Plans that run as other plans, on whichever kernels those get: see ``megarray.composite``."""

from typing import ClassVar

from megarray.plans.base import Plan, QTypes
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.quantized import QuantizedType


class CompositePlan(Plan):
    """It has the operands, the types and the scales of its ``layer``."""

    layer: Plan

    def quantization(
        self, qtypes: QTypes, requested: QuantizedType | None
    ) -> tuple[QParams, QuantizedType | None]:
        return self.layer.quantization(qtypes, requested)


class BorderedPlan(CompositePlan):
    """A convolution whose padding shows pixels of the image."""

    family: ClassVar[str] = "bordered"
    layer: ConvPlan
    border: str  # It is never "constant".


class PadPlan(Plan):
    """The step of a ``BorderedPlan`` that copies a box of its images, border included."""

    family: ClassVar[str] = "pad"
    format: str
    size: tuple[int, int]  # These are the images' height and width.
    corner: tuple[int, int]  # The box starts at this row and column, which may be negative.
    border: str


class OneRowPlan(ConvPlan):
    """The convolution within a ``SignalsPlan``."""

    operator: ClassVar[str] = "conv1d"


class SignalsPlan(CompositePlan):
    """``conv1d``, as a layer on images of one row. Its arrays lack the axis of that row."""

    family: ClassVar[str] = "signals"
    row_axis: int
