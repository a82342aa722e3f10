"""The plan of ``warp_affine``."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from megarray.arrays import DType
from megarray.plans.base import Plan, QTypes
from megarray.plans.encoding import Encoding, compute_dtype_of
from megarray.plans.qparams import QParams
from megarray.quantized import QuantizedType

TAPS = {"nearest": 1, "linear": 2, "cubic": 4, "lanczos4": 8}
BORDERS = ("replicate", "reflect", "reflect_101", "wrap", "constant")


class Source(NamedTuple):
    """One image operand, which holds ``images`` images of one size."""

    images: int
    height: int
    width: int


@dataclass(frozen=True)
class WarpPlan(Plan):
    """Operands: matrices (small), indices (small, or None), and one array for each source.

    The matrices are (2, 3) or (K, 2, 3) of any real dtype; with ``shared_matrix`` there is one.
    The indices are host int64, in range, and count images through all sources; without them
    output k reads image k, or the only image there is. A source, like the result, may lack its
    batch axis or a channel axis of size 1.
    """

    family: ClassVar[str] = "warp"
    dtype: DType
    sources: tuple[Source, ...]
    channels: int
    count: int  # So many images come out.
    out_size: tuple[int, int]
    shared_matrix: bool
    format: str  # "NHWC" or "NCHW"
    out_format: str
    interpolation: str
    border: str
    # Each channel has a value of ``dtype`` if the plan ``copies``, and otherwise a float.
    border_value: tuple[Any, ...]
    normalises: bool  # An interpolated v becomes (v - shift) * gain before it is encoded.
    # Each channel has a shift and a gain. Without them, the input's zero point and scale serve.
    shift: tuple[float, ...] | None
    gain: tuple[float, ...] | None
    encoding: Encoding
    copies: bool  # The nearest elements are moved bit for bit.

    def quantization(
        self, qtypes: QTypes, requested: QuantizedType | None
    ) -> tuple[QParams, QuantizedType | None]:
        _, _, first, *_ = qtypes
        for index, qtype in enumerate(qtypes[2:]):
            if qtype != first:
                raise mixed_images(first, index, qtype)
        return super().quantization(qtypes, requested)

    def normalisation(self, qparams: QParams) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Each channel's shift and gain."""
        levels = (qparams.zero_point,) * self.channels, (qparams.scale,) * self.channels
        return (self.shift, self.gain) if self.shift and self.gain else levels

    @property
    def taps(self) -> int:
        return TAPS[self.interpolation]

    @property
    def compute_dtype(self) -> DType:
        """The type of weights and sums. Coordinates are always float64."""
        return compute_dtype_of(self.dtype, self.out_dtype)

    def batch_shape(self, source: Source) -> tuple[int, int, int, int]:
        """The shape of a source with all four axes."""
        return _ordered(self.format, self.channels, *source)

    @property
    def out_batch_shape(self) -> tuple[int, int, int, int]:
        """The shape of the result with all four axes."""
        return _ordered(self.out_format, self.channels, self.count, *self.out_size)


def mixed_images(first: object, index: int, other: object) -> TypeError:
    return TypeError(
        f"warp_affine: the images in inp must have one type, but image 0 is {first} "
        f"and image {index} is {other}"
    )


def _ordered(format: str, c: int, n: int, h: int, w: int) -> tuple[int, int, int, int]:
    return (n, h, w, c) if format == "NHWC" else (n, c, h, w)
