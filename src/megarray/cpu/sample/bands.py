"""Writing a tile in bands of patches, with the quickest gather that can take each band."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from megarray.arrays import INT32
from megarray.cpu.common.phases import WORD, write_pieces
from megarray.cpu.jit import Pointer, Value, preload
from megarray.cpu.jit.bits import each_bit, lane_bits
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.sample.gather.locate import Locator
from megarray.cpu.sample.gather.records import Records, load_vectors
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


class Group(NamedTuple):
    number: Value  # This is its first patch's.
    pixel: Value  # Its first pixel is counted through all rows of the output.


class Box(NamedTuple):
    """How much of the image a gather reads for each patch, from the patch's corner on."""

    width: Value
    height: Value
    margin: Value  # Loads reach so many pixels further to each side.


class PatchGather(ABC):
    """One way to write groups."""

    def __init__(self, bands: "BandedTile") -> None:
        self.bands, self.tile, self.xp, self.variant = bands, bands.tile, bands.xp, bands.variant

    @abstractmethod
    def box(self, spans: Sequence[Value]) -> Box:
        """Its box for patches of these ``spans``. If their taps do not fit, it is not chosen."""

    @abstractmethod
    def writer(
        self, groups: Value, at_edge: bool, origin: Pointer, store: Store
    ) -> Callable[[Group], None]:
        """A function that writes each of ``groups``, which lie within the image or ``at_edge``."""

    def takes_edges(self, box: Box) -> Value:
        return box.margin == 0

    def write(
        self, values: Callable[[Value], Sequence[Value]], unrolled: bool, store: Store, group: Group
    ) -> None:
        """Write a group, given the ``values`` of any patch. A loop over them compiles sooner."""
        xp, count = self.xp, self.variant.bundle * LANES
        if unrolled:
            patches = [[*map(opaque, values(group.number + k))] for k in range(SIDE)]
        else:
            staging = xp.stack(WORD, SIDE * count)
            with xp.loop(0, SIDE) as k:
                write_pieces(staging + k * count, own := values(group.number + k))
            staging = staging.view(own[0].dtype)
            patches = [load_vectors(staging + k * count, len(own)) for k in range(SIDE)]
        for y, row in enumerate(self._rows(patches)):
            store.write(group.pixel + y * self.tile.width, row)

    def _rows(self, patches: Sequence[Sequence[Value]]) -> list[Sequence[Value]]:
        """A group's rows as the store takes them. Single bytes all fit in one register."""
        if patches[0][0].dtype != WORD or self.variant.pixel_bytes > 1:
            return [*zip(*map(regrouped, zip(*patches, strict=True)), strict=True)]
        order = [4 * (i // LANES * SIDE + i % SIDE) + i // SIDE % SIDE for i in range(SIDE * LANES)]
        words = [(own[0] & 255) << 8 * k for k, own in enumerate(patches)]
        merged = opaque(words[0] | words[1] | words[2] | words[3]).view(self.xp.uint8)
        rows = opaque(merged[order])
        return [[rows[first : first + LANES]] for first in range(0, SIDE * LANES, LANES)]


def _whole_groups(patches: Value) -> Value:
    """The groups that have all their patches in a set."""
    pairs = patches & patches >> 1
    return pairs & pairs >> 2


class BandedTile:
    """``ahead`` is how many bytes on in the image the next tile reads.

    Each patch's box moves to lie within the image. There it starts at the patch's ``offsets``, and
    leaves its ``corners`` behind by its ``shifts``.
    """

    def __init__(self, tile: OutputTile, locator: Locator, ahead: Value) -> None:
        self.xp, self.variant, self.image = xp, variant, _ = (
            tile.xp,
            tile.variant.gather,
            tile.pixels.image,
        )
        self.tile, self.locator, self.ahead = tile, locator, ahead
        self._has_edges = variant.taps <= 2 and variant.border not in borders.PERIODIC
        self.patches = tile.coordinates.patches()
        self.offsets = xp.stack(variant.offset_dtype, BAND_PATCHES)
        self.corners, self.shifts = (
            [xp.stack(INT32, BAND_PATCHES) for _ in "xy"] for _ in range(2)
        )

    @contextmanager
    def each_block_left(self, gathers: Sequence[PatchGather]) -> Iterator[Records]:
        """Write what ``gathers`` can of the tile, and loop over the blocks that remain."""
        xp, tile, rows = self.xp, self.tile, preload(self.tile.p.records)
        with xp.loop(tile.left, tile.right, BAND_WIDTH) as left:
            columns = xp.minimum(tile.right - left + (LANES - 1), BAND_WIDTH) // LANES
            with xp.loop(tile.top, tile.bottom, BAND_HEIGHT) as top:
                bottom = xp.minimum(top + BAND_HEIGHT, tile.bottom)
                strips = (bottom - top + (SIDE - 1)) // SIDE
                band = Band(left, top, tile.last_x, tile.bottom - SIDE, columns, strips)
                with each_bit(self._write(band, gathers)) as bit, xp.loop(top, bottom, rows) as y:
                    yield tile.records(band.x(bit // SIDE), y, xp.minimum(rows, bottom - y))

    def _write(self, band: Band, gathers: Sequence[PatchGather]) -> Value:
        """Write what they can of a band, and return the columns that remain."""
        xp, patches = self.xp, self.patches
        columns = (1 << band.columns * SIDE) - 1 & FIRST_STRIP
        remaining, has_strip = xp.variable(columns), band.last_y >= self.tile.top
        with xp.when(self.locator.has_runs & has_strip & ~patches.is_doubtful()):
            choice, takes_edges, box = self._chosen(gathers, patches.locate(band))
            with xp.when(choice >= 0):
                groups = columns * FIRST_COLUMN & (2 << band.strips * LANES - 1) - 1
                interior, blank = (groups & own for own in self._place_boxes(band, box))
                edge = groups & ~(interior | blank)
                refused = xp.where(takes_edges, 0, edge) if self._has_edges else edge
                refused |= refused >> 2 * LANES
                remaining.value = (refused | refused >> LANES) & columns
                taken = ~(remaining.value * FIRST_COLUMN)
                self._write_groups(
                    band, gathers, choice, *(x & taken for x in (interior, edge, blank))
                )
                remaining.value = xp.where(patches.is_doubtful(), columns, remaining.value)
        return remaining.value

    def _chosen(
        self, gathers: Sequence[PatchGather], spans: Sequence[Value]
    ) -> tuple[Value, Value, Box]:
        """The first gather that fits, or else -1, whether it takes edges, and its box."""
        xp, image, taps = self.xp, self.image, self.variant.taps
        found = [xp.index(-1), xp.index(0) != 0, *[xp.index(0)] * 3]
        for number, gather in reversed([*enumerate(gathers)]):
            width, height, margin = box = gather.box(spans)
            fits = (spans[0] + taps <= width) & (width + 2 * margin <= image.width)
            fits &= (spans[1] + taps <= height) & (height <= image.height)
            own = number, gather.takes_edges(box), *box
            found = [xp.where(fits, new, old) for new, old in zip(own, found, strict=True)]
        return found[0], found[1], Box(*found[2:])

    def _place_boxes(self, band: Band, box: Box) -> list[Value]:
        """Return the groups whose boxes lie within the image, and those that are far outside."""
        xp, reaches = self.xp, (box.width + box.margin, box.height)
        lasts = [*map(Value.__sub__, self.locator.lengths, reaches)]
        firsts, lasts, far = (
            [xp.splat(xp.astype(n, INT32), LANES) for n in own]
            for own in ((box.margin, xp.index(0)), lasts, reaches)
        )
        interior, blank = xp.variable(0), xp.variable(0)
        with xp.loop(0, band.strips * LANES, LANES) as number:
            corners = [x - self.locator.before for x in self.patches.corners(band, number // LANES)]
            starts = [*map(partial(clamp, xp), corners, firsts, lasts)]
            self.offsets.store(number, self.locator.offset(starts))
            x, y = shifts = [*map(Value.__sub__, corners, starts)]
            for field, own in zip(self.corners + self.shifts, [*corners, *shifts], strict=True):
                field.store(number, own)
            interior.value |= lane_bits(x | y == 0) << number
            if self.variant.has_background:
                blank.value |= lane_bits((xp.abs(x) >= far[0]) | (xp.abs(y) >= far[1])) << number
        return [_whole_groups(interior.value), _whole_groups(blank.value)]

    def positions(
        self, number: Value, starts: Sequence[Pointer]
    ) -> tuple[list[Value], Sequence[Value]]:
        """A patch's bases, with its ``corners`` or its ``shifts`` added, and its fractions."""
        bases, fractions, carries = self.patches.patch(number)
        moved = [base + own.load(number) for base, own in zip(bases, starts, strict=True)]
        for axis, carry in enumerate(carries):
            moved[axis] = self.xp.where(carry, moved[axis] + 1, moved[axis])
        return moved, fractions

    @contextmanager
    def _each_group(self, band: Band, groups: Value, store: Store) -> Iterator[Group]:
        tile = self.tile
        with each_bit(groups) as number:
            pixel = band.y(number // LANES) * tile.width + band.x(number // SIDE & SIDE - 1)
            with self.xp.when(tile.p.prefetches != 0):
                for row in range(SIDE):
                    store.prefetch(pixel + tile.step + row * tile.width)
            yield Group(number, pixel)

    def _write_groups(
        self, band: Band, gathers: Sequence[PatchGather], choice: Value, *sets: Value
    ) -> None:
        xp, (interior, edge, blank) = self.xp, sets
        kinds = [(interior, False), (edge, True)][: 1 + self._has_edges]
        with self.tile.each_pass() as (origin, store):
            for number, gather in enumerate(gathers):
                for groups, at_edge in kinds:
                    with xp.when((choice == number) & (groups != 0)):
                        write = gather.writer(groups, at_edge, origin, store)
                        with self._each_group(band, groups, store) as group:
                            write(group)
            if self.variant.has_background:
                with xp.when(blank != 0):
                    fill = store.border_writer()
                    with self._each_group(band, blank, store) as group:
                        for row in range(SIDE):
                            fill(store.place(group.pixel + row * self.tile.width))
