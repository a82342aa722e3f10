"""What the gather is specialised on."""

from typing import NamedTuple

from megarray.arrays import DType
from megarray.sizes import power_of_two

FRACTION_BITS = 14  # Fixed-point weights of so many bits keep a byte within 0.047 of its value.
WHOLE = 1 << FRACTION_BITS


class GatherVariant(NamedTuple):
    dtype: DType
    bundle: int  # One pass reads so many channels, which are adjacent in the source.
    offset_dtype: DType
    compute_dtype: DType
    lanes: int
    taps: int
    border: str
    copies: bool  # Pixels go to the result bit for bit.
    axis_aligned: bool  # Each row of the result has the same taps across.
    careful: bool = False  # A zero weight spreads no NaN, and weights are never merged.
    fused: bool = False  # Linear taps go from the image to registers, and not through records.
    flat: bool = False  # Axis-aligned linear rows are blended with their channels side by side.
    fixed_point: bool = False  # The weights of a fused or flat variant are integers.

    @property
    def pixel_bytes(self) -> int:
        return self.bundle * self.dtype.itemsize

    @property
    def run_bytes(self) -> int:
        """The size of a run, which is one row of taps."""
        return self.taps * self.pixel_bytes

    @property
    def padded_bytes(self) -> int:
        """How much of the image one load of a run reads."""
        return power_of_two(self.run_bytes)

    @property
    def padded_elements(self) -> int:
        return self.padded_bytes // self.dtype.itemsize

    @property
    def slot_bytes(self) -> int:
        """The room for a fetched run, which is whole 32-bit words."""
        return max(self.padded_bytes, 4)

    @property
    def has_background(self) -> bool:
        return self.border == "constant" or self.careful

    @property
    def columns_first(self) -> bool:
        """Whether runs are long enough to blend as vectors, which leaves one row to transpose."""
        is_long = self.padded_elements >= 8 and (self.taps > 2 or self.padded_bytes > 8)
        return is_long and self.taps > 1 and not (self.axis_aligned or self.fused)

    @property
    def fetched_rows(self) -> int:
        """How many rows of taps a record points to."""
        return 1 if self.axis_aligned else self.taps
