"""What all plans share."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from megarray.arrays import DType, Shape
from megarray.plans.qparams import QParams, scale_and_zero
from megarray.plans.record import Record
from megarray.quantized import ElementType, QScheme, QuantizedType, storage_dtype

# A call has one entry for each operand, which is None unless that is quantized.
QTypes = Sequence[QuantizedType | None]
# ``write(out, qparams, *operands)`` fills a result: see ``Kernel``.
Write = Callable[..., object]


class Spec(NamedTuple):
    """An operand without its data. ``dtype`` is that of the stored values."""

    shape: Shape
    dtype: DType
    scheme: QScheme | None = None

    @property
    def element(self) -> ElementType:
        return self.scheme or self.dtype


class Requested(NamedTuple):
    """A quantized type among a call's options, as the planner sees it."""

    scheme: QScheme
    same_scale: bool  # Its one scale is that of the input, or of a product's sums.
    same_type: bool  # It equals the input's type.

    def __repr__(self) -> str:
        return str(self.scheme)


class Kernel(NamedTuple):
    """An implementation of one plan.

    ``write(out, qparams, *operands)`` fills ``out``, a C-contiguous array of the plan's
    ``out_shape`` and ``out_dtype`` that overlaps no operand. It starts on a whole element, and on a
    GPU on 16 bytes. The operands are those that the plan's docstring lists, as stored values in
    native byte order with any strides and alignment. Those marked *small* may be NumPy arrays on
    any backend, and those marked *weight* may be ``Prepacked``. Threads may share a kernel.
    """

    name: str
    write: Write


class Plan(Record):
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

    @property
    def runtime(self) -> str | None:
        """The runtime whose own steps this plan takes, if they differ from the usual ones."""
        return None

    def quantization(
        self, qtypes: QTypes, requested: QuantizedType | None
    ) -> tuple[QParams, QuantizedType | None]:
        """A call's numbers, and its result's type. This checks all that depends on those numbers.

        Unless a type is ``requested``, a quantized result has the scale of the last operand.
        """
        inp, out, scheme = qtypes[-1], requested, self.out_type
        if inp and not out and isinstance(scheme, QScheme):
            zero_points = 0 if scheme.zero_point == 0 else inp.zero_points
            is_kept = scheme == inp.scheme
            out = inp if is_kept else QuantizedType.trusted(scheme, inp.scales, zero_points)
        return QParams(*scale_and_zero(inp), *scale_and_zero(out)), out
