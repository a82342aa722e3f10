"""The records that the stages of the gather hand on."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from megarray.arrays import INT32, INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.sizes import round_up


class Access(IntEnum):
    """How the pixels of some records are read."""

    INTERIOR = 0  # They are read as if PADDED, and their runs are in consecutive rows.
    PADDED = 1  # Each run takes one load, which may pass its end.
    EXACT = 2  # Each run is copied, and no byte more.
    SCATTERED = 3  # Each tap is copied by itself.
    BLANK = 4  # None is read, since all are background.


class Record:
    """The scratch of as many output pixels, from (x, y) across, as a register has lanes.

    ``pixel`` counts the first of them through all rows of the output.
    """

    first_taps: Pointer  # [axis][lane] is the position of the first tap.
    offsets: Pointer  # [tap row][lane] is where a run is, in bytes from the first pixel.
    background: Pointer  # [lane] is the border value's share of the result.
    columns: Pointer  # [tap][lane] is how many pixels after its run's start a tap is.
    fractions: Pointer  # [axis][lane] is the weight of the second tap.
    x_weights: Pointer
    y_weights: Pointer
    runs: Pointer  # [tap row][lane] is a slot of fetched pixels.
    sums: Pointer  # [lane] is a run of pixels that are blended down their columns.
    blended: Pointer  # [tap row][channel][lane] is a source row that is blended across.
    picks: Pointer  # [register][lane] numbers the four bytes of a segment that a lane reads.
    segments: Pointer  # [register] is where in a source row a segment starts.
    access: Pointer  # It is the record's own, where that of all records together is SCATTERED.

    def __init__(self, variant: GatherVariant, start: Pointer, *place: Value) -> None:
        self.number, self.x, self.y, self.pixel = place
        for name, (dtype, length) in _fields(variant).items():
            setattr(self, name, start.view(dtype))
            start = start.skip(length * dtype.itemsize)

    def border_share(self) -> Value:
        return load_vectors(self.background, 1)[0]


def _fields(v: GatherVariant) -> dict[str, tuple[DType, int]]:
    """The type and length of each array in a record. One that a variant does not use is empty."""
    per_tap, per_row, floats = v.taps * v.lanes, v.fetched_rows * v.lanes, v.compute_dtype
    weights, registers = per_tap * (v.taps > 1), min(v.bundle, 4) * (v.axis_aligned and not v.flat)
    if v.fused:
        return {
            "offsets": (v.offset_dtype, v.lanes),
            "fractions": (INT32 if v.fixed_point else floats, 2 * v.lanes),
            "background": (floats, v.lanes * v.has_background),
            "access": (INT64, 1),
        }
    return {
        "first_taps": (INT32, 2 * v.lanes),
        "offsets": (v.offset_dtype, per_row),
        "background": (floats, v.lanes * v.has_background),
        "columns": (INT32, weights),
        "x_weights": (floats, weights),
        "runs": (INT32, 0 if v.columns_first or v.copies else per_row * v.slot_bytes // 4),
        "sums": (floats, v.padded_elements * v.lanes * v.columns_first),
        "y_weights": (floats, 0 if v.axis_aligned else weights),
        "blended": (
            floats,
            v.bundle * per_tap if v.axis_aligned and not (v.copies or v.flat) else 0,
        ),
        "picks": (INT32, registers * v.lanes),
        "segments": (INT64, registers),
    }


def record_bytes(variant: GatherVariant) -> int:
    return round_up(sum(n * dtype.itemsize for dtype, n in _fields(variant).values()), CACHE_LINE)


def scratch_bytes(variant: GatherVariant, records: Int) -> Int:
    """The bytes of so many records, after room for one record's runs if records have none."""
    spare = variant.taps * variant.lanes * variant.slot_bytes * variant.columns_first
    return spare + records * record_bytes(variant)


def load_vectors(field: Pointer, count: int) -> list[Value]:
    lanes = field.xp.lanes(INT32)
    return [field.load(k * lanes, lanes) for k in range(count)]


class Records(NamedTuple):
    """Records that pass through the stages together, numbered from ``first`` up to ``stop``.

    Number 0 is at (x, y). The others lie below it, or if ``axis_aligned`` to its right, where the
    last of a row ``width`` long moves back to fit.
    """

    xp: Lanes
    variant: GatherVariant
    scratch: Pointer
    x: Value
    y: Value
    width: Value
    first: Value
    stop: Value

    @contextmanager
    def each(self) -> Iterator[Record]:
        xp, variant, lanes = self.xp, self.variant, self.variant.lanes
        row, last_x = self.y * self.width, xp.maximum(self.width - lanes, 0)
        corner = row + self.x
        with xp.loop(self.first, self.stop) as n:
            x, y, pixel = self.x, self.y + n, corner + n * self.width
            if variant.axis_aligned:
                x = xp.minimum(self.x + n * lanes, last_x)
                y, pixel = self.y, row + x
            yield Record(variant, self.scratch + scratch_bytes(variant, n), n, x, y, pixel)
