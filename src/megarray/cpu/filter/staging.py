"""Copying a strip of an image row to scratch, converted and with its border."""

from typing import Generic, NamedTuple

from megarray.arrays import INT64, DType
from megarray.cpu.filter.arithmetic import staged
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call
from megarray.formulas.borders import border_index, is_inside
from megarray.plans.warp import BORDERS

OUT, TABLE, FILLS, IMAGE = range(4)  # These are the arrays of a launch.
PIXEL_LANES = 4  # Border pixels of up to so many elements are moved whole.
MIN_BLOCKS_IN_PLACE = 3  # Fewer are staged sooner than a pass is called for each part of a row.


class ImageParams(NamedTuple, Generic[Int]):
    height: Int
    width: Int
    # An image has so many planes, whose pixels have ``step`` elements. One of the two is 1.
    planes: Int
    step: Int
    channels_last: Int
    border: Int  # This is its place in ``BORDERS``.


def _pixel(xp: Lanes, position: Value, size: Value, border: Value) -> Value:
    pixel = xp.variable(position)
    with xp.when(~is_inside(position, size), likely=False):
        for number, name in enumerate(BORDERS):
            with xp.when(border == number):
                pixel.value = border_index(xp, position, size, name)
    return pixel.value


class Strip:
    """So many ``pixels`` from the column ``left`` on, which may lie outside, in one plane.

    ``offsets`` and ``border_row`` are buffers with an entry for each element.
    """

    def __init__(
        self,
        xp: Lanes,
        call: Call,
        p: ImageParams[Value],
        dtype: DType,
        plane: Value,
        left: Value,
        pixels: Value,
        offsets: Pointer,
        border_row: Pointer,
    ) -> None:
        self._xp, self._p, self._border_row = xp, p, border_row
        self._offsets, step, axes = offsets.view(INT64), preload(p.step), call.ndim(IMAGE)
        is_interleaved = (p.channels_last != 0) & (axes > 2)
        rows = xp.where(is_interleaved, axes - 3, axes - 2)
        channels = xp.where(is_interleaved, axes - 1, xp.maximum(axes - 3, 0))
        self.pitch, apart, between = (call.stride(IMAGE, i) for i in (rows, rows + 1, channels))
        number, channel = plane // p.planes, plane % p.planes
        self._origin = call.array(IMAGE, dtype).skip(
            number * call.stride(IMAGE, 0) + channel * between
        )
        self._first, self._count = left * apart, pixels * step
        self._low, self._high = (
            xp.minimum(xp.maximum(edge - left, 0), pixels) * step for edge in (0, p.width)
        )
        self._is_flat = (apart == step * dtype.itemsize) & (
            (step == 1) | (between == dtype.itemsize)
        )
        self._is_flat &= self._high - self._low >= xp.lanes(border_row.dtype)
        self._is_constant = p.border == BORDERS.index("constant")
        fills, x = call.array(FILLS, border_row.dtype) + channel, xp.variable(0)
        moves_pixels = xp.variable(self._is_flat & (step > 1) & (step <= PIXEL_LANES))
        with xp.repeat(lambda: x.value < pixels):
            pixel = _pixel(xp, left + x.value, p.width, p.border)
            stays_in_row = (p.width - pixel) * step >= PIXEL_LANES
            moves_pixels.value &= stays_in_row | is_inside(left + x.value, p.width)
            with xp.loop(0, step) as i:
                self._offsets.store(x.value * step + i, pixel * apart + i * between)
                border_row.store(x.value * step + i, fills.load(i))
            skips = self._is_flat & ~self._is_constant & is_inside(left + x.value, p.width)
            x.value = xp.where(skips, p.width - left, x.value + 1)

        self._moves_pixels = moves_pixels.value
        self.in_place: tuple[Value, ...] = xp.index(0), xp.index(0)
        self._ends: tuple[Value, Value] | None = None

    def read_in_place(self, is_wanted: Value, halo: Value, block: int) -> None:
        """Stage only the ends of rows, as the whole blocks of outputs ``in_place`` need no more."""
        xp, first = self._xp, self._low + -self._low % block
        stop = first + (self._high - halo - first) // block * block
        self.in_place = tuple(
            xp.where(
                is_wanted & self._is_flat & (first + MIN_BLOCKS_IN_PLACE * block <= stop), x, 0
            )
            for x in (first, stop)
        )
        self._ends = (
            xp.minimum(first + halo + block // 2, self._high),
            xp.maximum(self.in_place[1] - block, self._low),
        )

    def start_of(self, y: Value) -> Pointer:
        """Where the strip would start in a row, to prefetch."""
        return self._origin.skip(y * self.pitch + self._first)

    def stage(self, y: Value, target: Pointer) -> Value:
        """Stage a row, and return the address at which to read it in place."""
        xp, p, low, high = self._xp, self._p, self._low, self._high
        address = xp.variable(self._border_row.address)
        with xp.branch(self._is_constant & ~is_inside(y, p.height)) as (outside, inside):
            with outside:
                target.copy_from(self._border_row, self._count)
            with inside:
                row = self._origin.skip(_pixel(xp, y, p.height, p.border) * self.pitch)
                source = row.skip(self._first)
                address.value = source.address
                self._stage_border(row, target)
                with xp.branch(self._is_flat, likely=True) as (flat, scattered):
                    with flat:
                        if self._ends:
                            with xp.when(self.in_place[0] > 0):
                                self._convert(source, target, low, self._ends[0])
                        self._convert(source, target, self._ends[1] if self._ends else low, high)
                    with scattered:
                        self._gather(row, target, low, high)
        return address.value

    def _stage_border(self, row: Pointer, target: Pointer) -> None:
        """This may write past each part of the border, so it comes before the row's pixels."""
        xp, parts = self._xp, ((0, self._low), (self._high, self._count))
        with xp.branch(self._is_constant) as (constant, mapped):
            with constant:
                for start, stop in parts:
                    with xp.loop(start, stop, PIXEL_LANES) as i:
                        target.store(i, self._border_row.load(i, PIXEL_LANES))
            with mapped, xp.branch(self._moves_pixels) as (pixels, elements):
                for branch, lanes in (pixels, PIXEL_LANES), (elements, None):
                    with branch:
                        for start, stop in parts:
                            self._gather(row, target, start, stop, lanes)

    def _gather(
        self,
        row: Pointer,
        target: Pointer,
        start: Value | int,
        stop: Value,
        lanes: int | None = None,
    ) -> None:
        """An element at a time, or with ``lanes`` a pixel."""
        with self._xp.loop(start, stop, self._p.step if lanes else 1) as i:
            found = row.skip(self._offsets.load(i)).load(0, lanes)
            target.store(i, staged(self._xp, found, target.dtype))

    def _convert(self, source: Pointer, target: Pointer, low: Value, high: Value) -> None:
        """Whole registers, of which the first and the last overlap aligned ones."""
        xp, lanes = self._xp, self._xp.lanes(target.dtype)

        def move(i: Value) -> None:
            target.store(i, staged(xp, source.load(i, lanes), target.dtype))

        move(low)
        past = (target + low).address // target.dtype.itemsize % lanes
        with xp.loop(low + lanes - past, high - lanes, lanes) as i:
            move(i)
        move(high - lanes)
