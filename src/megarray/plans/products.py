"""Plans of ``matmul`` and ``conv2d``."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, Array, DType, Namespace, Shape
from megarray.plans.base import Plan
from megarray.plans.encoding import Encoding
from megarray.plans.windows import Sweep
from megarray.quantized import ElementType, QuantizedType, storage_dtype

ACTIVATIONS = ("identity", "relu", "sigmoid", "h_swish")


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
    activation: str = "identity"
    # Integer results that ``encoding`` cannot hold: "wrap", "saturate" or "raise". It is "wrap"
    # wherever none can occur.
    overflow: str = "wrap"


@dataclass(frozen=True)
class ProductPlan(Plan):
    """Sums of ``depth`` products. Output channels are matmul's columns."""

    operator: ClassVar[str]
    left: Factor
    right: Factor
    depth: int
    accumulator: DType  # float32, float64, or int64 for sums that are exact modulo 2^64
    epilogue: Epilogue
    scale: float | tuple[float, ...]  # of one unit of the sum; a tuple has one for each channel
    residual_type: QuantizedType | None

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

    def overflow_error(self) -> OverflowError:
        return OverflowError(
            f"{self.operator}: a result does not fit in 32 bits (it sums {self.depth} products); "
            f"pass out_dtype: int64 for plain integers, or a float type"
        )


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
