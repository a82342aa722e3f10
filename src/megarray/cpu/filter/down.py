"""The pass that sums windows of a ring's rows, and writes a group of rows of the result."""

import operator
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from megarray.arrays import INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.filter.arithmetic import (
    FIRST_WEIGHT,
    FIXED,
    IS_BOX_DOWN,
    PAIRS,
    Ending,
    added,
    in_order,
    is_set,
    weight_at,
)
from megarray.cpu.filter.blocks import ROWS, Totals, block_elements, repeated
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.routines import Routine
from megarray.plans.encoding import Encoding


class DownVariant(NamedTuple):
    sums: DType
    # Each is 0 where it is only known at run time. There are then at least ``ROWS - 1`` rows.
    height: int
    width: int
    encoding: Encoding
    bounded: bool
    unpacked: bool  # The pass across took rows of bytes.
    source_bytes: int  # This is the size of an element of the image.


class Windows:
    """The windows of a group's rows. Their weights lie in the ``table`` column by column."""

    def __init__(
        self,
        xp: Lanes,
        variant: DownVariant,
        slots: Pointer,
        table: Pointer,
        size: tuple[Any, Any],
        step: Value,
    ) -> None:
        self._xp, self._sums, self._slots, self._table = xp, variant.sums, slots.view(INT64), table
        (self._height, self._width), self._step = size, step
        self._may_be_box = variant.width == 1 and variant.sums != PAIRS
        self.vectors = block_elements(xp.target, variant.sums) // xp.lanes(variant.sums)

    def _add(
        self, x: Value, column: Any, row: Any, totals: Totals, outputs: range = range(ROWS)
    ) -> Totals:
        """Add a row of the ring to the ``outputs`` whose windows hold it."""
        xp, lanes, totals = self._xp, self._xp.lanes(self._sums), list(totals)
        source = self._slots.follow(row, self._sums) + (x + column * self._step)
        pixels = [source.load(i * lanes, lanes) for i in range(self.vectors)]
        for output in outputs:
            entry = FIRST_WEIGHT + column * self._height + row - output
            weight = weight_at(xp, self._table, entry, self._sums)
            for i, own in enumerate(pixels, output * self.vectors):
                totals[i] = added(xp, totals[i], own, weight)
        return totals

    def _add_column(self, x: Value, column: Any, totals: Totals) -> Totals:
        xp, height, add = self._xp, self._height, partial(self._add, x, column)
        if isinstance(height, int):
            for row in range(height + ROWS - 1):
                totals = add(row, totals, range(max(row - height + 1, 0), min(row + 1, ROWS)))
            return totals
        for row in range(ROWS - 1):
            totals = add(row, totals, range(row + 1))
        apart = height
        if self._may_be_box:  # The rows that all windows of a box share are summed once.
            apart = xp.where(is_set(self._table, IS_BOX_DOWN, self._sums), 0, height)
            zeros = [xp.constant(-0.0, self._sums, xp.lanes(self._sums))] * self.vectors
            shared = repeated(xp, ROWS - 1, height - apart, zeros, partial(add, outputs=range(1)))
            totals = [*map(operator.add, totals, shared * ROWS)]
        totals = repeated(xp, ROWS - 1, apart, totals, add)
        for row in range(ROWS - 1):
            totals = add(height + row, totals, range(row + 1, ROWS))
        return totals

    def weighted(self, x: Value, start: Value) -> Totals:
        totals = [start] * (ROWS * self.vectors)
        return repeated(self._xp, 0, self._width, totals, partial(self._add_column, x))

    def short_box(self, x: Value, start: Value) -> Totals:
        """``weighted`` for equal weights in integers, where a running sum is exact."""
        xp, lanes, height = self._xp, self._xp.lanes(self._sums), self._height
        weight, columns = weight_at(xp, self._table, FIRST_WEIGHT, self._sums), []
        rows = [self._slots.follow(row, self._sums) + x for row in range(height + ROWS - 1)]
        for i in range(self.vectors):
            terms = [added(xp, None, row.load(i * lanes, lanes), weight) for row in rows]
            totals = [sum(terms[:height], start)]
            for row in range(ROWS - 1):
                totals.append(totals[-1] + (terms[height + row] - terms[row]))
            columns.append(totals)
        return [totals[row] for row in range(ROWS) for totals in columns]


@Routine
def filter_down(
    xp: Lanes,
    variant: DownVariant,
    *,
    slots: Pointer,
    table: Pointer,
    height: Value,
    width: Value,
    step: Value,
    start: Value,
    stop: Value,
    out: Pointer,
    pitch: Value,
    ahead: Pointer,
    ahead_pitch: Value,
) -> None:
    """Sum the rows that ``slots`` point to, and meanwhile fetch the image's from ``ahead`` on.

    The last block ends at ``stop``, and so may begin before ``start``.
    """
    sums, size = variant.sums, (variant.height or height, variant.width or width)
    windows, block = Windows(xp, variant, slots, table, size, step), block_elements(xp.target, sums)
    ending, vectors = Ending(xp, table, sums, variant.encoding, variant.bounded), windows.vectors
    lines = range(0, block * variant.source_bytes, CACHE_LINE)

    def write(summed: Callable[[Value, Value], Totals]) -> None:
        with xp.loop(start, stop, block) as wanted:
            x = xp.minimum(wanted, stop - block)
            for row, line in product(range(ROWS), lines):
                (ahead + row * ahead_pitch + x * variant.source_bytes).prefetch(line)
            totals = summed(wanted if variant.unpacked else x, ending.start)
            for row in range(ROWS):
                elements = ending(totals[row * vectors :][:vectors])
                place = out.skip(row * pitch).view(variant.encoding.dtype) + x
                place.store(0, in_order(xp, elements) if variant.unpacked else elements)

    if sums != FIXED or variant.height < 3:
        write(windows.weighted)
        return
    with xp.branch(is_set(table, IS_BOX_DOWN, sums)) as (box, other):
        with box:
            write(windows.short_box)
        with other:
            write(windows.weighted)
