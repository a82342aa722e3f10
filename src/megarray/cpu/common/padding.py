"""Staging a row of an image together with the padding on either side."""

from collections.abc import Callable

from megarray.cpu.jit import Lanes, Value
from megarray.formulas.rounding import clamp

Run = Callable[[Value, Value], None]  # A run is given the first place and the one after its last.


class PaddedRow:
    """``count`` places, the first of which lies at ``left`` in a row of ``width``."""

    def __init__(self, xp: Lanes, left: Value, width: Value, count: Value) -> None:
        self._xp, self.count = xp, count
        self.start = clamp(xp, -left, 0, count)
        self.stop = clamp(xp, width - left, self.start, count)

    @property
    def is_interior(self) -> Value:
        return self.stop - self.start == self.count

    def stage(self, y: Value, height: Value, copy: Run, pad: Run) -> None:
        """Fill the places from left to right, so each run may overrun. ``y`` may lie outside."""
        stop = self._xp.where((y >= 0) & (y < height), self.stop, self.start)
        pad(self._xp.index(0), self.start)
        copy(self.start, stop)
        pad(stop, self.count)
