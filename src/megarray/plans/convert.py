"""Plans that change each element's type or its place."""

from typing import Any, ClassVar

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, DType, Shape, is_float, largest_float
from megarray.plans.base import Plan
from megarray.plans.encoding import magnitude_of
from megarray.plans.qparams import QParams
from megarray.quantized import QScheme


class ConvertPlan(Plan):
    """``quantize`` if ``out_type`` is quantized, else ``dequantize``. Operand: any array."""

    family: ClassVar[str] = "convert"
    dtype: DType
    scheme: QScheme

    @property
    def quantizes(self) -> bool:
        return isinstance(self.out_type, QScheme)

    @property
    def runtime(self) -> str | None:
        return self.scheme.runtime if self.quantizes else None

    @property
    def compute_dtype(self) -> DType:
        wide = self.quantizes and (self.dtype == FLOAT64 or self.out_dtype == INT32)
        return FLOAT64 if wide and not self.runtime else FLOAT32

    def levels(self, qparams: QParams) -> tuple[Any, Any]:
        """The scale and the zero point of the side that is quantized."""
        if self.quantizes:
            return qparams.out_scale, qparams.out_zero_point
        return qparams.scale, qparams.zero_point

    def may_overflow(self, qparams: QParams) -> bool:
        """Whether a finite value may be past qint32. That is an error, as it would lose a bias."""
        if self.out_dtype != INT32:
            return False
        dtype = self.dtype
        largest = largest_float(dtype) if is_float(dtype) else magnitude_of(dtype)
        return largest / float(np.min(qparams.out_scale, initial=np.inf)) > np.iinfo(INT32).max

    def overflow_error(self) -> OverflowError:
        return OverflowError(
            "quantize: a finite value of inp is beyond the levels of this qint32; "
            "use a larger scale, or if this is a bias, pass conv2d the float bias as it is"
        )


class PermutePlan(Plan):
    """``relayout``. The operand is reshaped to ``split``, permuted by ``axes``, and reshaped."""

    family: ClassVar[str] = "permute"
    split: Shape
    axes: tuple[int, ...]
