"""What a coordinate source is: it gives the positions in the image that a tile's pixels read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import ClassVar, NamedTuple

from megarray.arrays import FLOAT64, INT32, Array
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.values import BOOL
from megarray.cpu.sample.gather.variant import WHOLE, GatherVariant
from megarray.cpu.sample.patches import Patches
from megarray.cpu.sample.pixels import Image
from megarray.formulas import borders, interpolation

NEAR = 2.0**26  # Larger coordinates are left to the careful kernel.
MAX_ROWS = 16  # A walk is no longer.


class Positions(NamedTuple):
    """For x and for y, the base position as int32, and the fraction after it.

    A ``fused`` variant in ``fixed_point`` has int32 fractions too, in units of 1 / ``WHOLE``.
    """

    bases: list[Value]
    fractions: list[Value]
    invalid: Value | None = None  # These lanes' coordinates are not finite.


Walk = Callable[[Value, Value], Positions]  # A walk is given each record's x and y, in order.
Bounds = Sequence[tuple[Value, Value]]  # They are the lowest and highest base, for x and for y.


class Region(NamedTuple):
    """A tile of an output that is ``width`` wide, and that output's part of each operand."""

    operands: Sequence[Pointer]
    width: Value
    left: Value
    top: Value
    right: Value


class Coordinates(ABC):
    """The coordinates of one tile."""

    operands: ClassVar[int] = 1  # They come from so many arrays, which are laid out alike.

    def __init__(self, xp: Lanes, variant: GatherVariant, region: Region) -> None:
        self.xp, self.variant, self.region = xp, variant, region
        self.left, self.top = region.left, region.top

    @classmethod
    @abstractmethod
    def prepare(cls, operand: Array) -> tuple[Array, bool]:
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
        """The positions of ``walk``, to within float64's round-off, as windows take them."""
        return Patches(self)

    def was_far(self) -> Value:
        """Whether a walk met coordinates that are not near, which ``is_near`` had not foreseen."""
        return self.xp.constant(0, BOOL)

    def lie_outside(self, corners: Sequence[Value], image: Image) -> Value:
        """Whether the x or the y of some corners all lie beyond one side, with all their taps."""
        xp, taps, sides = self.xp, self.variant.taps, []
        for place, size in zip(corners, (image.width, image.height), strict=True):
            sides += [xp.all(place < -taps), xp.all(place > xp.astype(size + taps, FLOAT64))]
        return reduce(or_, sides)

    def register(self, x: Value, y: Value, down: bool = False) -> list[Value]:
        """``at`` for a register of pixels, across or ``down`` from (x, y)."""
        xp = self.xp
        run = xp.arange(self.variant.lanes, FLOAT64) + xp.astype(y if down else x, FLOAT64)
        return self.at(x, run) if down else self.at(run, y)

    def _split(self, x: Value, y: Value, down: bool = False) -> tuple[list[Value], list[Value]]:
        """The bases, still as floats, and the fractions of a register of pixels."""
        xp, variant, coordinates = self.xp, self.variant, self.register(x, y, down)
        bases = [interpolation.base_position(xp, c, variant.taps) for c in coordinates]
        pairs = zip(coordinates, bases, strict=True)
        return bases, [xp.astype(c - base, variant.compute_dtype) for c, base in pairs]

    def exact(self, x: Value, y: Value, *, down: bool = False) -> Positions:
        """The positions of a register of near pixels, across or ``down`` from (x, y)."""
        bases, fractions = self._split(x, y, down)
        if self.variant.fixed_point and self.variant.fused:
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
