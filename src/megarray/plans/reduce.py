"""The plan of ``reduce``."""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np

from megarray.arrays import FLOAT64, INT64, UINT64, DType, Shape
from megarray.plans.base import Plan, QTypes
from megarray.plans.qparams import QParams
from megarray.plans.runtimes import Factor, mean_factor
from megarray.quantized import QScheme, QuantizedType

MODES = ("sum", "sum_sqr", "product", "mean", "min", "max")


class ReducePlan(Plan):
    """Operand: an array of ``shape``. ``formulas.reduction`` has the steps."""

    family: ClassVar[str] = "reduce"
    shape: Shape
    dtype: DType
    scheme: QScheme | None  # A quantized input has one scale.
    axes: tuple[int, ...]  # They are sorted and not negative. There may be none.
    mode: str
    # The type of the total: ``dtype`` for min and max, else float64, int64 or uint64. A kernel
    # may use narrower partial totals that are exact, or as accurate as pairwise summation.
    accumulator: DType
    # Integers may have a total that the accumulator cannot hold exactly. A kernel must then see
    # that no element is past ``safe_magnitude``, or that a product, a float, was not rounded.
    may_wrap: bool = False
    must_fit: bool = False  # A result may be past its default type, and must then not saturate.
    operator: str = "reduce"
    same_scale: bool = False  # The input and the result are quantized with one scale.
    same_type: bool = False  # The result has the input's type.
    unscaled: bool = False  # The result counts in units of the input's scale.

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
    def runtime(self) -> str | None:
        is_rounded = self.mode == "mean" and isinstance(self.out_type, QScheme)
        return getattr(self.out_type, "runtime", None) if is_rounded else None

    def factor(self, qparams: QParams) -> Factor:
        """What takes the sums of a runtime's mean to its levels."""
        assert self.runtime is not None
        scales = qparams.scale, qparams.out_scale
        return mean_factor(self.operator, self.runtime, *scales, self.count)

    def quantization(
        self, qtypes: QTypes, requested: QuantizedType | None
    ) -> tuple[QParams, QuantizedType | None]:
        qparams, out = super().quantization(qtypes, requested)
        if self.runtime:
            self.factor(qparams)  # This raises if there is none.
        return qparams, out

    @property
    def safe_magnitude(self) -> int:
        """The largest elements of which no sum, or sum of squares, passes the accumulator."""
        share = np.iinfo(UINT64 if self.accumulator == UINT64 else INT64).max // max(self.count, 1)
        return min(math.isqrt(share) if self.mode == "sum_sqr" else share, np.iinfo(self.dtype).max)

    @property
    def sides(self) -> tuple["ReducePlan", ...]:
        """The reductions whose results follow each other in this one's."""
        return (self,)

    def of_part(self, shape: Shape) -> "ReducePlan":
        """The same reduction of an array of ``shape``, with the reduced axes kept."""
        part = replace(self, shape=shape)
        return replace(part, out_shape=part.kept_shape)

    def unconverted(self, accumulator: DType) -> "ReducePlan":
        """The plan whose results are this one's totals. In int64 they are the low 64 bits."""
        return replace(
            self,
            out_type=accumulator,
            scheme=None if self.mode in ("min", "max") else self.scheme,
            mode="sum" if self.mode == "mean" else self.mode,
            accumulator=accumulator,
            may_wrap=False,
            must_fit=False,
            same_scale=False,
            same_type=accumulator == self.dtype,
            unscaled=self.mode != "product",
        )

    @property
    def wide_parts(self) -> tuple["ReducePlan", "ReducePlan"]:
        """The plans of the two fields of a ``formulas.wide.Wide`` total."""
        return self.unconverted(INT64), self.unconverted(FLOAT64)

    def overflow_error(self) -> OverflowError:
        name, wider = self.out_dtype.name, "a float type"
        if isinstance(self.out_type, QScheme):
            name, wider = "qint32", "int64 or a float type"
        return OverflowError(
            f"{self.operator}: a {self.mode} of {self.count} elements does not fit the default "
            f"{name}; give reduce() {wider} as out_dtype, or {name} to saturate"
        )


class ExtremesPlan(ReducePlan):
    """The minimum, and after it along a new first axis, the maximum."""

    family: ClassVar[str] = "extremes"

    @property
    def sides(self) -> tuple[ReducePlan, ...]:
        fields = {**vars(self), "out_shape": self.out_shape[1:]}
        return tuple(ReducePlan(**{**fields, "mode": mode}) for mode in ("min", "max"))
