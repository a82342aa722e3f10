"""The image rows that a box needs, traced: a list of addresses that each step moves on."""

from collections.abc import Iterator
from contextlib import contextmanager

from megarray.arrays import INT64, DType
from megarray.cpu.common.padding import PaddedRow
from megarray.cpu.common.phases import UNIT, phase_lanes, read_phases
from megarray.cpu.common.runs import copiers
from megarray.cpu.jit import Lanes, Value, Variable, preload
from megarray.cpu.runtime import Call, Span
from megarray.cpu.windows.tiling import C, WindowParams, reach

IMAGES, OUT, FILL = range(3)
NO_MARGINS = 0


class RowList:
    """``listed`` holds ``count`` addresses for each plane.

    They are those of all rows from the first that is needed to the last, or if that would be more
    (``sparse``), of one row for each (a, c). A row outside the image is the line of ``padding``.
    """

    def __init__(
        self,
        xp: Lanes,
        call: Call,
        p: WindowParams[Value],
        dtype: DType,
        box: list[Span],
        sparse: bool,
    ) -> None:
        self.xp, self.call, self.p, self.dtype, self.box = xp, call, p, dtype, box
        (planes, a, b, c, d), down, across = box, p.down, p.across
        self.top = a.start * down.outer_step + c.start * down.inner_step - down.padding
        self.left = b.start * across.outer_step + d.start * across.inner_step - across.padding
        width = reach(across, b.count, d.count)
        self.places = PaddedRow(xp, self.left, call.extent(IMAGES, 3), width)
        self.reach = reach(down, a.count, c.count)
        self.sparse = (a.count * c.count < self.reach) | sparse
        self.count = xp.where(self.sparse, a.count * c.count, self.reach)
        self.total = planes.count * self.count
        self.listed = call.scratch(INT64)
        self.padding = call.buffer(p.scratch.lines_at).view(dtype)

    def steps(self) -> tuple[Value, Value]:
        """The entries of the list from one a to the next, and from one c to the next."""
        xp, sparse, down = self.xp, self.sparse, self.p.down
        a_entries = xp.where(sparse, self.box[C].count, down.outer_step)
        return a_entries, xp.where(sparse, 1, down.inner_step)

    def _fill(self, count: Value) -> None:
        """Fill ``count`` elements from the line of padding on."""
        xp, lanes = self.xp, self.xp.lanes(self.dtype)
        value = xp.splat(xp.astype(self.call.array(FILL, INT64).load(), self.dtype), lanes)
        with xp.loop(0, count, lanes) as x:
            self.padding.store(x, value)

    @contextmanager
    def _each_plane(self, column: Value) -> Iterator[Value]:
        """Loop over the address of ``column`` in the first row of each plane."""
        xp, call, planes, channels = self.xp, self.call, self.box[0], self.call.extent(IMAGES, 1)
        image_gap, plane_gap, _, gap = (call.stride(IMAGES, axis) for axis in range(4))
        corner = call.array(IMAGES, self.dtype).address + column * gap
        image, channel = xp.variable(planes.start // channels), xp.variable(planes.start % channels)
        with xp.loop(0, planes.count):
            yield corner + image.value * image_gap + channel.value * plane_gap
            wraps = channel.value + 1 == channels
            image.value += xp.astype(wraps, INT64)
            channel.value = xp.where(wraps, 0, channel.value + 1)

    def find(self) -> None:
        """List each row's first column inside the image, or else the line of padding."""
        xp, call, places, (_, a, _, c, _) = self.xp, self.call, self.places, self.box
        self._fill(places.count)
        row_gap, outside = call.stride(IMAGES, 2), self.padding.address
        height = xp.where(places.start < places.stop, call.extent(IMAGES, 2), 0).view(xp.uint64)
        groups = xp.where(self.sparse, a.count, 1)
        members = xp.where(self.sparse, c.count, self.reach)
        jump, step = (
            preload(self.p.down.outer_step),
            xp.where(self.sparse, self.p.down.inner_step, 1),
        )
        entries = xp.variable(self.listed)
        with self._each_plane(self.left + places.start) as plane, xp.loop(0, groups) as group:
            with xp.loop(0, members) as member:
                y = self.top + group * jump + member * step
                row = xp.where(y.view(xp.uint64) < height, plane + y * row_gap, outside)
                entries.value.store(member, row)
                entries.value.follow(member, self.dtype).prefetch()
            entries.value += members

    def readable_in_place(self, splits: bool) -> Value:
        """Whether the rows need no padding, and all that is read past them is in the array."""
        xp, call, size, planes = self.xp, self.call, self.dtype.itemsize, self.box[0]
        readable = self.places.is_interior & (call.stride(IMAGES, 3) == size)
        if not splits:
            return readable
        height, width = call.extent(IMAGES, 2), call.extent(IMAGES, 3)
        elements = width
        for axis in 2, 1, 0:
            extent = call.extent(IMAGES, axis)
            readable &= (call.stride(IMAGES, axis) == elements * size) | (extent == 1)
            elements *= extent
        bottom = xp.minimum(self.top + self.reach, height) - 1
        last = ((planes.start + planes.count - 1) * height + bottom) * width + self.left
        read = self.p.scratch.phase_pitch * self.p.across.inner_step + UNIT // size
        return readable & (last + read <= elements)

    def stage(self, margins: Variable) -> None:
        """Copy the rows into lines. ``margins`` says which of their margins are already filled."""
        xp, places, pitch = self.xp, self.places, preload(self.p.scratch.line_pitch)
        count = places.stop - places.start
        wanted = xp.where(
            places.is_interior | (count == 0), NO_MARGINS, places.start * pitch + count
        )
        with xp.when((wanted != NO_MARGINS) & (wanted != margins.value)):
            self._fill(self.p.scratch.lines * pitch)
        margins.value = wanted
        for copy in copiers(xp, count, self.dtype, gap=self.call.stride(IMAGES, 3)):
            with xp.loop(0, self.total) as k:
                row, line = self.listed.follow(k, self.dtype), self.padding + (k + 1) * pitch
                with xp.when(row.address != self.padding.address, likely=True):
                    copy(line + places.start, row)
                    self.listed.store(k, line.address)

    def split(self, step: Value | int, at_once: int) -> None:
        """Split each row into phases, so that what was ``step`` apart is adjacent."""
        xp, scratch = self.xp, preload(self.p.scratch)
        lanes, pitch = phase_lanes(xp.target, self.dtype), scratch.phase_pitch
        split = self.call.buffer(scratch.phases_at).view(self.dtype)
        with xp.loop(0, self.total) as k:
            line, target = self.listed.follow(k, self.dtype), split + k * scratch.phases * pitch
            self.listed.store(k, target.address)
            with xp.loop(0, pitch, lanes) as x:
                with xp.loop(0, step if isinstance(step, int) else scratch.phases, at_once) as j:
                    found = read_phases(xp, line + x * step + j, step, at_once, lanes)
                    for i, phase in enumerate(found):
                        target.store((j + i) * pitch + x, phase)
