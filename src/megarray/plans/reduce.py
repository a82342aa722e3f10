"""The plan of ``reduce``."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from megarray.arrays import DType, Shape
from megarray.plans.base import Plan
from megarray.quantized import QuantizedType

MODES = ("sum", "sum_sqr", "product", "mean", "min", "max")


@dataclass(frozen=True)
class ReducePlan(Plan):
    """Operand: an array of ``shape``. ``formulas.reduction`` has the steps."""

    family: ClassVar[str] = "reduce"
    shape: Shape
    dtype: DType
    qtype: QuantizedType | None  # per tensor
    axes: tuple[int, ...]  # sorted and not negative; may be empty
    mode: str
    # The type of the total: ``dtype`` for min and max, else float64, int64 or uint64. A kernel
    # may use narrower partial totals that are exact, or as accurate as pairwise summation.
    accumulator: DType
    must_fit: bool  # a total may overflow the default qint32, and that is an error

    @property
    def count(self) -> int:
        """The number of elements behind each result."""
        return math.prod(self.shape[axis] for axis in self.axes)

    @property
    def kept_shape(self) -> Shape:
        """The shape of the result with the reduced axes kept."""
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def needs_wide_mean(self) -> bool:
        """Whether this is a mean, or a real sum, whose exact total may pass 64 bits."""
        unwrapped = self.mode == "mean" or (self.mode == "sum" and self.accumulator.kind == "f")
        return unwrapped and self.dtype.kind != "f" and self.dtype.itemsize == 8

    @property
    def sides(self) -> tuple["ReducePlan", ...]:
        """The reductions whose results follow each other in this one's."""
        return (self,)

    def of_part(self, shape: Shape) -> "ReducePlan":
        """The same reduction of an array of ``shape``, with the reduced axes kept."""
        part = replace(self, shape=shape)
        return replace(part, out_shape=part.kept_shape)

    def overflow_error(self) -> OverflowError:
        return OverflowError(
            f"reduce: a sum of {self.count} elements does not fit the default qint32; "
            f"pass a float or int64 out_dtype"
        )


@dataclass(frozen=True)
class ExtremesPlan(ReducePlan):
    """The minimum, and after it along a new first axis, the maximum."""

    family: ClassVar[str] = "extremes"

    @property
    def sides(self) -> tuple[ReducePlan, ...]:
        fields = {**vars(self), "out_shape": self.out_shape[1:]}
        return tuple(ReducePlan(**{**fields, "mode": mode}) for mode in ("min", "max"))
