"""What the plans of resampling operators share: their images, and how results are stored."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from megarray.arrays import DType, Shape
from megarray.plans.base import Plan, QTypes
from megarray.plans.encoding import Encoding, compute_dtype_of
from megarray.plans.qparams import QParams
from megarray.quantized import QuantizedType


class Source(NamedTuple):
    """One source, which holds ``images`` images of one size."""

    images: int
    height: int
    width: int


class YUV(NamedTuple):
    """How three uint8 planes hold a picture."""

    standard: str  # "bt601" or "bt709"
    full_range: bool
    siting: str  # A chroma sample lies on the "left" of its two columns, or at their "center".
    halved: tuple[bool, bool]  # The chroma planes have half the rows, and half the columns.


class ResamplingPlan(Plan):
    """The operands are two small ones, which place the outputs, and then the sources.

    A source is one array: a batch in ``format``, one image without the batch axis, or (H, W).
    With ``yuv`` it is three arrays, the planes y, u and v, each (H, W) or (N, H, W); the plan then
    describes the RGB picture. Of several sources each holds one image. The result may lack its
    batch axis or a channel axis of size 1.
    """

    op: ClassVar[str]
    dtype: DType
    channels: int
    yuv: YUV | None
    count: int  # So many images come out.
    out_size: tuple[int, int]
    format: str  # "NHWC" or "NCHW"
    out_format: str
    interpolation: str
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
                raise mixed_images(self.op, first, index, qtype)
        return super().quantization(qtypes, requested)

    def normalisation(self, qparams: QParams) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Each channel's shift and gain."""
        levels = (qparams.zero_point,) * self.channels, (qparams.scale,) * self.channels
        return (self.shift, self.gain) if self.shift and self.gain else levels

    def narrowed(self, count: int, source: int, images: int) -> Self:
        """The plan of ``count`` outputs, from a part of one source that holds ``images``."""
        return replace(self, out_shape=(count, *self.out_shape[1:]), count=count)

    @property
    def shares_placement(self) -> bool:
        """Whether the first operand has one entry for all outputs, and not one for each."""
        return False

    @property
    def planes(self) -> int:
        """How many arrays make a source."""
        return 3 if self.yuv else 1

    @property
    def compute_dtype(self) -> DType:
        """The type of weights and sums. Coordinates are always float64."""
        return compute_dtype_of(self.dtype, self.out_dtype)

    @property
    def out_batch_shape(self) -> Shape:
        """The shape of the result with all four axes."""
        sizes = dict(zip("NCHW", (self.count, self.channels, *self.out_size), strict=True))
        return tuple(sizes[axis] for axis in self.out_format)


def mixed_images(op: str, first: object, index: int, other: object) -> TypeError:
    return TypeError(
        f"{op}: the images in inp must have one type, but image 0 is {first} "
        f"and image {index} is {other}"
    )
