"""The pass along a group of flat rows, whose pixels are ``step`` elements apart."""

import operator
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

from megarray.arrays import INT64, DType
from megarray.cpu.filter.arithmetic import (
    IS_BOX_ACROSS,
    PAIRS,
    added,
    is_set,
    unpacked,
    weight_at,
)
from megarray.cpu.filter.blocks import ROWS, Totals, block_elements, repeated
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.routines import Routine

MIN_BOX, BOX_RUN = 13, 5  # A box of so many taps is summed in runs of so many.


class AcrossVariant(NamedTuple):
    sums: DType
    taps: int  # It is 0 where the count is only known at run time.
    # Rows of bytes are ``unpacked`` at each tap, which for a few costs less than staging them. The
    # last block then ends at ``stop`` already, though it is stored after the others.
    source: DType


class Group:
    """The rows to read and to write, and the weights between them."""

    def __init__(
        self,
        xp: Lanes,
        variant: AcrossVariant,
        sources: Pointer,
        slots: Pointer,
        weights: Pointer,
        step: Value,
    ) -> None:
        self._xp, self._sums, self._weights, self._step = xp, variant.sums, weights, step
        self._rows = [sources.view(INT64).follow(row, variant.source) for row in range(ROWS)]
        self._targets = [slots.view(INT64).follow(row, variant.sums) for row in range(ROWS)]
        self._lanes, block = xp.lanes(variant.sums), block_elements(xp.target, variant.sums)
        self._places = list(product(range(ROWS), range(0, block, self._lanes)))

    def pixels(self, x: Value, tap: Value | int, *, as_levels: bool = False) -> Iterator[Value]:
        at, lanes = x + tap * self._step, self._lanes
        if self._rows[0].dtype == self._sums:
            return ((self._rows[row] + at).load(i, lanes) for row, i in self._places)
        whole = ((self._rows[row] + at).load(i, 2 * lanes) for row, i in self._places[::2])
        return (half for own in whole for half in unpacked(self._xp, own, as_levels=as_levels))

    def store(self, x: Value, totals: Totals) -> None:
        for total, (row, i) in zip(totals, self._places, strict=True):
            (self._targets[row] + x).store(i, total)

    def add(self, x: Value, tap: Value | int, totals: Totals) -> Totals:
        weight = weight_at(self._xp, self._weights, tap, self._sums)
        terms = zip(totals, self.pixels(x, tap), strict=True)
        return [added(self._xp, total, own, weight) for total, own in terms]

    def weighted(self, x: Value, taps: Value | int) -> Totals:
        first = self.add(x, 0, [None] * len(self._places))
        return repeated(self._xp, 1, taps, first, partial(self.add, x))

    def short_box(self, x: Value, taps: int) -> Totals:
        """``weighted`` for bytes, if each weight is one multiple of 256, which is exact."""
        half = weight_at(self._xp, self._weights, 0, self._sums) >> 8
        columns = zip(*(self.pixels(x, tap, as_levels=True) for tap in range(taps)), strict=True)
        return [sum(own[1:], own[0]) * (2 * half) - half * (255 * taps) for own in columns]

    def long_box(self, x: Value, runs: Value, taps: Value) -> Totals:
        """The stored sums of ``runs``, and then the taps that are left over."""

        def stored(run: Value | int) -> Totals:
            at = x + run * BOX_RUN * self._step
            return [(self._targets[row] + at).load(i, self._lanes) for row, i in self._places]

        def add_run(run: Value, totals: Totals) -> Totals:
            return [*map(operator.add, totals, stored(run))]

        totals = repeated(self._xp, 1, runs, stored(0), add_run)
        return repeated(self._xp, runs * BOX_RUN, taps, totals, partial(self.add, x))


@Routine
def filter_across(
    xp: Lanes,
    variant: AcrossVariant,
    *,
    sources: Pointer,
    slots: Pointer,
    table: Pointer,
    weights: Pointer,
    taps: Value,
    step: Value,
    start: Value,
    stop: Value,
) -> None:
    """Filter the rows that ``sources`` point to into those of ``slots``, in whole blocks.

    ``PAIRS`` are only paired up.
    """
    sums, group = variant.sums, Group(xp, variant, sources, slots, weights, step)
    block, is_box = block_elements(xp.target, sums), is_set(table, IS_BOX_ACROSS, sums)
    if sums == PAIRS:
        with xp.loop(start, stop, block) as x:
            pairs = zip(group.pixels(x, 0), group.pixels(x, 1), strict=True)
            group.store(x, [a & 0xFFFF | b << 16 for a, b in pairs])
    elif variant.source != sums:
        with xp.branch(is_box & (weights.load() == 0)) as (box, other):
            for branch, summed in (box, group.short_box), (other, group.weighted):
                with branch, xp.loop(start, stop, block) as x:
                    group.store(x, summed(xp.minimum(x, stop - block), variant.taps))
    elif variant.taps:
        with xp.loop(start, stop, block) as x:
            group.store(x, group.weighted(x, variant.taps))
    else:
        is_box &= taps >= MIN_BOX
        runs = xp.where(is_box, taps // BOX_RUN, 1)
        with xp.loop(start, stop + (runs - 1) * BOX_RUN * step, block) as x:
            group.store(x, group.weighted(x, xp.where(is_box, BOX_RUN, taps)))
        with xp.when(is_box), xp.loop(start, stop, block) as x:
            group.store(x, group.long_box(x, runs, taps))
