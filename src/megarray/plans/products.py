"""Plans of ``matmul`` and ``conv2d``."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT64, Array, DType, Namespace, Shape, is_float
from megarray.plans.activations import IDENTITY, Activation
from megarray.plans.base import Plan, QTypes
from megarray.plans.encoding import Encoding, magnitude_of
from megarray.plans.qparams import QParams, scale_and_zero
from megarray.plans.runtimes import level_limits, product_factor
from megarray.plans.windows import WindowAxis
from megarray.quantized import ElementType, QScheme, QuantizedType

# A float32 convolution adds no more terms one after another, and then no more than 79 such sums.
# Each of those 335 steps loses at most 2^-24 of the norms' product, which is 2e-5 in all.
MAX_FLOAT_TERMS = 256
MAX_FLOAT32_DEPTH = 79 * MAX_FLOAT_TERMS
SCALE_TOLERANCE = 1e-5
# A result can leave its range at these steps of an epilogue, which come in this order.
CAUSES = ("sum", "bias", "residual", "nonlinearity")


class GemmOperand(NamedTuple):
    """One side of a product."""

    dtype: DType
    magnitude: int  # No integer is further from its zero point. Floats have 0.
    zero_point: int | None = 0  # It is None where only the call's ``QParams`` can tell.
    channel_zero_points: bool = False

    @staticmethod
    def of(element: ElementType) -> "GemmOperand":
        if not isinstance(element, QScheme):
            return GemmOperand(element, 0 if is_float(element) else magnitude_of(element))
        by_channel = element.zero_point is None and element.axis is not None
        return GemmOperand(element.dtype, element.magnitude, element.zero_point, by_channel)


class Epilogue(NamedTuple):
    """The steps from a finished sum to a stored element: see ``formulas.epilogue``.

    It holds only what shapes code, so kernels can specialise on it.
    """

    encoding: Encoding
    # It is None if all steps are on exact integers, and int64 for a runtime's fixed point.
    compute_dtype: DType | None
    scaled: bool = False  # The sum is multiplied by its scale.
    bias: DType | None = None  # An integer bias joins an integer sum before anything else.
    full_bias: bool = False  # The bias has the output's shape, not one value a channel.
    residual: DType | None = None
    scaled_residual: bool = False  # The residual is dequantized.
    activation: Activation = IDENTITY
    must_fit: bool = False  # A result may be past ``encoding``, and must then not saturate.

    @property
    def checks_range(self) -> bool:
        """Whether a total that int64 holds can still be an overflow."""
        return self.must_fit and self.encoding.dtype != INT64

    @property
    def is_bare(self) -> bool:
        """Whether there is no bias, residual or activation."""
        return self.bias is None and self.residual is None and self.activation == IDENTITY

    @property
    def integer_addends(self) -> tuple[bool, bool]:
        """Whether the bias, and whether the residual, joins an integer sum as an integer."""
        bias, residual = (x is not None and not is_float(x) for x in (self.bias, self.residual))
        return bias, residual and not self.scaled_residual


def sum_scale(left: float, right: Any) -> Any:
    """The product of two scales, rounded to float32. It may be 0 or infinite."""
    with np.errstate(all="ignore"):
        product = np.float32(left) * right
    return product if product.ndim else float(product)


def _all(conditions: Any) -> bool:
    return conditions if isinstance(conditions, bool) else conditions.all()


def _are_close(a: Any, b: Any) -> bool:
    if np.size(a) not in (1, np.size(b)) and np.size(b) != 1:
        return False
    return _all(abs(np.subtract(a, b, dtype=FLOAT64)) <= np.float64(SCALE_TOLERANCE) * b)


def not_per_tensor(op: str, out_dtype: object) -> TypeError:
    return TypeError(
        f"{op}: out_dtype must have one scale, got {out_dtype}; ask for float32 and quantize() that"
    )


class ProductPlan(Plan):
    """Sums of ``depth`` products. Output channels are matmul's columns."""

    operator: ClassVar[str]
    left: GemmOperand
    right: GemmOperand
    depth: int
    accumulator: DType  # It is float32, float64, or int64 for exact sums.
    epilogue: Epilogue
    channel_scales: bool  # The sums of each output channel have their own scale.
    addends: tuple[int, int]  # These bound a bias and a residual that join an exact sum.

    def quantization(
        self, qtypes: QTypes, requested: QuantizedType | None
    ) -> tuple[QParams, QuantizedType | None]:
        left, right, bias, residual, *_ = *qtypes, None, None
        if left is None or right is None:
            return QParams(), None
        op, out, scheme = self.operator, requested, self.out_type
        scale = sum_scale(left.scales, self._per_output(right.scales))
        if not _all((scale > 0) & (scale < math.inf)):
            raise ValueError(
                f"{op}: the product of the operands' scales must be a positive float32"
            )
        if bias and not _are_close(bias.scales, scale):
            raise ValueError(
                f"{op}: bias must have the product of the operands' scales, "
                f"{np.array2string(np.asarray(scale, np.float32), threshold=6)}; got {bias}"
            )
        if out is None and isinstance(scheme, QScheme):
            out = QuantizedType.trusted(scheme, scale, 0)
        elif out and out.axis is not None and not np.array_equal(out.scales, scale):
            raise not_per_tensor(op, out)
        zeros = self._per_output(right.zero_points)
        numbers = scale, left.zero_points, *scale_and_zero(out), zeros, *scale_and_zero(residual)
        if out and self.runtime:
            return self._for_runtime(QParams(*numbers), left, right, out), out
        return QParams(*numbers), out

    @property
    def runtime(self) -> str | None:
        return self.epilogue.encoding.runtime

    def _for_runtime(
        self, qparams: QParams, left: QuantizedType, right: QuantizedType, out: QuantizedType
    ) -> QParams:
        scale, arithmetic = qparams.scale, self.epilogue.compute_dtype
        assert arithmetic is not None
        # LiteRT's older kernels round the product of the scales to float32, and its newer do not.
        is_older = left.low == 0 or self.operator == "matmul"
        if arithmetic == FLOAT64 or (arithmetic == INT64 and not is_older):
            scale = np.multiply(left.scales, self._per_output(right.scales), dtype=FLOAT64)
        scale, shift = product_factor(self.operator, arithmetic, scale, out.scales)
        low, high = level_limits(self.epilogue.activation, out)
        return replace(qparams, scale=scale, shift=shift, out_scale=1, low=low, high=high)

    def _per_output(self, numbers: Any) -> Any:
        """A weight's scales or zero points, as one for all output channels or one for each."""
        return numbers

    @property
    def is_empty(self) -> bool:
        return 0 in self.out_shape or self.depth == 0

    @property
    def is_exact(self) -> bool:
        return self.accumulator not in (FLOAT32, FLOAT64)

    @property
    def is_plain_floats(self) -> bool:
        """Whether both operands and the result have the sums' float type, with no step between."""
        dtypes = {self.left.dtype, self.right.dtype, self.out_dtype}
        return self.epilogue.is_bare and not self.is_exact and dtypes == {self.accumulator}

    @property
    def largest_sum(self) -> int:
        """A bound on every integer sum, before the bias."""
        return self.depth * self.left.magnitude * self.right.magnitude

    @property
    def sums_fit_int32(self) -> bool:
        return self.largest_sum <= np.iinfo("i4").max

    @property
    def largest_total(self) -> int:
        """A bound on every integer sum with its bias and residual."""
        return self.largest_sum + sum(self.addends)

    @property
    def may_wrap(self) -> bool:
        """Whether int64 may be too narrow for a total. See ``generic.magnitudes``."""
        return self.largest_total > np.iinfo(INT64).max

    @property
    def operand_dtypes(self) -> tuple[DType | None, ...]:
        return self.left.dtype, self.right.dtype, self.epilogue.bias, self.epilogue.residual

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        """How many elements each operand has, if it is given."""
        raise NotImplementedError

    @property
    def wide_operands(self) -> list[int]:
        """The positions of the operands whose types say little about their values."""
        bounds = self.left.magnitude, self.right.magnitude, *self.addends
        return [i for i, bound in enumerate(bounds) if bound > (2**16 if i < 2 else 2**32)]

    def narrowed(self, bits: Mapping[int, int]) -> Self:
        """This plan, given that the operand at each position ``i`` is within ``2**bits[i]``."""
        bounds = self.left.magnitude, self.right.magnitude, *self.addends
        left, right, bias, residual = (min(x, 1 << bits.get(i, 64)) for i, x in enumerate(bounds))
        return replace(
            self,
            left=self.left._replace(magnitude=left),
            right=self.right._replace(magnitude=right),
            addends=(bias, residual),
        )

    def overflow_error(self, cause: int) -> OverflowError:
        """The error for a result that left its range at ``CAUSES[cause]``."""
        what = f"a sum of {self.depth} products does not fit"
        if cause:
            what = f"the {CAUSES[cause]} takes a result beyond"
        if isinstance(self.out_type, QScheme):
            name, wider = "qint32", "a float out_dtype, or a quantized one to saturate"
        else:
            types = "int64 or a float type" if self.out_dtype.itemsize < 8 else "a float type"
            name, wider = (
                self.out_dtype.name,
                f"{types} as out_dtype, or {self.out_dtype} to saturate",
            )
        return OverflowError(f"{self.operator}: {what} the default {name}; pass {wider}")


class MatmulPlan(ProductPlan):
    """Operands: left, right (weight), then perhaps bias (small, or None) and residual (or None).

    Either factor may be 1-D. The result is batch + (m, n) in memory. A bias has n elements.
    """

    family: ClassVar[str] = "matmul"
    operator: ClassVar[str] = "matmul"
    batch: Shape
    left_batch: Shape  # Both have as many axes as ``batch``, to which they broadcast.
    right_batch: Shape
    m: int
    n: int
    transpose_left: bool  # It is stored as (..., depth, m). A 1-D operand never is.
    transpose_right: bool  # It is stored as (..., n, depth). A 1-D operand never is.

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        left, right = math.prod(self.left_batch) * self.m, math.prod(self.right_batch) * self.n
        return left * self.depth, right * self.depth, self.n, math.prod(self.out_shape)

    @property
    def out_channels(self) -> int:
        return self.n

    def left_matrices(self, xp: Namespace, left: Array) -> Array:
        """A view with shape left_batch + (m, depth)."""
        left = left[(None,) * (len(self.batch) + 2 - left.ndim) + (...,)]
        return xp.matrix_transpose(left) if self.transpose_left else left

    def right_matrices(self, xp: Namespace, right: Array) -> Array:
        """A view with shape right_batch + (depth, n)."""
        right = right[:, None] if right.ndim == 1 else right
        right = right[(None,) * (len(self.batch) + 2 - right.ndim) + (...,)]
        return xp.matrix_transpose(right) if self.transpose_right else right


class DigitsPlan(MatmulPlan):
    """Sums that may pass int64. Their digits lie along a new first axis: see ``formulas.wide``."""

    family: ClassVar[str] = "digits"

    @property
    def may_wrap(self) -> bool:
        return True


class ConvPlan(ProductPlan):
    """Operands: images, filters (weight), bias (small, or None), residual (or None).

    A per-channel bias has ``out_channels`` elements in some shape.
    """

    family: ClassVar[str] = "conv"
    operator: ClassVar[str] = "conv2d"
    format: str  # "NCHW" or "NHWC"
    batch: int
    in_channels: int
    out_channels: int
    groups: int
    rows: WindowAxis
    cols: WindowAxis
    flip: bool
    group_scales: bool  # The weight's scales lie along its groups, not along their outputs.

    def _per_output(self, numbers: Any) -> Any:
        if not isinstance(numbers, np.ndarray) or len(numbers) == self.out_channels:
            return numbers
        if self.group_scales:
            return np.repeat(numbers, self.out_channels // self.groups)
        return np.tile(numbers, self.groups)

    @property
    def is_empty(self) -> bool:
        return super().is_empty or 0 in (self.rows.size, self.cols.size)

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        images = self.batch * self.in_channels * self.rows.size * self.cols.size
        out = self.out_pixels * self.out_channels
        bias = out if self.epilogue.full_bias else self.out_channels
        return images, self.out_channels * self.depth, bias, out

    @property
    def out_pixels(self) -> int:
        """Of all images together."""
        return self.batch * self.rows.outputs * self.cols.outputs

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel comes from just the input pixel in its place."""
        return self.rows.is_pointwise and self.cols.is_pointwise

    def filters(self, xp: Namespace, weight: Array) -> Array:
        """A view with axes (group, output, input, row, column), flipped if need be."""
        lead = (self.groups, self.out_channels // self.groups)
        weight = xp.reshape(weight, (*lead, *weight.shape[-3:]))
        if self.format == "NHWC":
            weight = xp.permute_dims(weight, (0, 1, 4, 2, 3))
        return xp.flip(weight, axis=(3, 4)) if self.flip else weight
