"""Tables of taps, and the sums over them."""

from collections.abc import Callable

from megarray.arrays import FLOAT32, INT32
from megarray.cpu.jit import Lanes, Pointer, Value

COUNT, LOWEST = range(2)  # These are the words of a block's first vector.
HEAD_VECTORS = 3
TAPS_PER_SUM = 64  # A longer sum could overflow int32, or lose a 16-bit level in float32.


def block_bytes(taps: int, vector_bytes: int) -> int:
    """The room for a block of up to ``taps``, and for one more that fills the last pair."""
    return (HEAD_VECTORS + 2 * (taps + 1)) * vector_bytes


class Taps:
    """A block of a table: the pixels and weights of as many outputs as a register has lanes.

    Each output has ``count`` taps, of which any may weigh 0. Its pixels lie from the block's
    ``lowest`` to its own entry in ``highest``, which never falls from one output to the next.
    """

    def __init__(self, xp: Lanes, at: Pointer) -> None:
        self.xp, self.at, self.lanes = xp, at.view(INT32), xp.lanes(FLOAT32)
        self.highest = self.at + self.lanes
        self.gains = (self.at + 2 * self.lanes).view(FLOAT32)  # The vertical pass keeps these.

    @property
    def count(self) -> Value:
        return self.xp.index(self.at.load(COUNT))

    @property
    def lowest(self) -> Value:
        return self.xp.index(self.at.load(LOWEST))

    def describe(self, count: Value, lowest: Value, highest: Value) -> None:
        self.at.store(COUNT, count)
        self.at.store(LOWEST, lowest)
        self.highest.store(0, highest)

    def pixels(self, tap: Value | int) -> Pointer:
        return self.at + (HEAD_VECTORS + 2 * tap) * self.lanes

    def weights(self, tap: Value | int) -> Pointer:
        return (self.pixels(tap) + self.lanes).view(FLOAT32)

    @property
    def following(self) -> Pointer:
        """The table's next block."""
        return self.pixels(self.count).view(self.xp.uint8)


# It adds the tap of this number to each total. Without totals it starts them.
AddTap = Callable[[Value, list[Value] | None], list[Value]]


def summed(xp: Lanes, count: Value, add: AddTap, step: int = 1) -> list[Value]:
    """The float32 totals of ``count`` taps, of which ``add`` takes ``step`` at a time."""

    def part(first: Value) -> list[Value]:
        totals = [xp.variable(x) for x in add(first, None)]
        with xp.loop(first + step, xp.minimum(first + TAPS_PER_SUM, count), step) as tap:
            for total, x in zip(totals, add(tap, [t.value for t in totals]), strict=True):
                total.value = x
        return [xp.astype(total.value, FLOAT32) for total in totals]

    totals = [xp.variable(x) for x in part(xp.index(0))]
    with xp.when(count > TAPS_PER_SUM, likely=False):
        kept = xp.stack(FLOAT32, len(totals) * (lanes := xp.lanes(FLOAT32)))  # It spares registers.
        for i, total in enumerate(totals):
            kept.store(i * lanes, total.value)
        with xp.loop(TAPS_PER_SUM, count, TAPS_PER_SUM) as first:
            for i, x in enumerate(part(first)):
                kept.store(i * lanes, kept.load(i * lanes, lanes) + x)
        for i, total in enumerate(totals):
            total.value = kept.load(i * lanes, lanes)
    return [total.value for total in totals]
