"""The tasks that both resize kernels run: a band of rows in a panel of columns, with its border."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from megarray.arrays import INT64
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.params import record_at
from megarray.cpu.runtime import Call, Span
from megarray.cpu.sample.separable.output import Result, fill, place_of
from megarray.cpu.sample.separable.survey import Placement, runs_word

OUT, CONSTANTS, BORDER_PIXEL, RECORDS = range(4)  # These are a launch's arrays.


class Tile(NamedTuple):
    """Outputs that lie on the image."""

    number: Value
    record: Pointer
    top: Value
    bottom: Value
    left: Value
    right: Value
    is_new_panel: Value  # The thread's last tile had other columns, or was of another output.


def _fill_border(
    xp: Lanes,
    call: Call,
    result: Result[Value],
    number: Value,
    box: Placement[Value],
    y: Span,
    x: Span,
) -> None:
    """Give the border value to the outputs in a box that do not lie on the image."""
    edges, size = xp.stack(INT64, 8), result.pixel_bytes
    for first, axis, span in (0, box.down, y), (4, box.across, x):
        stop = span.start + span.count
        inner = (xp.minimum(xp.maximum(edge, span.start), stop) for edge in (axis.first, axis.stop))
        for word, edge in enumerate((span.start, *inner, stop), first):
            edges.store(word, edge)
    with xp.loop(0, 3) as i, xp.loop(0, 3) as j:
        top, left = edges.load(i), edges.load(4 + j)
        rows, count = edges.load(i + 1) - top, edges.load(5 + j) - left
        is_border = ((i != 1) | (j != 1)) & (rows > 0) & (count > 0)
        with xp.when(is_border), xp.loop(0, result.planes) as plane:
            at = place_of(
                call.array(OUT, xp.uint8), result, number * result.planes + plane, top, left
            )
            pixel = call.array(BORDER_PIXEL, xp.uint8) + plane * size
            fill(xp, at, result.width * size, rows, count, pixel, size)


@contextmanager
def tiles(xp: Lanes, call: Call, result: Result[Value], components: int) -> Iterator[Tile]:
    """Loop over this thread's tiles. They are counted from the picture's corner, to be whole."""
    latest = xp.variable(-1)
    with call.boxes(3) as (output, columns, rows):
        record = call.array(RECORDS, INT64) + output.start * runs_word(components)
        box: Placement[Value] = record_at(Placement, record)
        y, x = box
        with xp.when((y.stop - y.first < result.height) | (x.stop - x.first < result.width)):
            _fill_border(xp, call, result, output.start, box, rows, columns)
        top, left = y.first + rows.start, x.first + columns.start
        bottom, right = xp.minimum(top + rows.most, y.stop), xp.minimum(left + columns.most, x.stop)
        with xp.when((top < bottom) & (left < right)):
            panel = output.start * result.width + columns.start
            is_new_panel, latest.value = panel != latest.value, panel
            yield Tile(output.start, record, top, bottom, left, right, is_new_panel)
