"""The records that the stages of a warp kernel hand on, and the image that they describe."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from megarray.arrays import INT32, INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.warp.variant import Variant
from megarray.sizes import round_up

# How a block's pixels are read.
INTERIOR = 0  # as PADDED, and the rows of taps are consecutive rows of the image
PADDED = 1  # each row of taps in one load, which may pass its end
EXACT = 2  # each row of taps as one run of bytes
SCATTERED = 3  # tap by tap
UNREAD = 4  # all are background


class Image(NamedTuple):
    """A source image. Strides are in bytes."""

    height: Value
    width: Value
    row_stride: Value
    pixel_stride: Value

    @property
    def is_dense(self) -> Value:
        """Whether each row starts where the one before ends."""
        return self.row_stride == self.width * self.pixel_stride


def _fields(variant: Variant, lanes: int) -> Iterator[tuple[str, DType, int]]:
    """The name, type and size in bytes of each array in a ``Record``."""
    per_tap, per_row, real = variant.taps * lanes, variant.fetched_rows * lanes, variant.real
    weights = per_tap if variant.taps > 1 else 0
    fields = {"firsts": (INT32, 2 * lanes), "offsets": (variant.offset, per_row)}
    if variant.has_background:
        fields["background"] = real, lanes
    fields |= {"columns": (INT32, weights), "x_weights": (real, weights)}
    if variant.columns_first:
        fields["sums"] = real, variant.padded_elements * lanes
    elif not variant.copies:
        fields["runs"] = INT32, per_row * variant.slot_bytes // 4
    if variant.upright:
        blended, windows = 0 if variant.copies else variant.bundle * per_tap, min(variant.bundle, 4)
        fields |= {"blended": (real, blended), "picks": (INT32, windows * lanes)}
        fields["windows"] = INT64, windows
    else:
        fields["y_weights"] = real, weights
    for name, (dtype, length) in fields.items():
        yield name, dtype, length * dtype.itemsize


def record_bytes(variant: Variant, lanes: int) -> int:
    return round_up(sum(nbytes for *_, nbytes in _fields(variant, lanes)), CACHE_LINE)


def spare_bytes(variant: Variant, lanes: int) -> int:
    """Room for one record's runs, where records have none."""
    return variant.taps * lanes * variant.slot_bytes if variant.columns_first else 0


class Record:
    """The scratch of as many adjacent output pixels as a register has lanes."""

    firsts: Pointer  # [axis][lane]: the position of the first tap
    offsets: Pointer  # [tap row][lane]: where each run is, in bytes from the first pixel
    background: Pointer  # [lane]: the border value's share of the result
    x_weights: Pointer  # [tap][lane]
    y_weights: Pointer
    columns: Pointer  # [tap][lane]: how many pixels after its run's start each tap is
    runs: Pointer  # [tap row][lane][slot]: the fetched pixels
    sums: Pointer  # [lane][element of a run]: the same, blended down their columns
    blended: Pointer  # [slot][channel][lane]: source rows, blended across
    picks: Pointer  # [register][lane]: which four bytes of its window a lane reads
    windows: Pointer  # [register]: where in a source row each window starts

    def __init__(self, variant: Variant, lanes: int, start: Pointer, number: Value) -> None:
        self.number = number
        for name, dtype, nbytes in _fields(variant, lanes):
            setattr(self, name, start.view(dtype))
            start = start.skip(nbytes)


class Block(NamedTuple):
    """Records that pass through the stages together."""

    xp: Lanes
    variant: Variant
    scratch: Pointer
    stop: Value
    first: Value | int = 0

    @contextmanager
    def each_record(self) -> Iterator[Record]:
        lanes = self.xp.lanes(self.xp.float32)
        with self.xp.loop(self.first, self.stop) as number:
            start = self.scratch.skip(number * record_bytes(self.variant, lanes))
            yield Record(self.variant, lanes, start, number)
