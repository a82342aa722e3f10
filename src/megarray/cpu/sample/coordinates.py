"""What a coordinate source is: it gives the positions in the image that a tile's pixels read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from megarray.arrays import FLOAT64, INT32, Array
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.sample.gather.variant import WHOLE, GatherVariant
from megarray.cpu.sample.patches import Patches
from megarray.cpu.sample.pixels import Image
from megarray.formulas import borders, interpolation

NEAR = 2.0**26  # Larger coordinates are left to the careful kernel.


class Positions(NamedTuple):
    """For x and for y, the base position as int32, and the fraction after it.

    A variant in ``fixed_point`` has int32 fractions too, which are in units of 1 / ``WHOLE``.
    """

    bases: list[Value]
    fractions: list[Value]
    invalid: Value | None = None  # These lanes' coordinates are not finite.


Walk = Callable[[Value, Value], Positions]  # A walk is given each record's x and y, in order.
Bounds = Sequence[tuple[Value, Value]]  # They are the lowest and highest base, for x and for y.


class Coordinates(ABC):
    """The coordinates of the tile at (left, top). ``operand`` is its output's part of the array."""

    def __init__(
        self, xp: Lanes, variant: GatherVariant, operand: Pointer, left: Value, top: Value
    ) -> None:
        self.xp, self.variant, self.left, self.top = xp, variant, left, top

    @staticmethod
    @abstractmethod
    def prepare(operand: Array) -> tuple[Array, bool]:
        """A call's operand as a dense array, and whether it is axis-aligned."""

    @abstractmethod
    def at(self, x: Value, y: Value) -> list[Value]:
        """The float64 coordinates of output pixels."""

    @abstractmethod
    def is_near(self, right: Value, bottom: Value) -> Value:
        """Whether all coordinates up to an output column and row are finite and ``NEAR``."""

    @abstractmethod
    def is_outside(self, xs: Sequence[Value], ys: Sequence[Value], image: Image) -> Value:
        """Whether no tap of the pixels between two columns and two rows can touch the image."""

    @abstractmethod
    def walk(self, x: Value, y: Value, rows: Value) -> tuple[Walk, Bounds]:
        """The quickest way through ``rows`` near records from (x, y) down. Bounds may be empty."""

    def patches(self) -> Patches:
        """The positions of ``walk``, bit for bit, as windows take them."""
        return Patches(self)

    def _split(self, x: Value, y: Value, down: bool = False) -> tuple[list[Value], list[Value]]:
        """The bases, still as floats, and the fractions of a register of pixels."""
        xp, variant = self.xp, self.variant
        run = xp.arange(variant.lanes, FLOAT64) + xp.astype(y if down else x, FLOAT64)
        coordinates = self.at(x, run) if down else self.at(run, y)
        bases = [interpolation.base_position(xp, c, variant.taps) for c in coordinates]
        pairs = zip(coordinates, bases, strict=True)
        return bases, [xp.astype(c - base, variant.compute_dtype) for c, base in pairs]

    def exact(self, x: Value, y: Value, *, down: bool = False) -> Positions:
        """The positions of a register of near pixels, across or ``down`` from (x, y)."""
        bases, fractions = self._split(x, y, down)
        if self.variant.fixed_point:
            fractions = [self.xp.astype(self.xp.fma(f, WHOLE, 0.5), INT32) for f in fractions]
        return Positions([self.xp.astype(base, INT32) for base in bases], fractions)

    def far(self, image: Image, x: Value, y: Value) -> Positions:
        """The positions for coordinates of any size, which it brings near the image."""
        xp, border, (bases, fractions) = self.xp, self.variant.border, self._split(x, y)
        valid = xp.isfinite(bases[0]) & xp.isfinite(bases[1])
        near = [xp.variable(xp.where(valid, base, 0.0)) for base in bases]
        with xp.when(xp.any(xp.abs(near[0].value) + xp.abs(near[1].value) >= NEAR)):
            for base, size in zip(near, (image.width, image.height), strict=True):
                base.value = borders.nearby(xp, base.value, xp.astype(size, FLOAT64), border)
        return Positions([xp.astype(base.value, INT32) for base in near], fractions, ~valid)
