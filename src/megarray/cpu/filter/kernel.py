"""The loop nest of a filter."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, NamedTuple

from megarray.arrays import INT64, DType
from megarray.cpu.filter.across import filter_across
from megarray.cpu.filter.arithmetic import FIRST_WEIGHT
from megarray.cpu.filter.blocks import ROWS, block_elements
from megarray.cpu.filter.down import filter_down
from megarray.cpu.filter.staging import OUT, TABLE, ImageParams, Strip
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call, program


class Scratch(NamedTuple, Generic[Int]):
    staged: Int  # A group of rows waits here for the pass across.
    ring: Int
    slots: Int  # These are the addresses of the ring's rows, twice over.
    in_place: Int  # These are the addresses of the same rows in the image.
    offsets: Int
    border_row: Int
    spill: Int  # A group of results goes here if it would not fit in its place.


class Across(NamedTuple, Generic[Int]):
    routine: Int  # If it is 0, rows are staged straight into the ring.
    extra: Int  # It makes so many elements more than the strip has.


class Down(NamedTuple, Generic[Int]):
    routine: Int
    width: Int
    step: Int


class FilterParams(NamedTuple, Generic[Int]):
    image: ImageParams[Int]
    out_size: tuple[Int, Int]
    out_bytes: Int  # This is the size of an element of the result.
    kernel_size: tuple[Int, Int]
    origin: tuple[Int, Int]
    across: Across[Int]
    down: Down[Int]
    scratch: Scratch[Int]
    ring_rows: Int
    reads_in_place: Int
    pitch: Int  # Rows of scratch are so many bytes apart,
    lead: Int  # and staged ones start so far in, which aligns the middle tap.


@contextmanager
def _parts(
    xp: Lanes, middle: Sequence[Value], count: Value, staged: Pointer, in_place: Pointer
) -> Iterator[tuple[Pointer, Value, Value]]:
    """Loop over the ends and the middle of a strip, as the addresses of rows and a range."""
    first, last = middle
    with xp.loop(
        xp.where(first > 0, 0, xp.where(last > 0, 1, 2)), xp.where(last < count, 3, 2)
    ) as part:
        start = xp.where(part == 0, 0, xp.where(part == 1, first, last))
        stop = xp.where(part == 0, first, xp.where(part == 1, last, count))
        yield _either(part == 1, in_place, staged), start, stop


def _either(condition: Value, a: Pointer, b: Pointer) -> Pointer:
    return a.like(a.xp.builder.select(condition.ir, a.ir, b.ir))


@program(FilterParams[int], quick=True)
def filter_strips(
    xp: Lanes, call: Call, p: FilterParams[Value], dtype: DType, staged_dtype: DType, sums: DType
) -> None:
    staged, ring, *tables, offsets, border_row, spill = map(call.buffer, p.scratch)
    slots, in_place = (x.view(INT64) for x in tables)
    table, block = call.array(TABLE, xp.uint8), block_elements(xp.target, sums)
    (height, width), step, ring_rows = preload((p.kernel_size, p.image.step, p.ring_rows))
    has_across, sources = p.across.routine != 0, xp.stack(INT64, ROWS)
    for i in range(ROWS):
        sources.store(i, (staged + i * p.pitch + p.lead).address)
    with xp.loop(0, 2 * ring_rows) as slot:
        own = ring + xp.where(slot < ring_rows, slot, slot - ring_rows) * p.pitch
        slots.store(slot, (own + xp.where(has_across, 0, p.lead)).address)
    with call.boxes(3) as (plane, band, columns):
        left, pixels = columns.start + p.origin[1], columns.count + width - 1
        buffers = offsets, border_row.view(staged_dtype)
        strip = Strip(xp, call, p.image, dtype, plane.start, left, pixels, *buffers)
        if dtype == staged_dtype:
            strip.read_in_place(p.reads_in_place != 0, (width - 1) * step, block)
        count, top = columns.count * step, band.start + p.origin[0]
        pitch = p.out_size[1] * step * p.out_bytes
        corner = call.array(OUT, xp.uint8) + (plane.start * p.out_size[0] + band.start) * pitch
        corner += columns.start * step * p.out_bytes
        newest = xp.variable(0)
        with xp.loop(ROWS - ring_rows, band.count, ROWS) as y:
            # The group from ``first`` on holds the last rows that the outputs from ``y`` on read.
            first, rows = y + height - 1, xp.minimum(band.count - y, ROWS)
            own, direct = slots + newest.value, in_place + newest.value
            with xp.loop(0, ROWS) as row:
                address = xp.variable(border_row.address)  # Any row serves idle outputs.
                with xp.when((first + row >= 0) & (row < rows)):
                    target = _either(has_across, sources, own).follow(row, staged_dtype)
                    address.value = strip.stage(top + first + row, target)
                direct.store(row, address.value)
                direct.store(row + ring_rows, address.value)
            whole = xp.maximum(count, block)
            wanted = whole + p.across.extra
            with xp.when(has_across), _parts(xp, strip.in_place, wanted, sources, direct) as part:
                filter_across.call(
                    xp,
                    p.across.routine,
                    sources=part[0],
                    slots=own,
                    table=table,
                    weights=table + (FIRST_WEIGHT + height) * max(sums.itemsize, 4),
                    taps=width,
                    step=step,
                    start=part[1],
                    stop=part[2],
                )
            place, fits = corner + y * pitch, (rows == ROWS) & (count >= block)
            middle = [xp.where(has_across, 0, x) for x in strip.in_place]
            with xp.when(y >= 0):
                with _parts(xp, middle, whole, own, direct) as part:
                    filter_down.call(
                        xp,
                        p.down.routine,
                        slots=part[0] + (ring_rows - height + 1),
                        table=table,
                        height=height,
                        width=p.down.width,
                        step=p.down.step,
                        start=part[1],
                        stop=part[2],
                        out=_either(fits, place, spill),
                        pitch=xp.where(fits, pitch, whole * p.out_bytes),
                        ahead=strip.start_of(top + first + ROWS),
                        ahead_pitch=strip.pitch,
                    )
                with xp.when(~fits), xp.loop(0, rows) as row:
                    kept = spill + row * whole * p.out_bytes
                    (place + row * pitch).copy_from(kept, count * p.out_bytes)
            newest.value = xp.where(newest.value + ROWS < ring_rows, newest.value + ROWS, 0)
