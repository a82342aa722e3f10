"""The plan of ``add``."""

from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

import numpy as np

from megarray.arrays import DType
from megarray.plans.base import Plan, QTypes
from megarray.plans.products import Epilogue
from megarray.plans.qparams import QParams, scale_and_zero
from megarray.plans.runtimes import ADD_HEADROOM, fixed_point, float32_ratio, level_limits
from megarray.quantized import QuantizedType

MAX_RATIO = 2.0**100  # Below this, no step of ONNX Runtime's sum leaves float32.


class AddFactors(NamedTuple):
    """The constants of a runtime's sum: floats for ONNX Runtime, and integers for LiteRT."""

    low: Any  # These two are the least and the greatest stored level.
    high: Any
    offset: Any  # ONNX Runtime folds all three zero points into this. LiteRT's is the result's.
    a_scale: Any
    b_scale: Any
    a_shift: Any = 0
    b_shift: Any = 0
    a_zero: Any = 0
    b_zero: Any = 0
    out_scale: Any = 0
    out_shift: Any = 0


def _as_float32(exact: Fraction) -> np.float32:
    """The nearest float32, without the second rounding of a way through float64."""
    near = np.float32(float(exact))
    other = np.nextafter(near, np.float32(np.inf if exact > float(near) else -np.inf))
    return min(near, other, key=lambda x: abs(Fraction(float(x)) - exact))


def _float_factors(q: QParams) -> AddFactors:
    a, b = (float32_ratio("add", scale, q.out_scale) for scale in (q.scale, q.residual_scale))
    rounded = float(np.float32(b * q.residual_zero_point))
    zeros = _as_float32(Fraction(a) * q.zero_point + Fraction(rounded))  # Its compiler fuses these.
    offset = float(np.float32(q.out_zero_point) - zeros)
    return AddFactors(
        float(q.low + q.out_zero_point), float(q.high + q.out_zero_point), offset, a, b
    )


def _fixed_factors(q: QParams) -> AddFactors:
    common, zero = 2 * max(q.scale, q.residual_scale), q.out_zero_point
    a, b = fixed_point(q.scale / common), fixed_point(q.residual_scale / common)
    out = fixed_point(common / (2**ADD_HEADROOM * q.out_scale))
    factors = a.scale, b.scale, a.shift, b.shift, q.zero_point, q.residual_zero_point, *out
    return AddFactors(q.low + zero, q.high + zero, zero, *factors)


class AddPlan(Plan):
    """Operands: two quantized arrays of the result's shape.

    Unless the result is a runtime's, ``epilogue`` takes the first, less its zero point, as a sum
    and the second as its residual.
    """

    family: ClassVar[str] = "add"
    dtype: DType  # This is the first operand's, and the epilogue has the other's.
    epilogue: Epilogue

    @property
    def runtime(self) -> str | None:
        return self.epilogue.encoding.runtime

    def factors(self, qparams: QParams) -> AddFactors:
        """The constants for a result that is a runtime's."""
        return qparams.derived(_fixed_factors if self.runtime == "litert" else _float_factors)

    def quantization(
        self, qtypes: QTypes, requested: QuantizedType | None
    ) -> tuple[QParams, QuantizedType | None]:
        a, b = map(scale_and_zero, qtypes)
        numbers = *a, *scale_and_zero(requested), 0, *b
        if not (self.runtime and requested):
            return QParams(*numbers), requested
        limit = 2.0 ** (ADD_HEADROOM - 1) if self.runtime == "litert" else MAX_RATIO
        if max(a[0], b[0]) >= limit * requested.scales:
            raise ValueError(
                f"add: with rounding={self.runtime!r}, the scales of a and b must be less than "
                f"{limit:g} times that of out_dtype; got {a[0]:g}, {b[0]:g} and {requested}"
            )
        return QParams(*numbers, 0, *level_limits(self.epilogue.activation, requested)), requested
