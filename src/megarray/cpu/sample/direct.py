"""The gathers for patches that no window holds. They load each pixel's taps by themselves."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from megarray.arrays import FLOAT32, INT32, INT64
from megarray.cpu.common.phases import UNIT, compacted, write_pieces
from megarray.cpu.jit import Pointer, Value
from megarray.cpu.jit.bits import each_bit
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import concatenate
from megarray.cpu.sample.bands import Box, Group, PatchGather
from megarray.cpu.sample.gather import linear
from megarray.cpu.sample.gather.loads import LaneLoader, offset_reader
from megarray.cpu.sample.gather.records import load_vectors
from megarray.cpu.sample.patches import BAND_PATCHES, LANES, SIDE
from megarray.cpu.sample.store import Store
from megarray.sizes import ceil_div


class DirectGather(PatchGather):
    def _box(self, spans: Sequence[Value], margin: Value) -> Box:
        return Box(spans[0] + self.variant.taps, spans[1] + self.variant.taps, margin)

    def _interior(self) -> Callable[[Value], tuple[Value, Sequence[Value]]]:
        """A function that gives the offsets and the fractions of a patch within the image."""
        bands, locator = self.bands, self.bands.locator
        shared = locator.offset(bands.patches.shared_bases) if bands.patches.shared_bases else None

        def locate(number: Value) -> tuple[Value, Sequence[Value]]:
            bases, fractions, carries = bands.patches.patch(number)
            offsets = (locator.offset(bases) if shared is None else shared) + bands.offsets.load(
                number
            )
            for carry, stride in zip(carries, locator.strides, strict=False):
                offsets = self.xp.where(carry, offsets + stride, offsets)
            return offsets, fractions

        return locate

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

    def _at_edge(
        self, origin: Pointer, store: Store, number: Value
    ) -> tuple[Value, Sequence[Value]]:
        xp, locator = self.xp, self.bands.locator
        bases, _ = self.bands.positions(number, self.bands.corners)
        if not self.variant.has_background:
            return locator.offset([locator.indices(x, k)[0] for k, x in enumerate(bases)]), ()
        is_inside = Value.__and__(*map(locator.is_inside, bases, locator.sizes))
        to_border = store.border_pixel.address - origin.address
        return xp.where(is_inside, xp.astype(locator.offset(bases), INT64), to_border), ()

    def writer(
        self, groups: Value, at_edge: bool, origin: Pointer, store: Store
    ) -> Callable[[Group], None]:
        xp, size = self.xp, self.variant.pixel_bytes
        locate = partial(self._at_edge, origin, store) if at_edge else self._interior()
        loader, slot = LaneLoader(xp), self.variant.slot_bytes

        # All groups are located first, as a load would wait for its offset to be stored.
        dtype = INT64 if at_edge and self.variant.has_background else self.variant.offset_dtype
        located = xp.stack(dtype, BAND_PATCHES * LANES)
        with each_bit(groups) as number:
            write_pieces(located + number * LANES, [locate(number + k)[0] for k in range(SIDE)])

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

    def writer(
        self, groups: Value, at_edge: bool, origin: Pointer, store: Store
    ) -> Callable[[Group], None]:
        xp, bands, variant = self.xp, self.bands, self.variant
        reader, interior = linear.LinearReader(xp, variant, bands.image, origin), self._interior()
        # All of a group is located first, as a load must wait for its offset to be stored.
        offsets = xp.stack(variant.offset_dtype, SIDE * LANES)
        kept = xp.stack(FLOAT32, 3 * SIDE * LANES)

        def locate(first: Value, k: Value) -> None:
            fractions: Sequence[Value]
            if at_edge:
                firsts, fractions, share = linear.clamped(
                    xp, *bands.positions(first + k, bands.corners), bands.locator.sizes
                )
                own = bands.locator.offset(firsts)
                if variant.has_background:
                    kept.store((3 * k + 2) * LANES, share)
            else:
                own, fractions = interior(first + k)
            offsets.store(k * LANES, own)
            write_pieces(kept + 3 * k * LANES, fractions)

        def taps(k: Value) -> tuple[Pointer, list[Value]]:
            self._prefetch(origin, offsets + k * LANES, 1)
            own = kept.view(INT32 if variant.fixed_point else FLOAT32) + 3 * k * LANES
            return offsets + k * LANES, load_vectors(own, 2)

        def values(number: Value) -> Sequence[Value]:
            k = number & SIDE - 1
            blended = self.tile.channels(reader.blended(*taps(k)))
            if at_edge and variant.has_background:
                blended = store.over_border(blended, kept.load((3 * k + 2) * LANES, LANES))
            return linear.storable(blended)

        plain = store.variant.is_flat and not (store.variant.normalises or store.variant.narrow)
        by_rows = plain and variant.slot_bytes > UNIT and not (at_edge and variant.has_background)

        def write(group: Group) -> None:
            with xp.loop(0, SIDE) as k:
                locate(group.number, k)
            if not by_rows:
                return self.write(values, False, store, group)
            # A register holds a row of a patch, which needs no transposing.
            channels = self.tile.pixels.channels(range(variant.bundle))
            order = [4 * x + c for x in range(SIDE) for c in channels]
            with xp.loop(0, SIDE) as k:
                rows = reader.by_pixel(
                    *taps(k), [range(y * SIDE, y * SIDE + SIDE) for y in range(SIDE)]
                )
                self.tile.watch(rows)
                for y, row in enumerate(rows):
                    place = store.place(group.pixel + y * self.tile.width + k * SIDE)
                    value = store.encoded(row[(order + order)[:LANES]])
                    place.store(0, value, count=len(order) if len(order) < LANES else None)

        return write
