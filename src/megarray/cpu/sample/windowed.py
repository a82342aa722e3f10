"""The gather for patches whose taps fit in a window."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

from megarray.arrays import INT32
from megarray.cpu.jit import Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.sample.bands import BandedTile, Box, Group, PatchGather
from megarray.cpu.sample.gather import linear
from megarray.cpu.sample.gather.blend import grid_blend
from megarray.cpu.sample.gather.window import Window, WindowSize, window_margin
from megarray.cpu.sample.patches import LANES, SIDE
from megarray.cpu.sample.store import Store
from megarray.formulas.rounding import clamp


class WindowGather(PatchGather):
    def __init__(self, bands: BandedTile, size: WindowSize) -> None:
        super().__init__(bands)
        self._size = size

    def box(self, spans: Sequence[Value]) -> Box:
        # In a dense image, what a load takes beside a window lies between the window's rows.
        margin = self.xp.where(self.bands.locator.is_dense, 0, window_margin(self.variant))
        return Box(self.xp.index(self._size.width), self.xp.index(self._size.height), margin)

    def writer(
        self, groups: Value, at_edge: bool, origin: Pointer, store: Store
    ) -> Callable[[Group], None]:
        window = Window(self.xp, self.variant, self._size, self.bands.image.row_stride)
        if at_edge:
            values = partial(self._at_edge, window, origin, store)
        else:
            shared = self.bands.patches.shared_bases
            index = opaque(window.index(shared)) if shared else None
            values = partial(self._within, window, origin, index)

        def write(group: Group) -> None:
            self._prefetch(group.number, origin + self.bands.ahead)
            self.write(values, not at_edge and self.variant.taps <= 2, store, group)

        return write

    def _prefetch(self, number: Value, origin: Pointer) -> None:
        """Each patch asks for other rows of its window, so that they cover any angle."""
        stride, rows = self.bands.image.row_stride, (0, 2, 4, 1, 3, -1)[: self.variant.pixel_bytes]
        for level, own in enumerate(filter(None, (rows[:2], rows[2:]))):
            with self.xp.when(self.tile.p.prefetches > level):
                for k, row in product(range(SIDE), own):
                    start = origin + ((number // LANES + k & SIDE - 1) + row) * stride
                    start.prefetch(self.bands.offsets.load(number + k))

    def _blended(
        self, window: Window, corner: Pointer, index: Value, fractions: Sequence[Value]
    ) -> Sequence[Value]:
        xp, variant, taps = self.xp, self.variant, window.taps(corner, index)
        if variant.copies:
            return taps[0]
        if variant.fused:
            return self.tile.channels(linear.blended(xp, fractions, taps))
        with xp.contracting():
            return self.tile.channels(grid_blend(xp, variant, fractions, taps))

    def _within(
        self, window: Window, origin: Pointer, index: Value | None, number: Value
    ) -> Sequence[Value]:
        bases, fractions, carries = self.bands.patches.patch(number)
        index = window.carried(window.index(bases) if index is None else index, carries)
        corner = origin + self.bands.offsets.load(number)
        return linear.storable(self._blended(window, corner, index, fractions))

    def _at_edge(
        self, window: Window, origin: Pointer, store: Store, number: Value
    ) -> Sequence[Value]:
        """Taps leave a window only where it touches an edge, so it stands in for the image."""
        xp, bands = self.xp, self.bands
        sizes = [xp.constant(n, INT32, LANES) for n in window.size]
        bases, fractions = bands.positions(number, bands.shifts)
        firsts: Sequence[Value]
        if self.variant.copies:
            share = Value.__and__(*map(bands.locator.is_inside, bases, sizes))
            firsts = [clamp(xp, x, 0, n - 1) for x, n in zip(bases, window.size, strict=True)]
        else:
            firsts, fractions, share = linear.clamped(xp, bases, fractions, sizes)
        corner = origin + bands.offsets.load(number)
        values = self._blended(window, corner, window.index(firsts), fractions)
        has_border = self.variant.has_background
        return linear.storable(store.over_border(values, share) if has_border else values)
