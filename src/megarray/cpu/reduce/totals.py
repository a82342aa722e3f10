"""Running totals: short partial ones in registers, added to wide ones in memory."""

from functools import partial

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64
from megarray.cpu.common.guard import Guard
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import concatenate, folded_to
from megarray.cpu.reduce.arithmetic import SUMS, Arithmetic, stored
from megarray.cpu.reduce.combining import combined
from megarray.cpu.runtime import Call
from megarray.formulas.reduction import ReduceScales, combine, convert, identity, lift
from megarray.formulas.rounding import outside

SOURCE, RESULT, KEPT, REDUCED, SIGNALS, PARTIALS = range(6)  # the kernel's arrays
STATUS, ARRIVALS = range(2)  # the signals: a status, then a counter for each shared tile

NEAR_OVERFLOW = 2.0**123  # up to 16 smaller float32 have a finite sum


class Totals:
    """The running totals of one tile, in scratch memory.

    float64 sums have no wider type, so what each addition rounds off is kept beside them.
    """

    def __init__(self, xp: Lanes, call: Call, how: Arithmetic, side: int = 0) -> None:
        self.xp, self.how, self.lanes = xp, how, xp.lanes(how.total)
        self.combine = partial(combine, xp, how.mode)
        capacity = call.integer("capacity")
        self.values = call.scratch(how.total) + 2 * side * capacity
        compensates = how.partial == FLOAT64 and how.mode in SUMS
        self._errors = self.values + capacity if compensates else None
        self._status = call.array(SIGNALS, xp.int64) + STATUS
        self._numbers = ReduceScales(
            call.number("scale", FLOAT64),
            call.integer("zero_point"),
            call.number("out_scale", FLOAT64),
            call.integer("out_zero_point"),
        )
        self._guard, self._count = None, call.integer("elements")
        if how.checks_elements:
            self._guard = Guard(xp, call, how.dtype, xp.lanes(how.partial))

    def nothing(self, lanes: int) -> Value:
        """The partial total of no elements."""
        return self.xp.constant(identity(self.how.mode, self.how.partial), self.how.partial, lanes)

    def plus(self, partial: Value, elements: Value, count: Value | None = None) -> Value:
        """A partial total with one more element in each lane, or in the first ``count``."""
        xp, how = self.xp, self.how
        if how.dtype.kind == "b":
            elements = xp.minimum(elements, 1)
        if self._guard:
            self._guard.see(self._first(count, elements, 0))
        scale = zero_point = None
        if how.conversion.quantized:
            scale = self._numbers.scale
            zero_point = xp.astype(self._numbers.zero_point, how.partial)
        with xp.contracting():
            terms = lift(xp, elements, how.mode, how.partial, scale, zero_point)
            more = self.combine(partial, xp.astype(terms, how.partial))
        return self._first(count, more, partial)

    def _first(self, count: Value | None, values: Value, others: Value | int) -> Value:
        """``values`` in the first ``count`` lanes or in all, and ``others`` in the rest."""
        if count is None:
            return values
        return self.xp.where(self.xp.lanes_between(0, count, values.size), values, others)

    def plus_pair(self, partial: Value, elements: Value) -> Value:
        """``plus`` for twice as many elements, where the arithmetic ``takes_pairs``."""
        terms, lanes = self.xp.astype(elements, self.how.partial), partial.size
        return combined(self.xp, self.how.mode, [partial, terms[:lanes], terms[lanes:]])

    def watch(self, total: Value, *partials: Value) -> None:
        """Report if ``total``, the sum of ``partials``, may have overflowed. A NaN is no cause."""
        xp, how = self.xp, self.how
        if how.dtype == how.partial == FLOAT32 and how.mode in SUMS:
            probe = folded_to(total, self.combine, xp.lanes(FLOAT32))
            with xp.when(~xp.all(xp.isfinite(probe)), likely=False):
                self._report(xp.abs(concatenate(partials)) > NEAR_OVERFLOW)

    def close(self) -> None:
        """Report what the tasks of this thread have met."""
        if self._guard:
            self._report(self._guard.found_unsafe())

    def _report(self, lanes: Value, count: Value | None = None) -> None:
        if count is not None:
            lanes = lanes & self.xp.lanes_between(0, count, lanes.size)
        with self.xp.when(self.xp.any(lanes), likely=False):
            self._status.store(0, 1)

    def clear(self, count: Value) -> None:
        xp, how = self.xp, self.how
        with xp.loop(0, count, self.lanes) as at:
            self.values.store(at, xp.constant(identity(how.mode, how.total), how.total, self.lanes))
            if self._errors:
                self._errors.store(at, xp.constant(0, how.total, self.lanes))

    def add(self, at: Value, part: Value) -> None:
        """Take a vector of partial totals into the totals from ``at`` on."""
        before, part = self.values.load(at, part.size), self.xp.astype(part, self.how.total)
        after = self.combine(before, part)
        self.values.store(at, after)
        if self._errors:
            taken = after - before
            error = (before - (after - taken)) + (part - taken)
            self._errors.store(at, self._errors.load(at, part.size) + error)

    def is_open(self, at: Value, lanes: int) -> Value | bool:
        """Whether further elements can change the result whose totals start ``at`` this place."""
        if not self.how.ends_early:
            return True
        found = self.values.load(at, lanes)
        return self.xp.all(found == 0 if self.how.mode == "max" else found != 0)

    def settle(self, count: Value) -> None:
        """Make ``values`` final, after the last ``add``."""
        if self._errors:
            xp = self.xp
            with xp.loop(0, count, self.lanes) as at:
                total = self.values.load(at, self.lanes)
                corrected = total + self._errors.load(at, self.lanes)
                self.values.store(at, xp.where(xp.isfinite(total), corrected, total))

    def results(self, total: Value, count: Value | None) -> Value:
        """What to store for complete totals, of which only ``count`` may be real."""
        xp, how = self.xp, self.how
        if how.must_fit and how.conversion.quantized:
            self._report(outside(xp, total, how.conversion.encoding.dtype), count)
        has_fractions = how.dtype.kind == "f" or how.conversion.quantized
        if how.mode == "product" and how.may_wrap:
            self._report(xp.abs(total) >= 2 << np.finfo(how.partial).nmant, count)  # may be rounded
        elif how.mode == "product" and has_fractions and not how.careful:
            self._report(xp.isnan(total), count)
        if how.keeps_type:
            return xp.astype(total, stored(how.dtype))
        return convert(xp, how.conversion, total, self._count, self._numbers)

    def store(self, out: Pointer, step: Value, count: Value) -> None:
        """Write ``count`` results, ``step`` elements apart."""
        xp, lanes = self.xp, self.lanes
        staging = xp.stack(out.dtype, lanes)
        with xp.loop(0, count, lanes) as at:
            left = count - at
            results = self.results(self.values.load(at, lanes), left)
            with xp.branch((step == 1) & (left >= lanes)) as (whole, scattered):
                with whole:
                    out.store(at, results)
                with scattered:
                    staging.store(0, results)
                    with xp.loop(0, xp.minimum(left, lanes)) as lane:
                        out.store((at + lane) * step, staging.load(lane))
