"""The choice of implementation for a plan."""

from importlib import import_module
from typing import Any

import numpy as np

from megarray.devices import Place
from megarray.plans.base import Kernel, Plan

# Each of these packages has a module for each ``Plan.family`` that it speeds up.
TUNED = {"numpy": "cpu", "cupy": "cuda"}


def select(plan: Plan, place: Place, threads: int, kernels: bool) -> Kernel:
    """The tuned kernel that takes ``plan``, or else its array API implementation."""
    from importlib.util import find_spec  # here, to keep ``import megarray`` quick

    if kernels and place.library in TUNED and not plan.is_empty:
        name = f"megarray.{TUNED[place.library]}.{plan.family}"
        tuned = import_module(name).prepare(plan, threads) if find_spec(name) else None
        if tuned:
            return tuned
    generic = import_module("megarray.generic").prepare(plan)
    if place.library == "cupy":
        return generic._replace(run=lambda *operands: generic.run(*map(_zero_or_one, operands)))
    return generic


def _zero_or_one(x: Any) -> Any:
    """A bool array of any bytes as one of 0 and 1, which CuPy's own kernels take for granted."""
    return x.view(np.uint8) != 0 if getattr(x, "dtype", None) == np.bool_ else x
