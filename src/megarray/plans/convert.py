"""Plans that change each element's type or its place."""

from dataclasses import dataclass
from typing import ClassVar

from megarray.arrays import FLOAT32, FLOAT64, DType, Shape
from megarray.plans.base import Plan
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


@dataclass(frozen=True)
class PermutePlan(Plan):
    """``relayout``. The operand is reshaped to ``split``, permuted by ``axes``, and reshaped."""

    family: ClassVar[str] = "permute"
    split: Shape
    axes: tuple[int, ...]
