"""Plans that change each element's type or its place."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, DType, Shape
from megarray.plans.base import Plan
from megarray.plans.encoding import magnitude_of
from megarray.quantized import QuantizedType


@dataclass(frozen=True)
class ConvertPlan(Plan):
    """``quantize`` if ``out_type`` is ``qtype``, else ``dequantize``. Operand: any array."""

    family: ClassVar[str] = "convert"
    dtype: DType
    qtype: QuantizedType

    @property
    def quantizes(self) -> bool:
        return isinstance(self.out_type, QuantizedType)

    @property
    def real(self) -> DType:
        wide = self.quantizes and (self.dtype == FLOAT64 or self.qtype.name == "qint32")
        return FLOAT64 if wide else FLOAT32

    @property
    def must_fit(self) -> bool:
        """Whether a finite value may be past qint32. That is an error, as it would lose a bias."""
        if not self.quantizes or self.qtype.name != "qint32":
            return False
        dtype = self.dtype
        largest = float(np.finfo(dtype).max if dtype.kind == "f" else magnitude_of(dtype))
        return largest / float(np.min(self.qtype.scale, initial=np.inf)) > self.qtype.high

    def overflow_error(self) -> OverflowError:
        return OverflowError(
            f"quantize: a finite value of inp is beyond the levels of {self.qtype}; "
            f"use a larger scale, or if this is a bias, pass conv2d the float bias as it is"
        )


@dataclass(frozen=True)
class PermutePlan(Plan):
    """``relayout``. The operand is reshaped to ``split``, permuted by ``axes``, and reshaped."""

    family: ClassVar[str] = "permute"
    split: Shape
    axes: tuple[int, ...]
