"""The choice of an implementation for a plan, and of an allocator for its result."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from megarray.arrays import Array
from megarray.cpu.common import results
from megarray.devices import HOST, Place
from megarray.plans.base import Kernel, Plan, Write
from megarray.plans.composite import CompositePlan

# Each of these packages has a module for each ``Plan.family`` that it speeds up.
TUNED = {"numpy": "cpu", "cupy": "cuda"}
MAX_RESULT_BYTES = 2**46
TRIAL_BYTES = 2**26  # Room for a larger result is tried before a kernel is prepared for it.


def select(plan: Plan, place: Place, threads: int, kernels: bool) -> Kernel:
    """The tuned kernel that takes ``plan``, or else its array API implementation."""
    from importlib.util import find_spec  # This import would slow ``import megarray``.

    if isinstance(plan, CompositePlan):
        inner = partial(select, place=place, threads=threads, kernels=kernels)
        kernel: Kernel = import_module(f"megarray.composite.{plan.family}").prepare(
            plan, inner, place
        )
        return kernel
    if kernels and place.library in TUNED and not plan.is_empty:
        name = f"megarray.{TUNED[place.library]}.{plan.family}"
        tuned = import_module(name).prepare(plan, threads) if find_spec(name) else None
        if tuned:
            return tuned
    generic = import_module("megarray.generic").prepare(plan)
    if place.library == "cupy":
        return generic._replace(write=partial(_on_plain_bools, generic.write))
    return generic


def _on_plain_bools(write: Write, out: Array, *operands: Any) -> None:
    """CuPy's own kernels take for granted that the byte of each bool is 0 or 1."""
    write(out, *[x.view(np.uint8) != 0 if _is_bool(x) else x for x in operands])


def _is_bool(x: Any) -> bool:
    return getattr(x, "dtype", None) == np.bool_


def allocator(plan: Plan, place: Place) -> Callable[[], Array] | None:
    """A function that makes an empty result, unless only an operand can tell its library."""
    if place.library == "cupy":
        return partial(import_module("cupy").empty, plan.out_shape, plan.out_dtype)
    return results.allocator(plan.out_shape, plan.out_dtype) if place == HOST else None


def check_room(op: str, plan: Plan, place: Place) -> None:
    """Refuse an impossible result before a kernel builds tables that grow with it."""
    if math.prod(filter(None, plan.out_shape)) * plan.out_dtype.itemsize > MAX_RESULT_BYTES:
        raise ValueError(
            f"{op}: a result of shape {plan.out_shape} would pass the limit of "
            f"{MAX_RESULT_BYTES >> 40} TiB; ask for a smaller one"
        )
    nbytes = math.prod(plan.out_shape) * plan.out_dtype.itemsize
    if place == HOST and nbytes > TRIAL_BYTES:
        try:
            np.empty(nbytes, np.uint8)  # This reserves addresses, and touches no page.
        except MemoryError:
            raise MemoryError(
                f"{op}: a result of shape {plan.out_shape} needs {nbytes / 2**30:.1f} GiB, more "
                f"than this process can have; ask for a smaller one, or pass a Dask array"
            ) from None
