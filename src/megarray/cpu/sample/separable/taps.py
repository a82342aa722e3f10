"""Tables of taps, and the sums over them."""

from collections.abc import Callable

from megarray.arrays import FLOAT32, INT32
from megarray.cpu.jit import Lanes, Pointer, Value, Variable

COUNT, LOWEST, LAST = range(3)  # These are the words of a block's first vector.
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

    @property
    def last(self) -> Value:
        """The highest pixel of the whole table. Only its first block has this."""
        return self.xp.index(self.at.load(LAST))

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
    first, lanes = xp.variable(0), xp.lanes(FLOAT32)
    results: list[Variable] = []

    def has_more() -> Value:
        start = first.value
        totals = [xp.variable(x) for x in add(start, None)]
        with xp.loop(start + step, xp.minimum(start + TAPS_PER_SUM, count), step) as tap:
            for total, x in zip(totals, add(tap, [t.value for t in totals]), strict=True):
                total.value = x
        results.extend(xp.variable(xp.astype(total.value, FLOAT32)) for total in totals)
        with xp.when(count > TAPS_PER_SUM, likely=False):
            kept = xp.stack(FLOAT32, len(results) * lanes)  # Memory spares the registers.
            for i, result in enumerate(results):
                result.value += xp.where(start > 0, kept.load(i * lanes, lanes), 0.0)
                kept.store(i * lanes, result.value)
        return start + TAPS_PER_SUM < count

    with xp.repeat(has_more):
        first.value += TAPS_PER_SUM
    return [result.value for result in results]
