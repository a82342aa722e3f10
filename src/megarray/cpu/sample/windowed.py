"""Writing a tile's bands from windows, wherever the taps of each patch fit in one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from megarray.arrays import INT32
from megarray.cpu.common.phases import WORD, write_pieces
from megarray.cpu.jit import Pointer, Value, preload
from megarray.cpu.jit.bits import each_bit, lane_bits
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.sample.gather import linear
from megarray.cpu.sample.gather.locate import Locator
from megarray.cpu.sample.gather.records import Records, load_vectors
from megarray.cpu.sample.gather.window import Window, WindowSize, window_margin
from megarray.cpu.sample.patches import (
    BAND_HEIGHT,
    BAND_PATCHES,
    BAND_WIDTH,
    LANES,
    SIDE,
    Band,
    regrouped,
)
from megarray.cpu.sample.store import Store
from megarray.cpu.sample.tile import OutputTile
from megarray.formulas import borders
from megarray.formulas.rounding import clamp

# A set of a band's groups has the bit of each one's first patch.
FIRST_STRIP, FIRST_COLUMN = 0x1111, 0x0001_0001_0001_0001


def _whole_groups(patches: Value) -> Value:
    """The groups that have all their patches in a set."""
    pairs = patches & patches >> 1
    return pairs & pairs >> 2


class WindowedTile:
    """``ahead`` is how many bytes on in the image the next tile reads."""

    def __init__(
        self, tile: OutputTile, locator: Locator, sizes: Sequence[WindowSize], ahead: Value
    ) -> None:
        xp, variant = tile.xp, tile.variant.gather
        self.xp, self.variant, self.image = xp, variant, tile.pixels.image
        self.tile, self.locator, self._sizes, self._ahead = tile, locator, sizes, ahead
        self._patches = tile.coordinates.patches()
        self._offsets = xp.stack(variant.offset_dtype, BAND_PATCHES)
        # A window moves to lie within the image, and leaves its patch's corner so far behind.
        self._shifts = [xp.stack(INT32, BAND_PATCHES) for _ in range(2)]
        # In a dense image, what a load takes beside a window lies between the window's rows.
        self._margin = xp.where(locator.is_dense, 0, window_margin(variant))

    @contextmanager
    def each_block_left(self) -> Iterator[Records]:
        """Write what windows can of the tile, and loop over the blocks that remain."""
        xp, tile, rows = self.xp, self.tile, preload(self.tile.p.records)
        with xp.loop(tile.left, tile.right, BAND_WIDTH) as left:
            columns = xp.minimum(tile.right - left + (LANES - 1), BAND_WIDTH) // LANES
            with xp.loop(tile.top, tile.bottom, BAND_HEIGHT) as top:
                bottom = xp.minimum(top + BAND_HEIGHT, tile.bottom)
                strips = (bottom - top + (SIDE - 1)) // SIDE
                band = Band(left, top, tile.last_x, tile.bottom - SIDE, columns, strips)
                with each_bit(self._write(band)) as number, xp.loop(top, bottom, rows) as y:
                    yield tile.records(band.x(number // SIDE), y, xp.minimum(rows, bottom - y))

    def _write(self, band: Band) -> Value:
        """Write what windows can of a band, and return the columns that remain."""
        xp, patches = self.xp, self._patches
        columns = (1 << band.columns * SIDE) - 1 & FIRST_STRIP
        remaining = xp.variable(columns)
        with xp.when(
            self.locator.has_runs & (band.last_y >= self.tile.top) & ~patches.is_doubtful()
        ):
            size = self._fitting(patches.locate(band))
            with xp.when(size[0] != 0):
                groups = columns * FIRST_COLUMN & (2 << band.strips * LANES - 1) - 1
                interior, blank = (groups & own for own in self._place_windows(band, size))
                edge = groups & ~(interior | blank)
                unserved = edge
                if self.variant.border not in borders.PERIODIC:
                    unserved = xp.where(self._margin == 0, 0, edge)
                unserved |= unserved >> 2 * LANES
                remaining.value = (unserved | unserved >> LANES) & columns
                served = ~(remaining.value * FIRST_COLUMN)
                self._write_groups(band, size[0], interior & served, edge & served, blank & served)
                remaining.value = xp.where(patches.is_doubtful(), columns, remaining.value)
        return remaining.value

    def _fitting(self, spans: Sequence[Value]) -> list[Value]:
        """The size of the quickest window that holds each patch's taps, or zeros."""
        xp, found = self.xp, [self.xp.index(0)] * 2
        room = self.image.width - 2 * self._margin, self.image.height
        for size in reversed(self._sizes):
            axes = zip(spans, size, room, strict=True)
            across, down = ((span <= n - self.variant.taps) & (most >= n) for span, n, most in axes)
            found = [
                xp.where(across & down, new, old) for new, old in zip(size, found, strict=True)
            ]
        return found

    def _place_windows(self, band: Band, size: Sequence[Value]) -> list[Value]:
        """Find each patch's window. Return the groups within the image, and those far outside."""
        xp, margins = self.xp, (self._margin, self.xp.index(0))
        lasts = [
            n - side - k for n, side, k in zip(self.locator.lengths, size, margins, strict=True)
        ]
        reaches = [side + k for side, k in zip(size, margins, strict=True)]
        firsts, lasts, reaches = (
            [xp.splat(xp.astype(n, INT32), LANES) for n in own] for own in (margins, lasts, reaches)
        )
        interior, blank = xp.variable(0), xp.variable(0)
        with xp.loop(0, band.strips * LANES, LANES) as number:
            corners = self._patches.corners(band, number // LANES)
            starts = [*map(partial(clamp, xp), corners, firsts, lasts)]
            self._offsets.store(number, self.locator.offset(starts))
            x, y = shifts = [*map(Value.__sub__, corners, starts)]
            for field, shift in zip(self._shifts, shifts, strict=True):
                field.store(number, shift)
            interior.value |= lane_bits(x | y == 0) << number
            if self.variant.has_background:
                is_far = (xp.abs(x) >= reaches[0]) | (xp.abs(y) >= reaches[1])
                blank.value |= lane_bits(is_far) << number
        return [_whole_groups(interior.value), _whole_groups(blank.value)]

    @contextmanager
    def _each_group(self, band: Band, groups: Value) -> Iterator[tuple[Value, list[Value]]]:
        """Loop over the number of each group's first patch, and its rows' first pixels."""
        width = self.tile.width
        with each_bit(groups) as number:
            pixel = band.y(number // LANES) * width + band.x(number // SIDE & SIDE - 1)
            yield number, [pixel + row * width for row in range(SIDE)]

    def _write_groups(
        self, band: Band, width: Value, interior: Value, edge: Value, blank: Value
    ) -> None:
        xp, kinds = self.xp, [(interior, False), (edge, True)]
        with self.tile.each_pass() as (origin, store):
            for size in self._sizes:
                for groups, at_edge in kinds[: 1 if self.variant.border in borders.PERIODIC else 2]:
                    with xp.when((width == size.width) & (groups != 0)):
                        window = Window(xp, self.variant, size, self.image.row_stride)
                        shared = self._patches.shared_bases
                        index = opaque(window.index(shared)) if shared and not at_edge else None
                        values = partial(self._values, window, index, at_edge, origin, store)
                        with self._each_group(band, groups) as (number, pixels):
                            self._prefetch(number, origin, pixels, store)
                            patches = self._four(values, number, unrolled=not at_edge)
                            for pixel, row in zip(pixels, self._rows(patches), strict=True):
                                store.write(pixel, row)
            if self.variant.has_background:
                with xp.when(blank != 0):
                    write = store.border_writer()
                    with self._each_group(band, blank) as (_, pixels):
                        for pixel in pixels:
                            write(store.place(pixel))

    def _prefetch(self, number: Value, origin: Pointer, pixels: list[Value], store: Store) -> None:
        """Ask for what the same group of the next tile reads and writes."""
        stride = self.image.row_stride
        with self.xp.when(self.tile.p.prefetches != 0):
            for k, pixel in enumerate(pixels):
                store.prefetch(pixel + self.tile.step)
                row = origin + (self._ahead + (number // LANES + k & SIDE - 1) * stride)
                row.prefetch(self._offsets.load(number + k))
                if self.variant.pixel_bytes > 2:
                    (row + 2 * stride).prefetch(self._offsets.load(number + k))

    def _four(
        self, values: Callable[[Value], Sequence[Value]], first: Value, unrolled: bool
    ) -> list[Sequence[Value]]:
        """The values of a group's patches. A loop compiles sooner."""
        xp, count = self.xp, self.variant.bundle * LANES
        if unrolled:
            return [[*map(opaque, values(first + k))] for k in range(SIDE)]
        staging = xp.stack(WORD, SIDE * count)
        with xp.loop(0, SIDE) as k:
            write_pieces(staging + k * count, own := values(first + k))
        return [load_vectors(staging.view(own[0].dtype) + k * count, len(own)) for k in range(SIDE)]

    def _rows(self, patches: Sequence[Sequence[Value]]) -> list[Sequence[Value]]:
        """A group's rows as the store takes them."""
        if patches[0][0].dtype != WORD or self.variant.pixel_bytes > 1:
            return [*zip(*map(regrouped, zip(*patches, strict=True)), strict=True)]
        order = [4 * (i // LANES * SIDE + i % SIDE) + i // SIDE % SIDE for i in range(SIDE * LANES)]
        words = [(own[0] & 255) << 8 * k for k, own in enumerate(patches)]
        merged = opaque(words[0] | words[1] | words[2] | words[3]).view(self.xp.uint8)
        rows = opaque(merged[order])
        return [[rows[first : first + LANES]] for first in range(0, SIDE * LANES, LANES)]

    def _values(
        self,
        window: Window,
        index: Value | None,
        at_edge: bool,
        origin: Pointer,
        store: Store,
        number: Value,
    ) -> Sequence[Value]:
        xp, variant = self.xp, self.variant
        bases, fractions, carries = self._patches.patch(number)
        if at_edge:
            # Taps can leave a window only on a side where it touches the edge of the image.
            bases = [base + own.load(number) for base, own in zip(bases, self._shifts, strict=True)]
            for axis, carry in enumerate(carries):
                bases[axis] = xp.where(carry, bases[axis] + 1, bases[axis])
            sizes, carries = [xp.constant(n, INT32, LANES) for n in window.size], ()
            if variant.copies:
                share = Value.__and__(*map(self.locator.is_inside, bases, sizes))
                bases = [clamp(xp, x, 0, n - 1) for x, n in zip(bases, window.size, strict=True)]
            else:
                bases, fractions, share = linear.clamped(xp, bases, fractions, sizes)
        corner = origin + self._offsets.load(number)
        taps = window.taps(
            corner, window.carried(window.index(bases) if index is None else index, carries)
        )
        if not variant.copies:
            taps = [self.tile.channels(linear.blended(xp, fractions, taps))]
        has_border = at_edge and variant.has_background
        return linear.storable(store.over_border(taps[0], share) if has_border else taps[0])
