"""The image rows that a box needs, traced: a list of addresses that each step moves on."""

from collections.abc import Iterator
from contextlib import contextmanager

from megarray.arrays import INT64, DType
from megarray.cpu.common.phases import UNIT, phase_lanes, read_phases
from megarray.cpu.common.runs import copiers
from megarray.cpu.jit import Lanes, Pointer, Value, Variable
from megarray.cpu.runtime import Call
from megarray.cpu.runtime.boxes import Span

NO_MARGINS = 0  # in place of where the rows lie within filled lines


class Rows:
    """``listed`` holds ``count`` addresses for each plane.

    They are those of all rows from the first that is needed to the last, or if that would be more
    (``sparse``), of one row for each (a, c).
    """

    def __init__(self, xp: Lanes, call: Call, dtype: DType, box: list[Span], sparse: bool) -> None:
        self.xp, self.call, self.dtype, self.box = xp, call, dtype, box
        planes, a, b, c, d = box
        a_step, b_step, c_step, d_step = call.integers("a_step b_step c_step d_step")
        self.top = a.start * a_step + c.start * c_step - call.integer("top")
        self.left = b.start * b_step + d.start * d_step - call.integer("left")
        self.right = self.left + (b.count - 1) * b_step + (d.count - 1) * d_step + 1
        self.interior = (self.left >= 0) & (self.right <= call.extent(0, 3))
        self.reach = (a.count - 1) * a_step + (c.count - 1) * c_step + 1
        self.sparse = (a.count * c.count < self.reach) | sparse
        self.count = xp.where(self.sparse, a.count * c.count, self.reach)
        self.total = planes.count * self.count
        self.listed = call.scratch(INT64)
        self.padding = call.scratch(dtype).skip(call.integer("lines_at"))

    def steps(self) -> tuple[Value, Value]:
        """The entries of the list from one a to the next, and from one c to the next."""
        xp, (a_step, c_step) = self.xp, self.call.integers("a_step c_step")
        return xp.where(self.sparse, self.box[3].count, a_step), xp.where(self.sparse, 1, c_step)

    def fill(self, lines: Value | int) -> None:
        """Fill the line of padding and those after it."""
        xp, lanes = self.xp, self.xp.lanes(self.dtype)
        padding = xp.splat(xp.astype(self.call.integer("fill"), self.dtype), lanes)
        with xp.loop(0, lines * self.call.integer("line_pitch"), lanes) as x:
            self.padding.store(x, padding)

    @contextmanager
    def _each_plane(self, column: Value) -> Iterator[Value]:
        """Loop over the address of ``column`` in the first row of each plane."""
        xp, call, planes = self.xp, self.call, self.box[0]
        channels, image_gap, plane_gap = call.extent(0, 1), call.stride(0, 0), call.stride(0, 1)
        corner = call.array(0, self.dtype).address + column * call.stride(0, 3)
        image, channel = xp.variable(planes.start // channels), xp.variable(planes.start % channels)
        with xp.loop(0, planes.count):
            yield corner + image.value * image_gap + channel.value * plane_gap
            wraps = channel.value + 1 == channels
            image.value += xp.astype(wraps, INT64)
            channel.value = xp.where(wraps, 0, channel.value + 1)

    def find(self) -> None:
        """List each row's first column inside the image, or else the line of padding."""
        xp, call, (_, a, _, c, _) = self.xp, self.call, self.box
        first, row_gap = xp.maximum(self.left, 0), call.stride(0, 2)
        seen = first < xp.minimum(self.right, call.extent(0, 3))
        height = xp.where(seen, call.extent(0, 2), 0).view(xp.uint64)
        groups = xp.where(self.sparse, a.count, 1)
        members = xp.where(self.sparse, c.count, self.reach)
        jump, step = call.integer("a_step"), xp.where(self.sparse, call.integer("c_step"), 1)
        entries = xp.variable(self.listed)
        with self._each_plane(first) as plane, xp.loop(0, groups) as group:
            with xp.loop(0, members) as member:
                y = self.top + group * jump + member * step
                row = xp.where(
                    y.view(xp.uint64) < height, plane + y * row_gap, self.padding.address
                )
                entries.value.store(member, row)
                entries.value.follow(member, self.dtype).prefetch()
            entries.value += members

    def readable_in_place(self, splits: bool) -> Value:
        """Whether the rows need no padding, and all that is read past them is in the array."""
        xp, call, size, planes = self.xp, self.call, self.dtype.itemsize, self.box[0]
        readable = self.interior & (call.stride(0, 3) == size)
        if not splits:
            return readable
        height, width = call.extent(0, 2), call.extent(0, 3)
        elements = width
        for axis in 2, 1, 0:
            readable &= (call.stride(0, axis) == elements * size) | (call.extent(0, axis) == 1)
            elements *= call.extent(0, axis)
        bottom = xp.minimum(self.top + self.reach, height) - 1
        last = ((planes.start + planes.count - 1) * height + bottom) * width + self.left
        read = call.integer("phase_pitch") * call.integer("d_step") + UNIT // size
        return readable & (last + read <= elements)

    def pad(self, filled_for: Variable) -> None:
        """Copy the rows into lines, whose margins stay filled while boxes keep their columns."""
        xp, call, pitch = self.xp, self.call, self.call.integer("line_pitch")
        first = xp.maximum(self.left, 0)
        count, margin = xp.minimum(self.right, call.extent(0, 3)) - first, first - self.left
        placement = xp.where(self.interior | (count <= 0), NO_MARGINS, margin * pitch + count)
        with xp.when((placement != NO_MARGINS) & (placement != filled_for.value)):
            self.fill(call.integer("rows") + 1)
        filled_for.value = placement
        for copy in copiers(xp, count, self.dtype, gap=call.stride(0, 3)):
            with xp.loop(0, self.total) as k:
                row, line = self.listed.follow(k, self.dtype), self.padding + (k + 1) * pitch
                with xp.when(row.address != self.padding.address, likely=True):
                    copy(line + margin, row)
                    self.listed.store(k, line.address)

    def split(self, step: Value | int, at_once: int) -> None:
        """Split each row into phases, so that what was ``step`` apart is adjacent."""
        xp, call, lanes = self.xp, self.call, phase_lanes(self.xp.target, self.dtype)
        phases, pitch = call.integers("phases phase_pitch")
        split: Pointer = call.scratch(self.dtype).skip(call.integer("phases_at"))
        with xp.loop(0, self.total) as k:
            line, target = self.listed.follow(k, self.dtype), split + k * phases * pitch
            self.listed.store(k, target.address)
            with xp.loop(0, pitch, lanes) as x:
                with xp.loop(0, step if isinstance(step, int) else phases, at_once) as j:
                    found = read_phases(xp, line + x * step + j, step, at_once, lanes)
                    for i, phase in enumerate(found):
                        target.store((j + i) * pitch + x, phase)
