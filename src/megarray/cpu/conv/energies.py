"""Measuring float32 filters. An energy is a sum of squares."""

import operator
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, INT32, Array, DType
from megarray.cpu.common import runs
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.shuffles import folded
from megarray.cpu.runtime import REDO, Call, Work, program
from megarray.cpu.targets import current_target
from megarray.plans.products import ConvPlan
from megarray.sizes import round_up

READ_PER_NANOSECOND = 60  # These are bytes.


class FilterParams(NamedTuple, Generic[Int]):
    depth: Int
    filters: Int


@program(FilterParams[int], quick=True)
def measure_filters(xp: Lanes, call: Call, p: FilterParams[Value], dtype: DType) -> None:
    """Write each filter's energy. Units past the last filter repeat it, as its panel does.

    ``REDO`` is reported for a filter whose sums promise more than a bound: one with a single tap
    must give the rounded product, and one with no negative tap must keep the data's sign.
    """
    energies, weights = call.array(0, FLOAT32), call.array(1, dtype)
    depth, lanes = preload(p.depth), 4 * xp.lanes(FLOAT32)
    with call.unit_ranges() as (first, stop), xp.loop(first, stop) as unit:
        taps = weights + xp.minimum(unit, p.filters - 1) * depth
        energy = xp.variable(xp.constant(0, FLOAT32, lanes))
        for at, count in runs.vectors(xp, depth, lanes):
            x = xp.astype(taps.load(at, lanes, count=count), FLOAT32)
            energy.value = xp.fma(x, x, energy.value)
        energies.store(unit, folded(energy.value, operator.add))
        with xp.when(_is_special(xp, taps, depth), likely=False):
            call.report(REDO)


def _is_special(xp: Lanes, taps: Pointer, depth: Value) -> Value:
    """Whether a filter has one tap, or only positive ones. The first few settle it for most."""
    lanes = xp.lanes(FLOAT32)
    at, nonzero, is_signed = xp.variable(0), xp.variable(0), xp.variable(xp.index(0) != 0)

    def is_ordinary() -> Value:
        return is_signed.value & (nonzero.value > 1)

    with xp.repeat(lambda: (at.value < depth) & ~is_ordinary()):
        x = xp.astype(taps.load(at.value, lanes, count=depth - at.value), FLOAT32)
        nonzero.value += xp.index(folded(xp.astype(x != 0, INT32), operator.add))
        is_signed.value |= xp.any(x < 0)
        at.value += lanes
    return (nonzero.value > 0) & ~is_ordinary()


class FilterMeter:
    def __init__(self, plan: ConvPlan, threads: int) -> None:
        self._count = round_up(plan.out_channels, current_target().lanes(FLOAT32))
        work = Work(self._count, self._count * plan.depth * FLOAT32.itemsize / READ_PER_NANOSECOND)
        sizes = FilterParams(plan.depth, plan.out_channels)
        self._launch = measure_filters(plan.right.dtype).bind(sizes, work.grouped(), threads)

    def measured(self, values: Array) -> tuple[Array, bool]:
        """Each filter's energy, and whether a bound on its sums is all that each promises."""
        energies = np.empty(self._count, FLOAT32)
        return energies, not self._launch.run(energies, contiguous(values))
