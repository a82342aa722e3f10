"""Running sums in registers, whose round-off does not grow with their length."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.opaque import opaque
from megarray.plans.products import MAX_FLOAT_TERMS, ProductPlan

Item = TypeVar("Item")


def in_rows(items: list[Item], width: int) -> list[list[Item]]:
    return [items[first : first + width] for first in range(0, len(items), width)]


def is_long(plan: ProductPlan, terms: int) -> bool:
    """Whether one lane may not take so many terms in a row."""
    return not plan.is_exact and terms > MAX_FLOAT_TERMS


class RunningSums:
    """``totals`` are for a loop to add to, ``terms`` each in every step.

    If the sums are ``long``, they are moved to the stack whenever they have taken enough.
    """

    def __init__(self, xp: Lanes, starts: Iterable[Value], long: bool, terms: int = 1) -> None:
        self._xp, self.totals = xp, [xp.variable(start) for start in starts]
        self._earlier = []
        if long:
            self._steps = max(1, MAX_FLOAT_TERMS // terms)
            self._left, first = xp.variable(self._steps), self.totals[0].value
            self._zero = xp.constant(0, first.dtype, first.size)
            slots = opaque(xp.stack(first.dtype, len(self.totals) * first.size))
            self._earlier = [slots + i * first.size for i in range(len(self.totals))]
            for slot in self._earlier:
                slot.store(0, self._zero)

    def end_step(self) -> None:
        if not self._earlier:
            return
        self._left.value -= 1
        with self._xp.when(self._left.value == 0, likely=False):
            self._set_aside()
            self._left.value = self._steps

    @contextmanager
    def loop(self, stop: Value, step: Value, steps: Value | None = None) -> Iterator[Value]:
        """A loop from 0 whose steps need no ``end_step``, and so keep a register free.

        Long sums are set aside after so many ``steps``, if that is given.
        """
        xp = self._xp
        if not self._earlier:
            with xp.loop(0, stop, step) as at:
                yield at
            return
        span = step * (self._steps if steps is None else steps)
        with xp.loop(0, stop, span) as first:
            with xp.loop(first, xp.minimum(first + span, stop), step) as at:
                yield at
            self._set_aside()

    def _set_aside(self) -> None:
        for slot, total, value in zip(self._earlier, self.totals, self.values(), strict=True):
            slot.store(0, value)
            total.value = self._zero

    def values(self) -> list[Value]:
        values = [total.value for total in self.totals]
        if not self._earlier:
            return values
        return [slot.load(0, x.size) + x for slot, x in zip(self._earlier, values, strict=True)]
