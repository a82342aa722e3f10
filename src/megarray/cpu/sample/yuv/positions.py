"""Where a block's pixels read luma and chroma, and the border value's share of each."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from megarray.arrays import FLOAT64, INT32
from megarray.cpu.common.phases import write_pieces
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.sample.coordinates import MAX_ROWS, Bounds, Positions, Walk
from megarray.cpu.sample.gather.locate import Locator, joint_share
from megarray.cpu.sample.gather.records import Record, Records, load_vectors
from megarray.cpu.sample.tile import OutputTile
from megarray.formulas import borders, interpolation
from megarray.formulas.rounding import clamp
from megarray.formulas.yuv import chroma_map
from megarray.plans.resampling import YUV


class KeptPositions:
    """The positions of each record of a block, so that several planes can walk through them."""

    def __init__(self, tile: OutputTile) -> None:
        xp, self._count = tile.xp, 2 * tile.lanes
        self._bases = xp.stack(INT32, MAX_ROWS * self._count)
        self._fractions = xp.stack(tile.variant.gather.compute_dtype, MAX_ROWS * self._count)

    def keep(self, record: Record, bases: Sequence[Value], fractions: Sequence[Value]) -> None:
        write_pieces(self._bases + record.number * self._count, bases)
        write_pieces(self._fractions + record.number * self._count, fractions)

    def walk(self, block: Records) -> Walk:
        def step(x: Value, y: Value) -> Positions:
            first = (y - block.y) * self._count
            return Positions(
                load_vectors(self._bases + first, 2), load_vectors(self._fractions + first, 2)
            )

        return step


def _near_remainder(xp: Lanes, x: Value, divisor: Value) -> Value:
    """The remainder of a near coordinate, without a call into the C library."""
    rest = x - xp.floor(x / divisor) * divisor
    return xp.where(rest < 0, rest + divisor, rest)


class PlanePositions:
    """Finds a block's positions in the planes of one tile's picture."""

    def __init__(self, tile: OutputTile, coding: YUV) -> None:
        xp, variant = tile.xp, tile.variant.gather
        self.xp, self.tile, self.variant, self._coding = xp, tile, variant, coding
        self.locator = Locator(xp, variant, tile.pixels.image)
        self.luma = KeptPositions(tile)
        self.chroma = KeptPositions(tile) if any(coding.halved) else self.luma
        self._shares = xp.stack(variant.compute_dtype, MAX_ROWS * tile.lanes)
        self._weights = xp.stack(variant.compute_dtype, variant.taps * tile.lanes)

    def share(self, record: Record) -> Value:
        """The border value's share, in a block that ``meets_border``."""
        return self._shares.load(record.number * self.tile.lanes, self.tile.lanes)

    def meets_border(self, bounds: Bounds) -> Value:
        """Whether any tap may lie outside the picture."""
        meets, before = self.xp.index(not bounds) != 0, self.locator.before
        for (low, high), length in zip(bounds, self.locator.lengths, strict=False):
            meets |= (low < before) | (high > length + (before - self.variant.taps))
        return meets

    def chroma_bounds(self, bounds: Bounds) -> Bounds:
        if self.variant.border in borders.PERIODIC and self.chroma is not self.luma:
            return ()
        axes = zip(bounds, self._coding.halved[::-1], strict=False)
        return [
            (low - 1 >> 1, high + 1 >> 1) if halved else (low, high) for (low, high), halved in axes
        ]

    def locate(self, block: Records, walk: Walk, meets_border: Value) -> None:
        xp, variant = self.xp, self.variant
        is_derived = (
            variant.taps > 1 and variant.border not in borders.PERIODIC and not variant.careful
        )
        with block.each() as record:
            positions = walk(record.x, record.y)
            self.luma.keep(record, *positions[:2])
            if self.chroma is not self.luma:
                if is_derived:
                    axes = map(self._derived, *positions[:2], (0, 1))
                else:
                    places = self.tile.coordinates.register(record.x, record.y)
                    axes = map(self._exact, places, (0, 1))
                self.chroma.keep(record, *zip(*axes, strict=True))
            if variant.has_background:
                with xp.when(meets_border):
                    self._shares.store(record.number * variant.lanes, self._share(positions))

    def _share(self, positions: Positions) -> Value:
        xp, locator, field = self.xp, self.locator, self._weights
        share = xp.constant(0, self.variant.compute_dtype, self.variant.lanes)
        if self.variant.border == "constant":
            axes = (
                locator.outside_share(field, locator.weigh(field, positions, k), k) for k in (0, 1)
            )
            share = joint_share(xp, *axes)
        return share if positions.invalid is None else xp.where(positions.invalid, 1.0, share)

    def _mapping(self, axis: int) -> tuple[float, float]:
        """The scale and shift from a luma coordinate to a chroma one. Axis 0 is across."""
        scale, shift = chroma_map(self._coding, 1 - axis)
        return scale, 0.5 * scale + shift - 0.5

    def _derived(self, base: Value, fraction: Value, axis: int) -> tuple[Value, Value]:
        """A chroma position from the luma's, which spares the work in float64."""
        xp, (scale, shift) = self.xp, self._mapping(axis)
        if scale == 1:
            return base, fraction
        half, rest = base >> 1, xp.fma(xp.astype(base & 1, fraction.dtype) + fraction, scale, shift)
        if not shift:
            return half, rest
        return xp.where(rest < 0, half - 1, half), xp.where(rest < 0, rest + 1, rest)

    def _exact(self, place: Value, axis: int) -> tuple[Value, Value]:
        """The border acts on the place in the picture, since a halved plane has another period."""
        xp, variant, (scale, shift) = self.xp, self.variant, self._mapping(axis)
        size, place = (
            xp.astype(self.locator.lengths[axis], FLOAT64),
            xp.where(xp.isfinite(place), place, 0.0),
        )
        if variant.border in borders.PERIODIC:
            near = SimpleNamespace(
                remainder=partial(_near_remainder, xp), minimum=xp.minimum, maximum=xp.maximum
            )
            functions: Any = xp if variant.careful else near
            place = borders.folded(functions, place, size, variant.border)
        place = clamp(xp, place * scale + shift, -borders.REACH, size + borders.REACH)
        base = interpolation.base_position(xp, place, variant.taps)
        return xp.astype(base, INT32), xp.astype(place - base, variant.compute_dtype)
