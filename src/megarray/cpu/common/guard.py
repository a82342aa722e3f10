"""Finding integers that are past a plan's ``safe_magnitude``, as a kernel reads them."""

import operator
from typing import Any

import numpy as np

from megarray.arrays import DType
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.shuffles import concatenate, folded_to
from megarray.cpu.runtime import REDO, Call
from megarray.plans.base import Write

OVERFLOW = 2 * REDO  # This bit of a status says that a result does not fit its type.


def safe_bits(safe_magnitude: int) -> int:
    """The parameter that a ``Guard`` takes."""
    return max(safe_magnitude.bit_length() - 1, 0)


def redo_with(exact: Write, *arguments: Any) -> int:
    """The careful step after a ``Guard``, from a kernel that is exact and raises by itself."""
    exact(*arguments)
    return 0


class Guard:
    """Collects the bits of all elements in a register. Make it before the kernel's tasks."""

    def __init__(self, xp: Lanes, bits: Value, dtype: DType, lanes: int) -> None:
        self._xp, self._lanes, self._unsigned = xp, lanes, np.dtype(f"u{dtype.itemsize}")
        self._limit, self._is_signed = 1 << xp.astype(bits, self._unsigned), dtype.kind == "i"
        self._vector, self._scalar = (
            xp.variable(xp.constant(0, self._unsigned, size)) for size in (lanes, None)
        )

    def see(self, elements: Value) -> None:
        """Take a scalar, or a vector of any power of two of lanes."""
        bits = elements.view(self._unsigned)
        bits = bits + self._limit if self._is_signed else bits
        if not bits.size:
            self._scalar.value |= bits
            return
        bits = folded_to(bits, operator.or_, self._lanes)
        self._vector.value |= concatenate([bits] * (self._lanes // bits.size))

    def report(self, call: Call) -> None:
        """After the kernel's tasks, ask for ``REDO`` if any element was too large."""
        xp, bits = self._xp, self._vector.value | self._scalar.value
        call.report(xp.where(xp.any(bits >> int(self._is_signed) >= self._limit), REDO, 0))
