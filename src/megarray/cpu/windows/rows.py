"""The image rows that a box needs, traced: a list of addresses that each step moves on."""

from collections.abc import Iterator

from megarray.arrays import INT64
from megarray.cpu.common.padding import PaddedRow
from megarray.cpu.common.phases import UNIT, phase_lanes, read_phases
from megarray.cpu.common.runs import copiers
from megarray.cpu.jit import Lanes, Pointer, Value, Variable, preload
from megarray.cpu.runtime import Call
from megarray.cpu.windows.tiling import WindowParams, WindowVariant, WriteOrder, reach

IMAGES, OUT, FILL = range(3)
NO_MARGINS = 0


class RowList:
    """``listed`` holds ``count`` addresses for each plane.

    They are those of all rows from the first that is needed to the last, or if that would be more
    (``sparse``), of one row for each (a, c). A row outside the image is the line of ``padding``.
    """

    def __init__(
        self, xp: Lanes, call: Call, p: WindowParams[Value], variant: WindowVariant, task: Value
    ) -> None:
        self.xp, self.call, self.p, self.variant, self.dtype = xp, call, p, variant, variant.dtype
        self.box, self._step = call.box(task, 5), preload(p.across.inner_step)
        (planes, a, b, c, d), down, across = self.box, p.down, p.across
        self.top = a.start * down.outer_step + c.start * down.inner_step - down.before
        self.left = b.start * across.outer_step + d.start * across.inner_step - across.before
        width = reach(across, b.count, d.count)
        self.places = PaddedRow(xp, self.left, call.extent(IMAGES, 3), width)
        self.reach = reach(down, a.count, c.count)
        self.sparse = (a.count * c.count < self.reach) | (variant.order is WriteOrder.DIRECT)
        self.count = xp.where(self.sparse, a.count * c.count, self.reach)
        self.total = planes.count * self.count
        self.listed = call.scratch(INT64)
        self.padding = call.buffer(p.scratch.lines_at).view(self.dtype)
        # These are the entries of the list from one a to the next, and from one c to the next.
        self.a_rows = xp.where(self.sparse, c.count, down.outer_step)
        self.c_rows = xp.where(self.sparse, 1, down.inner_step)

    def _fill(self, count: Value) -> None:
        """Fill ``count`` elements from the line of padding on."""
        xp, lanes = self.xp, self.xp.lanes(self.dtype)
        value = xp.splat(xp.astype(self.call.array(FILL, INT64).load(), self.dtype), lanes)
        with xp.loop(0, count, lanes) as x:
            self.padding.store(x, value)

    def find(self) -> None:
        """List each row's first column inside the image, or else the line of padding."""
        xp, call, places, (planes, a, _, c, _) = self.xp, self.call, self.places, self.box
        self._fill(places.count)
        image_gap, plane_gap, row_gap, gap = (call.stride(IMAGES, axis) for axis in range(4))
        height = xp.where(places.start < places.stop, call.extent(IMAGES, 2), 0).view(xp.uint64)
        groups, outside = xp.where(self.sparse, a.count, 1), self.padding.address
        members = xp.where(self.sparse, c.count, self.reach)
        jump = preload(self.p.down.outer_step)
        step = xp.where(self.sparse, self.p.down.inner_step, 1)
        first = call.array(IMAGES, self.dtype).address + (self.left + places.start) * gap
        entries, channels = xp.variable(self.listed), call.extent(IMAGES, 1)
        with xp.loop(planes.start, planes.start + planes.count) as number:
            plane = first + number // channels * image_gap + number % channels * plane_gap
            with xp.loop(0, groups) as group:
                with xp.loop(0, members) as member:
                    y = self.top + group * jump + member * step
                    row = xp.where(y.view(xp.uint64) < height, plane + y * row_gap, outside)
                    entries.value.store(member, row)
                    entries.value.follow(member, self.dtype).prefetch()
                entries.value += members

    def readable_in_place(self) -> Value:
        """Whether the rows need no padding, and all that is read past them is in the array."""
        xp, call, size, planes = self.xp, self.call, self.dtype.itemsize, self.box[0]
        readable = self.places.is_interior & (call.stride(IMAGES, 3) == size)
        if self.variant.step == 1:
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
        wanted = xp.where(places.is_interior, NO_MARGINS, places.start * pitch + count)
        with xp.when((wanted != NO_MARGINS) & (wanted != margins.value)):
            self._fill(self.p.scratch.lines * pitch)
        margins.value = wanted
        for copy in copiers(xp, count, self.dtype, gap=self.call.stride(IMAGES, 3)):
            with xp.loop(0, self.total) as k:
                row, line = self.listed.follow(k, self.dtype), self.padding + (k + 1) * pitch
                with xp.when(row.address != self.padding.address, likely=True):
                    copy(line + places.start, row)
                    self.listed.store(k, line.address)

    def phases(self, line: Pointer, x: Value, count: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over ``count`` or more phases of a line: each one's number and vector at ``x``."""
        xp, (dtype, _, known, at_once) = self.xp, self.variant
        step, lanes = known or self._step, phase_lanes(xp.target, dtype)
        with xp.loop(0, known or count, at_once) as j:
            for i, phase in enumerate(read_phases(xp, line + x * step + j, step, at_once, lanes)):
                yield j + i, phase

    def split(self) -> None:
        """Split each row into phases, so that what was a step of d apart is adjacent."""
        xp, scratch = self.xp, preload(self.p.scratch)
        split, pitch = self.call.buffer(scratch.phases_at).view(self.dtype), scratch.phase_pitch
        with xp.loop(0, self.total) as k:
            line, target = self.listed.follow(k, self.dtype), split + k * scratch.phases * pitch
            self.listed.store(k, target.address)
            with xp.loop(0, pitch, phase_lanes(xp.target, self.dtype)) as x:
                for j, phase in self.phases(line, x, scratch.phases):
                    target.store(j * pitch + x, phase)
