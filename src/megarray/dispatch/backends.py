"""The choice of implementation for a plan."""

from importlib import import_module
from importlib.util import find_spec

from megarray.devices import Place
from megarray.plans.base import Kernel, Plan

# Each of these packages has a module for each ``Plan.family`` that it speeds up.
TUNED = {"numpy": "cpu", "cupy": "cuda"}


def select(plan: Plan, place: Place, threads: int, kernels: bool) -> Kernel:
    """The tuned kernel that takes ``plan``, or else its array API implementation."""
    if kernels and place.library in TUNED and not plan.is_empty:
        name = f"megarray.{TUNED[place.library]}.{plan.family}"
        tuned = import_module(name).prepare(plan, threads) if find_spec(name) else None
        if tuned:
            return tuned
    return import_module("megarray.generic").prepare(plan)
