"""The last steps to 8-bit levels: from int32, from an estimate's bits, or from floats."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from megarray.arrays import INT32, DType
from megarray.cpu.common import ties
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.targets.packs import can_pack, narrowed
from megarray.formulas.rounding import clamp

# Adding this to a float32 rounds it, with ties to even, and leaves the integer in the low bits.
ROUNDER = 1.5 * 2**23
ROUNDER_BITS = int(np.float32(ROUNDER).view(np.int32))


class Narrower:
    """Saturates to the levels from ``low`` to ``high``, which ``is_full`` says are all of dtype."""

    def __init__(self, xp: Lanes, dtype: DType, low: Value, high: Value, is_full: bool) -> None:
        self._xp, self._dtype = xp, dtype
        self._limits = [xp.astype(x, INT32) for x in (low, high)]
        self._registers_of_limits = []
        if can_pack(xp.target) and dtype.itemsize == 1 and not is_full:
            # LLVM would spread each over a register again for every store.
            stored = (xp.splat(xp.astype(x, dtype), xp.lanes(dtype)) for x in self._limits)
            self._registers_of_limits = [*map(opaque, stored)]

    def _registers(self, x: Value) -> list[Value] | None:
        """The parts of ``x``, if it has as many as the target packs at once."""
        lanes = self._xp.lanes(INT32)
        if not can_pack(self._xp.target) or x.size not in (2 * lanes, 4 * lanes):
            return None
        return [x[first : first + lanes] for first in range(0, x.size, lanes)]

    def _packed(self, registers: list[Value]) -> Value:
        xp, stored = self._xp, narrowed(self._xp, registers, self._dtype)
        limits = (x[: stored.size] for x in self._registers_of_limits)
        return clamp(xp, stored, *limits) if self._registers_of_limits else stored

    def nearest(self, value: Value, zero_point: Value | int = 0) -> Value:
        """The stored levels of float32 other than NaN, with ties to even before ``zero_point``."""
        xp, bits, base = self._xp, (value + ROUNDER).view(INT32), ROUNDER_BITS - zero_point
        if registers := self._registers(bits):  # The bits of a negative sum would wrap.
            return self._packed([xp.maximum(part, 0) - base for part in registers])
        return xp.astype(clamp(xp, bits, *(x + base for x in self._limits)) - base, self._dtype)

    def estimated(
        self, estimate: Value, exactly: Callable[[], Value], margin: Value | int = ties.TIE_MARGIN
    ) -> Value:
        """The stored levels of an estimate (see ``ties``), or near a tie those of ``exactly``."""
        xp, bits = self._xp, estimate.view(INT32)
        if registers := self._registers(bits):
            levels = self._packed([ties.levels(part) for part in registers])
            # Held as it is, each mask guards the next test, which then needs no joining.
            clear = (ties.clearance(part, margin) != 0 for part in registers)
            is_near_tie = ~xp.all(reduce(lambda a, b: opaque(a & b), clear))
        else:
            bits = clamp(xp, bits, *map(ties.bits_of, self._limits))
            levels = xp.astype(ties.levels(bits), self._dtype)
            is_near_tie = xp.any(ties.clearance(bits, margin) == 0)
        result = xp.variable(levels)
        with xp.when(is_near_tie, likely=False):
            result.value = exactly()
        return result.value
