"""The coordinate sources for maps, which hold each output pixel's coordinates.

A tile is not searched for wild coordinates beforehand. They are clamped as they are read, which a
constant border cannot tell from the truth. Under any other, the careful kernel redoes the tile.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import ClassVar

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.phases import write_pieces
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import concatenate, deinterleave, folded
from megarray.cpu.jit.values import BOOL
from megarray.cpu.sample.coordinates import MAX_ROWS, Bounds, Coordinates, Positions, Region, Walk
from megarray.cpu.sample.gather.variant import FRACTION_BITS, WHOLE, GatherVariant
from megarray.cpu.sample.patches import BAND_PATCHES, LANES, SIDE, Band, Patch, Patches
from megarray.cpu.sample.pixels import Image
from megarray.cpu.targets import current_target

LIMIT = 2.0**29  # This lies outside any image, and twice it is still an int32.
NO_FIT = 2**30  # No image holds a patch of this span.
# From this float32 up to its double, the last FRACTION_BITS of the mantissa are the fraction.
MAGIC = 2.0 ** (23 - FRACTION_BITS)
MAGIC_BITS = int(np.float32(MAGIC).view(INT32))


def _lower(a: Value, b: Value | float) -> Value:
    """The minimum, in one instruction. It is ``b`` if either is NaN."""
    return a.xp.where(a < b, a, b)


def _higher(a: Value, b: Value | float) -> Value:
    return a.xp.where(a > b, a, b)


def _limited(x: Value) -> Value:
    return _lower(_higher(x, -LIMIT), LIMIT)


class MapCoordinates(Coordinates):
    """One array holds x and y in turn. Its rows are at least a register's lanes wide."""

    dtype: ClassVar[DType] = FLOAT32

    def __init__(self, xp: Lanes, variant: GatherVariant, region: Region) -> None:
        super().__init__(xp, variant, region)
        self.maps, self.width = (
            [operand.view(self.dtype) for operand in region.operands],
            region.width,
        )
        self.step = 2 // self.operands  # A pixel has so many elements in each map.
        self._is_wild = xp.variable(xp.constant(0, BOOL))

    @classmethod
    def prepare(cls, operand: Array) -> tuple[Array, bool]:
        if operand.dtype is not cls.dtype:
            operand = operand.astype(cls.dtype, "C")
        lanes, axis = current_target().lanes(FLOAT32), cls.operands - 3
        if (
            operand.shape[axis] < lanes
            and (pixels := operand.shape[axis] * operand.shape[axis - 1]) < lanes
        ):
            rows = operand.reshape(-1, pixels, 2 // cls.operands)
            return rows.take(range(lanes), axis=1, mode="clip"), False
        return contiguous(operand), False

    def places(self, pixel: Value) -> list[Pointer]:
        return [own + pixel * self.step for own in self.maps]

    def _loaded(self, x: Value, y: Value) -> list[Value]:
        lanes, places = self.variant.lanes, self.places(y * self.width + x)
        vectors = [place.load(k * lanes, lanes) for place in places for k in range(self.step)]
        return deinterleave(vectors) if self.step == 2 else vectors

    def prefetch(self, pixel: Value) -> None:
        """Ask for a register of pixels of the next tile."""
        nbytes = self.variant.lanes * self.step * self.dtype.itemsize
        for place in self.places(pixel + (self.region.right - self.left)):
            for at in range(0, nbytes, CACHE_LINE):
                place.skip(at).prefetch(level=2)

    def at(self, x: Value, y: Value) -> list[Value]:
        xp = self.xp
        places = self.places(y * self.width + xp.minimum(x, self.width - 1))
        return [xp.astype(place.load(k), FLOAT64) for place in places for k in range(self.step)]

    def register(self, x: Value, y: Value, down: bool = False) -> list[Value]:
        return [self.xp.astype(own, FLOAT64) for own in self._loaded(x, y)]

    def is_near(self, right: Value, bottom: Value) -> Value:
        return self.xp.constant(1, BOOL)

    def is_outside(self, xs: Sequence[Value], ys: Sequence[Value], image: Image) -> Value:
        return self.xp.constant(0, BOOL)

    def was_far(self) -> Value:
        return self._is_wild.value

    def patches(self) -> Patches:
        return _MapPatches(self)

    def bounded(self, low: Value, high: Value) -> tuple[Value, Value]:
        """The lowest and highest base between two limited coordinates, however they are rounded."""
        xp, rise = self.xp, 0.5 if self.variant.taps == 1 else 1 / WHOLE
        return xp.astype(xp.floor(low), INT32), xp.astype(xp.floor(high + rise), INT32)

    def walk(self, x: Value, y: Value, rows: Value) -> tuple[Walk, Bounds]:
        xp, lanes = self.xp, self.variant.lanes
        kept = xp.stack(self.dtype, 2 * MAX_ROWS * lanes) - 2 * lanes * y
        lows, highs = (
            [xp.variable(xp.constant(n, self.dtype, lanes)) for _ in "xy"] for n in (LIMIT, -LIMIT)
        )
        with xp.loop(y, y + rows) as row:
            self.prefetch(row * self.width + x)
            places = [*map(_limited, self._loaded(x, row))]
            write_pieces(kept + 2 * lanes * row, places)
            for place, low, high in zip(places, lows, highs, strict=True):
                low.value, high.value = _lower(low.value, place), _higher(high.value, place)
        ends = [
            (folded(a.value, _lower), folded(b.value, _higher))
            for a, b in zip(lows, highs, strict=True)
        ]
        if self.variant.border != "constant":
            for least, most in ends:
                self._is_wild.value |= (least == -LIMIT) | (most == LIMIT)
        bounds = [
            (xp.index(low), xp.index(high)) for low, high in (self.bounded(*own) for own in ends)
        ]

        def step(x: Value, y: Value) -> Positions:
            places = (kept.load((2 * y + axis) * lanes, lanes) for axis in range(2))
            bases, fractions = zip(*map(self.split, places), strict=True)
            return Positions([*bases], [*fractions])

        return step, bounds

    def split(self, place: Value) -> tuple[Value, Value]:
        """The bases and the fractions of limited coordinates."""
        xp, variant = self.xp, self.variant
        place = xp.astype(place, np.result_type(self.dtype, variant.compute_dtype))
        whole = xp.floor(place)
        base, fraction = xp.astype(whole, INT32), place - whole
        if variant.taps == 1:  # Adding a half first would round in float32.
            return xp.where(fraction >= 0.5, base + 1, base), fraction
        if variant.fixed_point:
            return base, (xp.astype(fraction, FLOAT32) + MAGIC).view(INT32) - MAGIC_BITS
        return base, xp.astype(fraction, variant.compute_dtype)


class DoubleMapCoordinates(MapCoordinates):
    dtype = FLOAT64


class SplitMapCoordinates(MapCoordinates):
    """One array holds x, and another y."""

    operands = 2


class DoubleSplitMapCoordinates(SplitMapCoordinates):
    dtype = FLOAT64


def _by_fours(
    vectors: Sequence[Value], step: int, combine: Callable[[Value, Value], Value]
) -> list[Value]:
    """Combine every four pixels, of ``step`` lanes each, of vectors that lie end to end."""
    size = vectors[0].size
    even = [i // step * 2 * step + i % step for i in range(size)]
    for _ in range(2):
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [
            combine(a.shuffle(b, even), a.shuffle(b, [i + step for i in even])) for a, b in pairs
        ]
    return deinterleave(vectors) if step == 2 else list(vectors)


class _MapPatches(Patches):
    """A band is read once for its corners, and then each patch again from the cache."""

    coordinates: MapCoordinates

    def __init__(self, coordinates: MapCoordinates) -> None:
        super().__init__(coordinates)
        xp = self.xp
        self._corners = [xp.stack(INT32, BAND_PATCHES) for _ in range(2)]
        self._addends = [xp.stack(coordinates.dtype, BAND_PATCHES) for _ in range(2)]
        self._pixels = xp.stack(INT64, BAND_PATCHES)

    def locate(self, band: Band) -> Sequence[Value]:
        xp, source, lane = self.xp, self.coordinates, self.xp.arange(LANES, INT64)
        columns = [band.x(xp.minimum(band.columns - 1, k)) for k in range(SIDE)]
        across = concatenate([xp.splat(x, SIDE) for x in columns]) + lane % SIDE * SIDE
        spans = [xp.variable(xp.constant(0, INT32, LANES)) for _ in range(2)]
        total = xp.variable(xp.constant(0, source.dtype, LANES))  # It finds what is not finite.
        with xp.loop(0, band.strips) as strip:
            first, number = band.y(strip) * source.width, strip * LANES
            self._pixels.store(number, across + first)
            ends: list[list[list[Value]]] = [[[] for _ in source.maps] for _ in range(2)]
            for x in columns:
                pixels = [first + row * source.width + x for row in range(SIDE)]
                for pixel in pixels:
                    source.prefetch(pixel)
                for k, places in enumerate(zip(*map(source.places, pixels), strict=True)):
                    for at in range(0, source.step * LANES, LANES):
                        a, b, c, d = rows = [place.load(at, LANES) for place in places]
                        total.value += xp.fma(a, b, c * d)
                        ends[0][k].append(reduce(_lower, rows))
                        ends[1][k].append(reduce(_higher, rows))
            lows, highs = (
                [x for own in maps for x in _by_fours(own, source.step, combine)]
                for maps, combine in zip(ends, (_lower, _higher), strict=True)
            )
            for axis, span in enumerate(spans):
                low, high = _limited(lows[axis]), _limited(highs[axis])
                corner, last = source.bounded(low, high)
                # Adding MAGIC gives fixed point only for exact corners and short spans.
                is_far = (_higher(-low, high) >= 2.0**23) | (high - low >= MAGIC - 2)
                span.value = xp.maximum(span.value, xp.where(is_far, NO_FIT, last - corner))
                self._corners[axis].store(number, corner)
                self._addends[axis].store(number, MAGIC - xp.floor(low))
        is_finite = xp.all(xp.isfinite(total.value))
        return [xp.where(is_finite, xp.index(folded(s.value, xp.maximum)), NO_FIT) for s in spans]

    def patch(self, number: Value) -> Patch:
        xp, source, pixel = self.xp, self.coordinates, self._pixels.load(number)
        rows = zip(*(source.places(pixel + row * source.width) for row in range(SIDE)), strict=True)
        places = [concatenate([place.load(0, SIDE * source.step) for place in own]) for own in rows]
        if source.step == 2:
            places = [places[0][axis::2] for axis in range(2)]
        if not source.variant.fixed_point:
            bases, fractions = zip(*map(source.split, places), strict=True)
            return Patch(
                [b - c.load(number) for b, c in zip(bases, self._corners, strict=True)], fractions
            )
        sums = (place + own.load(number) for place, own in zip(places, self._addends, strict=True))
        words = [xp.astype(own, FLOAT32).view(INT32) for own in sums]
        wholes = [word - MAGIC_BITS >> FRACTION_BITS for word in words]
        return Patch(wholes, [word & WHOLE - 1 for word in words])
