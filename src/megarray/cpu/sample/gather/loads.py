"""Filling registers from many places, with a load for each."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from megarray.arrays import INT64
from megarray.cpu.common.phases import UNIT, WORD
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import transposed_squares

Places = Callable[[int], Sequence[Pointer]]  # It gives a part's place for each of some registers.


class LaneLoader:
    """Make one before a loop, as it holds masks."""

    def __init__(self, xp: Lanes) -> None:
        self.xp, self.lanes = xp, xp.lanes(WORD)
        # LLVM would turn blends by masks that it knows into shuffles, which have fewer ports.
        steps = (1 << k for k in range(self.lanes.bit_length() - 1))
        self._is_high = {step: opaque(xp.arange(self.lanes) & step != 0) for step in steps}

    def _broadcast(self, place: Pointer, words: int) -> Value:
        xp = self.xp
        if words == 2:
            part = xp.splat(place.view(xp.uint64).load(), self.lanes // 2).view(WORD)
        else:
            part = place.view(WORD).load(0, words)[[i % words for i in range(self.lanes)]]
        blends = xp.target.blends_broadcasts and not xp.target.has_mask_registers
        return opaque(part) if blends else part

    def filled(self, places: Places, parts: Sequence[int]) -> list[Value]:
        """Registers that consist of equally long ``parts``."""
        words = self.lanes // len(parts)

        def merged(parts: Sequence[int]) -> Iterator[Value]:
            if not (half := len(parts) // 2):
                return (self._broadcast(place, words) for place in places(parts[0]))
            low, high = list(merged(parts[:half])), merged(parts[half:])
            is_high = self._is_high[half * words]
            return (self.xp.where(is_high, b, a) for a, b in zip(low, high, strict=True))

        return list(merged(parts))

    def load(self, places: Places, nbytes: int) -> list[list[Value]]:
        """For each of a lane's places, registers that hold 4, 8 or 16 bytes from every lane's.

        They are so ordered that ``words_of`` moves nothing from one unit of a register to another.
        """
        count, lanes = nbytes // WORD.itemsize, range(self.lanes)
        parts = ([i for i in lanes if i % 4 * nbytes // UNIT == k] for k in range(count))
        return [[*own] for own in zip(*(self.filled(places, own) for own in parts), strict=True)]


def offset_reader(offsets: Pointer) -> Callable[[int], Value]:
    """A function that gives any of some offsets. Loads are scarce, so two of 32 bits share one."""
    if offsets.dtype == INT64:
        return offsets.load
    pair = cache(lambda k: opaque(offsets.view(INT64).load(k)))
    return lambda k: pair(k // 2) >> 32 if k % 2 else pair(k // 2) << 32 >> 32


def words_of(registers: Sequence[Value]) -> list[Value]:
    """A vector for each word that the lanes have in ``LaneLoader.load``'s registers."""
    words = [register.view(WORD) for register in registers]
    if len(words) != 2:
        return list(transposed_squares(words))
    lanes = words[0].size
    order = [i // 4 * 4 + i % 2 * 2 + i // 2 % 2 * lanes for i in range(lanes)]
    return [words[0].shuffle(words[1], [i + word for i in order]) for word in range(2)]
