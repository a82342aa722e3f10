"""Adding a bias so large that the total may pass int32, without leaving 32-bit lanes.

Quantizers give such biases to channels whose weights are nearly zero. All but the lowest bits of
one are a float32, so adding them to the rest as floats rounds the true total once.
"""

from typing import NamedTuple

from megarray.arrays import FLOAT32, INT32
from megarray.cpu.jit import Lanes, Value

LOW_BITS = 255
MAX_SUM = 2**29 - 1 - LOW_BITS
LARGE = 3 * 2**29  # No smaller bias takes such a sum past int32, and no larger one below 2^30.
EXACT_SUM = 2**24 - LOW_BITS  # Up to here, a sum with the low bits is a float32.
# A longer sum loses these bits to an odd next one, which keeps the rounding of a total over 2^30.
STICKY_BITS = 31


class Excess(NamedTuple):
    """The part of each channel's bias that does not join the integer sum. Most are 0."""

    value: Value
    dropped: Value | None  # These bits of a long sum are folded into the next.

    @staticmethod
    def split(xp: Lanes, bias: Value, long_sums: bool) -> tuple[Value, "Excess"]:
        """The part of ``bias`` that can be added as an int32, and the rest."""
        is_large, zero = (bias > LARGE) | (bias < -LARGE), xp.constant(0, INT32)
        high = xp.where(is_large, bias & ~LOW_BITS, zero)
        dropped = xp.where(is_large, STICKY_BITS, zero) if long_sums else None
        return bias - high, Excess(xp.astype(high, FLOAT32), dropped)

    def rounded(self, xp: Lanes, total: Value) -> Value:
        """The float32 that is nearest to ``total`` plus this."""
        if self.dropped is not None:
            total = (total | (total & self.dropped) + self.dropped) & ~self.dropped
        return xp.astype(total, FLOAT32) + self.value
