"""Plans of ``matmul`` and ``conv2d``."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT64, Array, DType, Namespace, Shape
from megarray.plans.activations import IDENTITY, Activation
from megarray.plans.base import Plan
from megarray.plans.encoding import Encoding
from megarray.plans.windows import Sweep
from megarray.quantized import ElementType, QuantizedType, storage_dtype

# A float32 convolution adds no more terms one after another, and then no more than about a hundred
# such sums. That keeps it within 2e-5 of its norms even where all terms round the same way.
MAX_FLOAT_TERMS = 640
MAX_FLOAT32_DEPTH = 1 << 16
# The steps of an epilogue at which a result can leave its range, in their order.
CAUSES = ("sum", "bias", "residual", "nonlinearity")


class Factor(NamedTuple):
    """One side of a product: its stored dtype, and what is subtracted before multiplying."""

    dtype: DType
    zero_point: int | tuple[int, ...]  # a tuple has one for each output channel
    magnitude: int  # a bound on abs(value - zero_point); 0 for floats

    @staticmethod
    def of(element: ElementType, zero_point: int | tuple[int, ...] = 0) -> "Factor":
        dtype = storage_dtype(element)
        if dtype.kind == "f":
            return Factor(dtype, 0, 0)
        limits = Encoding.of(element)
        zeros = zero_point if isinstance(zero_point, tuple) else (zero_point,)
        magnitude = max(limits.high - min(zeros, default=0), max(zeros, default=0) - limits.low)
        return Factor(dtype, zeros[0] if len(set(zeros)) == 1 else zero_point, magnitude)

    @property
    def shared_zero_point(self) -> int:
        """The zero point of a left operand, which never has one for each channel."""
        assert not isinstance(self.zero_point, tuple)
        return self.zero_point


class Epilogue(NamedTuple):
    """The steps from a finished sum to a stored element: see ``formulas.epilogue``.

    It holds only what shapes code, so kernels can specialise on it.
    """

    encoding: Encoding
    real: DType | None  # the float type of the steps; None if all are on exact integers
    scaled: bool = False  # multiply the sum by the plan's ``scale``
    bias: DType | None = None  # an integer bias joins an integer sum before anything else
    full_bias: bool = False  # the bias has the output's shape, not one value a channel
    residual: DType | None = None
    scaled_residual: bool = False  # dequantize it by the plan's ``residual_type``
    activation: Activation = IDENTITY
    must_fit: bool = False  # a result may be past ``encoding``, and must then not saturate

    @property
    def checks_range(self) -> bool:
        """Whether a total that int64 holds can still be an overflow."""
        return self.must_fit and self.encoding.dtype != INT64

    @property
    def integer_addends(self) -> tuple[bool, bool]:
        """Whether the bias, and whether the residual, joins an integer sum as an integer."""
        bias, residual = (x is not None and x.kind != "f" for x in (self.bias, self.residual))
        return bias, residual and not self.scaled_residual


@dataclass(frozen=True)
class ProductPlan(Plan):
    """Sums of ``depth`` products. Output channels are matmul's columns."""

    operator: ClassVar[str]
    left: Factor
    right: Factor
    depth: int
    accumulator: DType  # float32, float64, or int64 for exact sums
    epilogue: Epilogue
    scale: float | tuple[float, ...]  # of one unit of the sum; a tuple has one for each channel
    residual_type: QuantizedType | None
    addends: tuple[int, int]  # bounds on the bias and the residual that join an exact sum, or 0

    @property
    def is_empty(self) -> bool:
        return 0 in self.out_shape or self.depth == 0

    @property
    def is_exact(self) -> bool:
        return self.accumulator not in (FLOAT32, FLOAT64)

    @property
    def is_plain_floats(self) -> bool:
        """Whether both operands and the result have the float type of the sums."""
        dtypes = {self.left.dtype, self.right.dtype, self.out_dtype}
        return not self.is_exact and dtypes == {self.accumulator}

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
        if isinstance(self.out_type, QuantizedType):
            name, wider = "qint32", "a float out_dtype, or a quantized one to saturate"
        else:
            types = "int64 or a float type" if self.out_dtype.itemsize < 8 else "a float type"
            name, wider = (
                self.out_dtype.name,
                f"{types} as out_dtype, or {self.out_dtype} to saturate",
            )
        return OverflowError(f"{self.operator}: {what} the default {name}; pass {wider}")


@dataclass(frozen=True)
class MatmulPlan(ProductPlan):
    """Operands: left, right (weight). Either may be 1-D. The result is batch + (m, n) in memory."""

    family: ClassVar[str] = "matmul"
    operator: ClassVar[str] = "matmul"
    batch: Shape
    left_batch: Shape  # with as many axes as ``batch``, to which both broadcast
    right_batch: Shape
    m: int
    n: int
    transpose_left: bool  # stored as (..., depth, m); False for a 1-D operand
    transpose_right: bool  # stored as (..., n, depth); False for a 1-D operand

    @property
    def operand_sizes(self) -> tuple[int, ...]:
        left, right = math.prod(self.left_batch) * self.m, math.prod(self.right_batch) * self.n
        return left * self.depth, right * self.depth

    def left_matrices(self, xp: Namespace, left: Array) -> Array:
        """A view with shape left_batch + (m, depth)."""
        left = left[(None,) * (len(self.batch) + 2 - left.ndim) + (...,)]
        return xp.matrix_transpose(left) if self.transpose_left else left

    def right_matrices(self, xp: Namespace, right: Array) -> Array:
        """A view with shape right_batch + (depth, n)."""
        right = right[:, None] if right.ndim == 1 else right
        right = right[(None,) * (len(self.batch) + 2 - right.ndim) + (...,)]
        return xp.matrix_transpose(right) if self.transpose_right else right


@dataclass(frozen=True)
class DigitsPlan(MatmulPlan):
    """Sums that may pass int64. Their digits lie along a new first axis: see ``formulas.wide``."""

    family: ClassVar[str] = "digits"

    @property
    def may_wrap(self) -> bool:
        return True


@dataclass(frozen=True)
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
    rows: Sweep
    cols: Sweep
    flip: bool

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
