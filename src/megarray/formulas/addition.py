"""The sum of two quantized elements."""

from typing import Any

from megarray.arrays import INT32, Array, Namespace, cast
from megarray.formulas.epilogue import Scales, finish, store
from megarray.plans.products import Epilogue


def real_sum(
    xp: Namespace, epilogue: Epilogue, a: Array, b: Array, a_zero: Any, scales: Scales
) -> Array:
    """The stored sum of two levels, for a result that is no runtime's. ``a_zero`` is an integer."""
    value = finish(xp, epilogue, cast(xp, a, INT32) - a_zero, None, b, scales)
    return store(xp, epilogue, value, scales)
