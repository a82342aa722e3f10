"""Choosing a kernel from an ordered table."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Generic, NamedTuple, TypeVar

from megarray.plans.base import Kernel, Plan, Write

AnyPlan = TypeVar("AnyPlan", bound=Plan)

# Tests and benchmarks name an entry here to have it take every plan that it supports.
forced: ContextVar[str | None] = ContextVar("megarray_algorithm", default=None)


class Algorithm(NamedTuple, Generic[AnyPlan]):
    """An entry is right where it ``supports`` a plan, and beats later ones where ``preferred``.

    ``prepare`` takes a thread count too, and gives None if it would need too much scratch. An entry
    without it leaves the plan to the array API.
    """

    name: str
    supports: Callable[[AnyPlan], bool]
    preferred: Callable[[AnyPlan], bool]
    prepare: Callable[[AnyPlan, int], Write | None] | None


def always(plan: Plan) -> bool:
    return True


def choose(table: Sequence[Algorithm[AnyPlan]], plan: AnyPlan, threads: int) -> Kernel | None:
    """The first entry that is preferred for ``plan`` and can run it."""
    wanted = forced.get()
    for name, supports, preferred, prepare in table:
        if supports(plan) and (preferred(plan) if wanted is None else name == wanted):
            if prepare is None:
                return None
            if write := prepare(plan, threads):
                return Kernel(name, write)
    return None
