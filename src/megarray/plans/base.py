"""What all plans share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from megarray.arrays import Array, DType, Shape
from megarray.quantized import ElementType, QuantizedType, storage_dtype


class Spec(NamedTuple):
    """An operand without its data. ``dtype`` is that of the stored values."""

    shape: Shape
    dtype: DType
    qtype: QuantizedType | None = None

    @property
    def element(self) -> ElementType:
        return self.qtype or self.dtype


class Kernel(NamedTuple):
    """An implementation of one plan.

    ``run`` takes the operands that the plan's docstring lists, as stored values in native byte
    order with any strides and alignment, and returns a new C-contiguous array of the plan's
    ``out_shape`` and ``out_dtype``. Operands marked *small* may be NumPy arrays on any backend,
    and those marked *weight* may be ``Prepacked``. Threads may call it at the same time.
    """

    name: str
    run: Callable[..., Array]


@dataclass(frozen=True)
class Plan:
    family: ClassVar[str]
    out_shape: Shape
    out_type: ElementType

    @property
    def out_dtype(self) -> DType:
        """The dtype of the stored result."""
        return storage_dtype(self.out_type)

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to read or to write. Tuned kernels never see such a plan."""
        return 0 in self.out_shape
