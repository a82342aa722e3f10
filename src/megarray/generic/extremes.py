"""The minimum and the maximum in the array API."""

from collections.abc import Callable, Sequence

from megarray.arrays import Array, namespace
from megarray.generic import reduce
from megarray.plans.reduce import ExtremesPlan


def stacked(runs: Sequence[Callable[..., Array]]) -> Callable[..., Array]:
    """One run for all ``sides`` of a plan, from a run for each."""
    return lambda x: namespace(x).stack([run(x) for run in runs])


def prepare(plan: ExtremesPlan) -> Callable[..., Array]:
    return stacked([reduce.prepare(side) for side in plan.sides])
