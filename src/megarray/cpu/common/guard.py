"""Finding integers that are past a plan's ``safe_magnitude``, as a kernel reads them."""

import operator

import numpy as np

from megarray.arrays import DType
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.shuffles import concatenate, folded_to
from megarray.cpu.runtime import Call


def guard_numbers(safe_magnitude: int) -> dict[str, int]:
    """The parameters that a ``Guard`` reads."""
    return {"safe_bits": max(safe_magnitude.bit_length() - 1, 0)}


class Guard:
    """Collects the bits of all elements in a register. Make it before the kernel's tasks."""

    def __init__(self, xp: Lanes, call: Call, dtype: DType, lanes: int) -> None:
        self._xp, self._lanes, self._unsigned = xp, lanes, np.dtype(f"u{dtype.itemsize}")
        self._limit = 1 << xp.astype(call.integer("safe_bits"), self._unsigned)
        self._is_signed = dtype.kind == "i"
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

    def found_unsafe(self) -> Value:
        """Whether any element so far was too large. Ask after the kernel's tasks."""
        bits = self._vector.value | self._scalar.value
        return self._xp.any(bits >> int(self._is_signed) >= self._limit)
