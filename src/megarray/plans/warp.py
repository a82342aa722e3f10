"""The plan of ``warp_affine``."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from megarray.arrays import DType
from megarray.plans.base import Plan
from megarray.plans.encoding import Encoding, real_dtype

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
    count: int  # output images
    out_size: tuple[int, int]
    shared_matrix: bool
    format: str  # "NHWC" or "NCHW"
    out_format: str
    interpolation: str
    border: str
    # Per channel. If the plan ``copies``, each is a value of ``dtype``, and otherwise a float.
    border_value: tuple[Any, ...]
    # Per channel, or both None: an interpolated v becomes (v - shift) * gain before it is encoded.
    shift: tuple[float, ...] | None
    gain: tuple[float, ...] | None
    encoding: Encoding  # if scaled, by the scale and zero point of ``out_type``
    copies: bool  # nearest, with elements moved bit for bit

    @property
    def taps(self) -> int:
        return TAPS[self.interpolation]

    @property
    def real(self) -> DType:
        """The type of weights and sums. Coordinates are always float64."""
        return real_dtype(self.dtype, self.out_dtype)

    def batch_shape(self, source: Source) -> tuple[int, int, int, int]:
        """The shape of a source with all four axes."""
        return _ordered(self.format, self.channels, *source)

    @property
    def out_batch_shape(self) -> tuple[int, int, int, int]:
        """The shape of the result with all four axes."""
        return _ordered(self.out_format, self.channels, self.count, *self.out_size)


def _ordered(format: str, c: int, n: int, h: int, w: int) -> tuple[int, int, int, int]:
    return (n, h, w, c) if format == "NHWC" else (n, c, h, w)
