"""What a warp kernel is specialised on."""

from typing import NamedTuple

from megarray.arrays import DType
from megarray.plans.encoding import Encoding
from megarray.sizes import ceil_div, power_of_two


def channels_of(register: int, channels: int, lanes: int) -> list[int]:
    """The channel in each lane of one of the registers that hold interleaved pixels."""
    return [(register * lanes + lane) % channels for lane in range(lanes)]


class Variant(NamedTuple):
    dtype: DType
    taps: int
    border: str
    bundle: int  # the channels of one pass, which are adjacent in the source
    reverses: bool  # they lie in reverse order, as in ``image[..., ::-1]``
    copies: bool
    real: DType
    normalises: bool
    encoding: Encoding
    # "pixels": the one pass writes whole pixels. "planes": each channel has a plane. "parts": a
    # pass writes some channels of each pixel.
    writes: str
    upright: bool  # the matrices neither turn nor shear
    narrow: bool  # the output has fewer columns than a register has lanes
    offset: DType  # int32, or int64 for an image that spans 2 GiB
    # The kernel that redoes the tiles where the usual one met a huge or non-finite coordinate, or
    # a non-finite pixel. It keeps a zero weight from spreading NaN, and never merges weights.
    careful: bool = False

    @property
    def pixel_bytes(self) -> int:
        return self.bundle * self.dtype.itemsize

    @property
    def run_bytes(self) -> int:
        """The size of one row of taps."""
        return self.taps * self.pixel_bytes

    @property
    def padded_bytes(self) -> int:
        """How much of the image one load of a run reads."""
        return power_of_two(self.run_bytes)

    @property
    def padded_elements(self) -> int:
        return self.padded_bytes // self.dtype.itemsize

    @property
    def padded_taps(self) -> int:
        """How many pixels that load touches."""
        return ceil_div(self.padded_bytes, self.pixel_bytes)

    @property
    def slot_bytes(self) -> int:
        """The room for a fetched run: whole 32-bit words."""
        return max(self.padded_bytes, 4)

    @property
    def has_background(self) -> bool:
        return self.border == "constant" or self.careful

    @property
    def is_fooled_by_nan(self) -> bool:
        """Whether a non-finite result must be left to the careful kernel."""
        return self.dtype.kind == "f" and self.taps > 1 and not self.careful

    @property
    def columns_first(self) -> bool:
        """Whether runs are long enough to blend as vectors, which leaves one row to transpose."""
        is_long = (
            self.taps > 1 and self.padded_elements >= 8 and (self.taps > 2 or self.padded_bytes > 8)
        )
        return is_long and not self.upright

    @property
    def stays_interleaved(self) -> bool:
        """Whether a record's registers hold elements in the output's order, not a channel each."""
        is_plain = self.upright and self.writes == "pixels" and not self.reverses
        return is_plain and self.bundle > 1 and self.pixel_bytes > 4

    @property
    def fetched_rows(self) -> int:
        """How many rows of taps a record points to."""
        return 1 if self.upright else self.taps
