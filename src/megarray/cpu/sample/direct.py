"""The gathers for patches that no window holds. They load each pixel's taps by themselves."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from megarray.arrays import INT64
from megarray.cpu.common.phases import UNIT, compacted, write_pieces
from megarray.cpu.jit import Pointer, Value
from megarray.cpu.jit.bits import each_bit
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import concatenate
from megarray.cpu.sample.bands import Box, Group, PatchGather
from megarray.cpu.sample.gather import linear
from megarray.cpu.sample.gather.loads import LaneLoader, offset_reader
from megarray.cpu.sample.gather.runs import LinearReader
from megarray.cpu.sample.patches import BAND_PATCHES, LANES, SIDE
from megarray.cpu.sample.store import Store
from megarray.sizes import ceil_div


class DirectGather(PatchGather):
    def _box(self, spans: Sequence[Value], margin: Value) -> Box:
        return Box(spans[0] + self.variant.taps, spans[1] + self.variant.taps, margin)

    @abstractmethod
    def _edge_offsets(self, origin: Pointer, store: Store, number: Value) -> Value:
        """Where the lanes of a patch at the edge read, in bytes from ``origin``."""

    def _locate(self, groups: Value, at_edge: bool, origin: Pointer, store: Store) -> Pointer:
        """The offsets of each patch. All come first, as a load would wait for its own store."""
        xp, bands, locator = self.xp, self.bands, self.bands.locator
        shared = bands.patches.shared_bases
        within = locator.offset(shared) if shared else None

        def interior(number: Value) -> Value:
            bases, _, carries = bands.patches.patch(number)
            offsets = locator.offset(bases) if within is None else within
            offsets += bands.offsets.load(number)
            for carry, stride in zip(carries, locator.strides, strict=False):
                offsets = xp.where(carry, offsets + stride, offsets)
            return offsets

        with each_bit(groups) as first:
            if at_edge:
                with xp.loop(first, first + SIDE) as number:
                    own = self._edge_offsets(origin, store, number)
                    located = xp.stack(own.dtype, BAND_PATCHES * LANES)
                    located.store(number * LANES, own)
            else:
                located = xp.stack(self.variant.offset_dtype, BAND_PATCHES * LANES)
                write_pieces(located + first * LANES, [interior(first + k) for k in range(SIDE)])
        return located

    def _prefetch(self, origin: Pointer, offsets: Pointer, patches: int) -> None:
        """Ask for the next tile's pixels along each patch's diagonals, which cover any angle."""
        later, size = origin + self.bands.ahead, self.variant.pixel_bytes
        lower = later + (self.variant.taps - 1) * self.bands.image.row_stride
        diagonals = [(later, 0), (lower, 2), (later, 1), (lower, 3)][: 2 if size < 12 else 4]
        # Small pixels come here when they shrink, so that their rows of taps lie apart.
        near = 2 if self.variant.taps == 2 and size <= 4 else 1
        for level, own in enumerate(filter(None, (diagonals[:near], diagonals[near:]))):
            with self.xp.when(self.tile.p.prefetches > level):
                for (start, shift), y in product(own, range(patches * SIDE)):
                    start.prefetch(offsets.load(y * SIDE + (y + shift) % SIDE))


class CopyGather(DirectGather):
    """It moves nearest pixels straight to their places."""

    def box(self, spans: Sequence[Value]) -> Box:
        padding = self.variant.slot_bytes - self.variant.pixel_bytes
        return self._box(spans, self.xp.index(ceil_div(padding, self.variant.pixel_bytes)))

    def takes_edges(self, box: Box) -> Value:
        return box.margin >= 0  # It pads no load there.

    def _edge_offsets(self, origin: Pointer, store: Store, number: Value) -> Value:
        xp, locator = self.xp, self.bands.locator
        bases, _ = self.bands.positions(number, self.bands.corners)
        if not self.variant.has_background:
            return locator.offset([locator.indices(x, k)[0] for k, x in enumerate(bases)])
        is_inside = Value.__and__(*map(locator.is_inside, bases, locator.sizes))
        to_border = store.border_pixel.address - origin.address
        return xp.where(is_inside, xp.astype(locator.offset(bases), INT64), to_border)

    def writer(
        self, groups: Value, at_edge: bool, origin: Pointer, store: Store
    ) -> Callable[[Group], None]:
        xp, size = self.xp, self.variant.pixel_bytes
        loader, slot = LaneLoader(xp), self.variant.slot_bytes
        located = self._locate(groups, at_edge, origin, store)

        def write(group: Group) -> None:
            offsets = located + group.number * LANES
            self._prefetch(origin, offsets, SIDE)
            with xp.loop(0, SIDE) as row:
                place = opaque(store.place(group.pixel + row * self.tile.width).view(xp.uint8))
                offset = offset_reader(offsets + row * SIDE)

                def places(x: int) -> list[Pointer]:
                    return [origin + offset(x // SIDE * LANES + x % SIDE)]

                if at_edge and slot > size:
                    for x in range(LANES):
                        (place + x * size).copy_from(places(x)[0], size)
                else:  # Whole registers keep far fewer stores waiting for memory.
                    count = xp.target.vector_bytes // slot
                    rows = [
                        loader.filled(places, range(x, x + count))[0]
                        for x in range(0, LANES, count)
                    ]
                    unit = np.dtype(f"u{math.gcd(size, 4)}")
                    write_pieces(
                        place,
                        compacted(
                            [concatenate(rows).view(unit)],
                            size // unit.itemsize,
                            slot // unit.itemsize,
                        ),
                    )

        return write


class LinearGather(DirectGather):
    def box(self, spans: Sequence[Value]) -> Box:
        # In a dense image the padding lies in the other row of taps.
        margin = self.xp.where(self.bands.locator.is_dense, 0, linear.run_margin(self.variant))
        return self._box(spans, margin)

    def _clamped(self, number: Value) -> tuple[Sequence[Value], Sequence[Value], Value]:
        bands = self.bands
        return linear.clamped(self.xp, *bands.positions(number, bands.corners), bands.locator.sizes)

    def _edge_offsets(self, origin: Pointer, store: Store, number: Value) -> Value:
        return self.bands.locator.offset(self._clamped(number)[0])

    def writer(
        self, groups: Value, at_edge: bool, origin: Pointer, store: Store
    ) -> Callable[[Group], None]:
        reader = LinearReader(self.xp, self.variant, self.bands.image, origin)
        located = self._locate(groups, at_edge, origin, store)
        has_border = at_edge and self.variant.has_background

        def taps(number: Value) -> tuple[Pointer, Sequence[Value]]:
            self._prefetch(origin, offsets := located + number * LANES, 1)
            return offsets, (self._clamped if at_edge else self.bands.patches.patch)(number)[1]

        def values(number: Value) -> Sequence[Value]:
            blended = self.tile.channels(reader.blended(*taps(number)))
            if has_border:
                blended = store.over_border(blended, self._clamped(number)[2])
            return linear.storable(blended)

        def write_rows(group: Group) -> None:
            """A register holds one row of a patch, so nothing is transposed."""
            channels = self.tile.pixels.channels(range(self.variant.bundle))
            order = [4 * x + c for x in range(SIDE) for c in channels]
            pixels = [range(first, first + SIDE) for first in range(0, LANES, SIDE)]
            with self.xp.loop(0, SIDE) as k:
                self.tile.watch(rows := reader.by_pixel(*taps(group.number + k), pixels))
                for y, row in enumerate(rows):
                    place = store.place(group.pixel + y * self.tile.width + k * SIDE)
                    value = store.encoded(row[(order + order)[:LANES]])
                    place.store(0, value, count=len(order) if len(order) < LANES else None)

        is_plain = store.variant.is_flat and not (store.variant.normalises or store.variant.narrow)
        if is_plain and self.variant.slot_bytes > UNIT and not has_border:
            return write_rows
        return partial(self.write, values, False, store)
