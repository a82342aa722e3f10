"""Combining several vectors at once, for reductions and pooling."""

import operator
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from megarray.arrays import is_float
from megarray.cpu.jit import Lanes, Value
from megarray.formulas.reduction import EXTREMES, combine


def combined(xp: Lanes, mode: str, values: Sequence[Value]) -> Value:
    """``combine`` over all ``values``."""
    first, *others = values
    loses_nan = mode in EXTREMES and is_float(first.dtype) and not xp.target.extremes_keep_nan
    if loses_nan and len(others) > 1:
        # One instruction keeps a NaN of its first operand, and one finds those of two more.
        beats = operator.gt if mode == "max" else operator.lt
        rival = reduce(lambda a, b: xp.where(beats(b, a), b, a), others)
        best = xp.where(beats(rival, first), rival, first)
        nan = xp.constant(-1, np.dtype(f"i{first.dtype.itemsize}")).view(first.dtype)
        return xp.where(reduce(operator.or_, map(xp.isnan, others)), nan, best)
    with xp.contracting():
        return reduce(partial(combine, xp, mode), values)
