"""Running totals: short partial ones in registers, added to wide ones in memory."""

from functools import partial
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, is_bfloat16, is_float
from megarray.cpu.common.guard import OVERFLOW, Guard
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import concatenate, folded_to
from megarray.cpu.reduce.variant import ReduceVariant, stored
from megarray.cpu.runtime import REDO, Call
from megarray.formulas.reduction import SUMS, ReduceScales, combine, convert, identity, lift
from megarray.formulas.rounding import outside

SCALES = 0  # The kernel's first array holds a ``ReduceScales``.
NEAR_OVERFLOW = 2.0**123  # Up to 16 smaller float32 have a finite sum.


class TotalsParams(NamedTuple, Generic[Int]):
    capacity: Int
    elements: Int  # Each result takes so many elements.
    safe_bits: Int


class Totals:
    """The running totals of one tile, in scratch memory.

    float64 sums have no wider type, so what each addition rounds off is kept beside them.
    """

    def __init__(
        self, xp: Lanes, call: Call, p: TotalsParams[Value], variant: ReduceVariant, side: int
    ) -> None:
        self.xp, self.variant, self.lanes = xp, variant, xp.lanes(variant.total)
        self._call, self._elements, sums = call, p.elements, variant.mode in SUMS
        self.combine = partial(combine, xp, variant.mode)
        self.values = call.scratch(variant.total) + 2 * side * p.capacity
        self._errors = self.values + p.capacity if sums and variant.partial == FLOAT64 else None
        scale, zero, out_scale, out_zero, shift = map(call.array(SCALES, FLOAT64).load, range(5))
        self._scales = ReduceScales(scale, xp.index(zero), out_scale, xp.index(out_zero), shift)
        self.guard = None
        if sums and variant.may_wrap:
            self.guard = Guard(xp, p.safe_bits, variant.dtype, xp.lanes(variant.partial))

    def nothing(self, lanes: int) -> Value:
        """The partial total of no elements."""
        dtype = self.variant.partial
        return self.xp.constant(identity(self.variant.mode, dtype), dtype, lanes)

    def plus(self, partial: Value, elements: Value, count: Value | None = None) -> Value:
        """A partial total with one more element in each lane, or in the first ``count``."""
        xp, variant, scale, zero_point = self.xp, self.variant, None, None
        if variant.dtype.kind == "b":
            elements = xp.minimum(elements, 1)
        if self.guard:
            self.guard.see(self._first(count, elements, 0))
        if variant.conversion.quantized:
            scale = self._scales.scale
            zero_point = xp.astype(self._scales.zero_point, variant.partial)
        with xp.contracting():
            terms = lift(xp, elements, variant.mode, variant.partial, scale, zero_point)
            more = self.combine(partial, xp.astype(terms, variant.partial))
        return self._first(count, more, partial)

    def _first(self, count: Value | None, values: Value, others: Value | int) -> Value:
        """``values`` in the first ``count`` lanes or in all, and ``others`` in the rest."""
        if count is None:
            return values
        return self.xp.where(self.xp.lanes_between(0, count, values.size), values, others)

    def _report(self, bit: int, lanes: Value, count: Value | None = None) -> None:
        with self.xp.when(self.xp.any(self._first(count, lanes, 0)), likely=False):
            self._call.report(bit)

    def watch(self, total: Value, *partials: Value) -> None:
        """Report if ``total``, the sum of ``partials``, may have overflowed. A NaN is no cause."""
        xp, variant = self.xp, self.variant
        has_no_room = variant.dtype == FLOAT32 or is_bfloat16(variant.dtype)
        if has_no_room and variant.partial == FLOAT32 and variant.mode in SUMS:
            probe = folded_to(total, self.combine, xp.lanes(FLOAT32))
            with xp.when(~xp.all(xp.isfinite(probe)), likely=False):
                self._report(REDO, xp.abs(concatenate(partials)) > NEAR_OVERFLOW)

    def clear(self, count: Value) -> None:
        xp, dtype = self.xp, self.variant.total
        with xp.loop(0, count, self.lanes) as at:
            self.values.store(at, xp.astype(self.nothing(self.lanes), dtype))
            if self._errors:
                self._errors.store(at, xp.constant(0, dtype, self.lanes))

    def add(self, at: Value, partial: Value) -> None:
        """Take a vector of partial totals into the totals from ``at`` on."""
        before = self.values.load(at, partial.size)
        after = self.combine(before, term := self.xp.astype(partial, before.dtype))
        self.values.store(at, after)
        if self._errors:
            taken = after - before
            error = (before - (after - taken)) + (term - taken)
            self._errors.store(at, self._errors.load(at, term.size) + error)

    def is_open(self, at: Value, lanes: int) -> Value | bool:
        """Whether further elements can change the result whose totals start ``at`` this place."""
        if not self.variant.ends_early:
            return True
        found = self.values.load(at, lanes)
        return self.xp.all(found == 0 if self.variant.mode == "max" else found != 0)

    def settle(self, count: Value) -> None:
        """Make ``values`` final, after the last ``add``."""
        if self._errors:
            with self.xp.loop(0, count, self.lanes) as at:
                total = self.values.load(at, self.lanes)
                corrected = total + self._errors.load(at, self.lanes)
                self.values.store(at, self.xp.where(self.xp.isfinite(total), corrected, total))

    def results(self, total: Value, count: Value | None) -> Value:
        """What to store for complete totals, of which only ``count`` may be in use."""
        xp, variant, conversion = self.xp, self.variant, self.variant.conversion
        if variant.must_fit and conversion.quantized:
            self._report(OVERFLOW, outside(xp, total, conversion.encoding.dtype), count)
        has_fractions = is_float(variant.dtype) or conversion.quantized
        if variant.mode == "product" and variant.may_wrap:  # A larger product may be rounded.
            self._report(REDO, xp.abs(total) >= 2 << np.finfo(variant.partial).nmant, count)
        elif variant.mode == "product" and has_fractions and not variant.careful:
            self._report(REDO, xp.isnan(total), count)
        if variant.keeps_type:
            return xp.astype(total, stored(variant.dtype))
        return convert(xp, conversion, total, self._elements, self._scales)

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
