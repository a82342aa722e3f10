"""``im2col`` and ``sliding_window``.

Both are ``out[plane, a, b, c, d] = padded[plane, a*A + c*C, b*B + d*D]``: the outer axes a and b
count taps and the inner axes c and d count windows, or the other way round. A task lists the image
rows that its box needs, pads them, splits them into D phases so that every d is next to the one
before, and copies runs from there in the order of the result.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from megarray.arrays import INT64, Array, DType
from megarray.cpu.boxes import Span, box_parameters, halved, padded, spans
from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.phases import SHUFFLED_STEP, UNIT, phase_lanes, phases_at_once, read_phases
from megarray.cpu.results import allocator
from megarray.cpu.runs import copiers
from megarray.cpu.simd import Call, Lanes, Pointer, Value, Variable, current_target, traced
from megarray.plans.base import Kernel
from megarray.plans.windows import Sweep, WindowsPlan
from megarray.quantized import zero_point

PLANE, A, B, C, D = range(5)
SCRATCH_BYTES = 128 << 10  # for the rows of one plane
SMALL_PLANES_BYTES = 12 << 10  # for the rows of several
TASK_BYTES = 256 << 10  # of the result
ADDRESS_BYTES = 8


class Axis(NamedTuple):
    """A sweep as the result sees it: the image elements from one index to the next."""

    outer: int
    outer_step: int
    inner: int
    inner_step: int

    @staticmethod
    def of(sweep: Sweep, taps_first: bool) -> "Axis":
        taps = sweep.kernel, sweep.dilation if sweep.kernel > 1 else 1
        windows = sweep.outputs, sweep.stride if sweep.outputs > 1 else 1
        return Axis(*taps, *windows) if taps_first else Axis(*windows, *taps)

    def reach(self, outer: int, inner: int) -> int:
        return (outer - 1) * self.outer_step + (inner - 1) * self.inner_step + 1


class Layout(NamedTuple):
    """A box's scratch: a list of rows, a line of padding, and a line and phases for each row."""

    rows: int
    reach: int  # columns of the padded image
    line_pitch: int
    phases: int  # none if the inner step is 1
    phase_pitch: int

    @staticmethod
    def of(down: Axis, across: Axis, box: Sequence[int], dtype: DType) -> "Layout":
        rows = box[PLANE] * min(down.reach(box[A], box[C]), box[A] * box[C])
        reach, step = across.reach(box[B], box[D]), across.inner_step
        if step == 1:
            return Layout(rows, reach, padded(reach, UNIT // dtype.itemsize), 0, 0)
        length = padded(-(-reach // step), phase_lanes(current_target(), dtype))
        phases = padded(min(step, across.reach(box[B], 1)), phases_at_once(step, dtype))
        return Layout(rows, reach, padded(reach, UNIT // dtype.itemsize), phases, length)

    def offsets(self, step: int, dtype: DType) -> dict[str, int]:
        """Where the lines and the phases start, and where scratch ends, in bytes."""
        lines = padded(self.rows * ADDRESS_BYTES, CACHE_LINE)
        read = (self.phase_pitch * step + self.line_pitch) * dtype.itemsize + CACHE_LINE
        split = padded(lines + self.rows * self.line_pitch * dtype.itemsize + read, CACHE_LINE)
        end = split + self.rows * self.phases * self.phase_pitch * dtype.itemsize
        return {"lines_at": lines, "phases_at": split, "scratch": end}


@dataclass
class Task:
    """The steps of one box, traced."""

    xp: Lanes
    call: Call
    dtype: DType
    box: list[Span]

    def __post_init__(self) -> None:
        xp, call, (_, a, b, c, d) = self.xp, self.call, self.box
        a_step, b_step, c_step, d_step = call.integers("a_step b_step c_step d_step")
        self.top = a.start * a_step + c.start * c_step - call.integer("top")
        self.left = b.start * b_step + d.start * d_step - call.integer("left")
        self.interior = (self.left >= 0) & (self.left + call.integer("reach") <= call.extent(0, 3))
        # Where there are gaps between the rows that are needed, each (a, c) lists its own.
        self.reach = (a.count - 1) * a_step + (c.count - 1) * c_step + 1
        self.sparse = a.count * c.count < self.reach
        self.rows = xp.minimum(a.count * c.count, self.reach)
        self.listed = call.scratch(INT64)
        self.padding = call.scratch(self.dtype).skip(call.integer("lines_at"))

    def list_rows(self) -> None:
        """Note the address of each row's first column inside the image, or of the padding."""
        xp, call, (planes, a, _, c, _) = self.xp, self.call, self.box
        first = xp.maximum(self.left, 0)
        seen = (first < call.extent(0, 3)) & (self.left + call.integer("reach") > 0)
        height = xp.where(seen, call.extent(0, 2), 0).view(xp.uint64)
        groups = xp.where(self.sparse, a.count, 1)
        members = xp.where(self.sparse, c.count, self.reach)
        jump, step = call.integer("a_step"), xp.where(self.sparse, call.integer("c_step"), 1)
        channels, pitch = call.extent(0, 1), call.stride(0, 2)
        batch_pitch, plane_pitch = call.stride(0, 0), call.stride(0, 1)
        corner = call.array(0, self.dtype).address + first * call.stride(0, 3)
        image, channel = xp.variable(planes.start // channels), xp.variable(planes.start % channels)
        entry = xp.variable(self.listed)
        with xp.loop(0, planes.count):
            plane = corner + image.value * batch_pitch + channel.value * plane_pitch
            with xp.loop(0, groups) as group:
                for member, count in _vectors(xp, members):
                    y = self.top + group * jump + member * step
                    inside = y.view(xp.uint64) < height
                    found = xp.where(inside, plane + y * pitch, self.padding.address)
                    entry.value.store(count, found)
                entry.value += members
            wraps = channel.value + 1 == channels
            image.value += xp.astype(wraps, INT64)
            channel.value = xp.where(wraps, 0, channel.value + 1)

    def reads_in_place(self, splits: bool) -> Value:
        """Whether the rows need no padding, and all that is read past them is in the array."""
        xp, call, size, planes = self.xp, self.call, self.dtype.itemsize, self.box[PLANE]
        possible = self.interior & (call.stride(0, 3) == size)
        if not splits:
            return possible
        batch, channels, height, width = (call.extent(0, axis) for axis in range(4))
        possible &= (call.stride(0, 2) == width * size) & (
            (call.stride(0, 1) == height * width * size) | (channels == 1)
        )
        possible &= (call.stride(0, 0) == channels * height * width * size) | (batch == 1)
        row = (planes.start + planes.count - 1) * height + xp.minimum(self.top + self.reach, height)
        read = call.integer("phase_pitch") * call.integer("d_step") + UNIT // size
        return possible & (
            (row - 1) * width + self.left + read <= batch * channels * height * width
        )

    def fill(self, lines: Value | int) -> None:
        xp, lanes = self.xp, self.xp.lanes(self.dtype)
        padding = xp.splat(xp.astype(self.call.integer("fill"), self.dtype), lanes)
        with xp.loop(0, lines * self.call.integer("line_pitch"), lanes) as x:
            self.padding.store(x, padding)

    def pad_rows(self, filled_for: Variable) -> None:
        """Copy the rows into lines, whose margins stay filled while boxes keep their columns."""
        xp, call, pitch = self.xp, self.call, self.call.integer("line_pitch")
        with xp.when(~self.interior & (filled_for.value != self.left)):
            self.fill(call.integer("rows") + 1)
        filled_for.value = self.left
        first = xp.maximum(self.left, 0)
        count = xp.minimum(self.left + call.integer("reach"), call.extent(0, 3)) - first
        margin = first - self.left
        for copy in copiers(xp, count, self.dtype, call.stride(0, 3)):
            with xp.loop(0, self.box[PLANE].count * self.rows) as k:
                row, line = self.listed.follow(k, self.dtype), self.padding + (k + 1) * pitch
                with xp.when(row.address != self.padding.address, likely=True):
                    copy(line + margin, row)
                    self.listed.store(k, line.address)

    def split_rows(self, step: int | None, at_once: int) -> None:
        xp, call, lanes = self.xp, self.call, phase_lanes(self.xp.target, self.dtype)
        phases, pitch, d_step = call.integers("phases phase_pitch d_step")
        split = call.scratch(self.dtype).skip(call.integer("phases_at"))
        with xp.loop(0, self.box[PLANE].count * self.rows) as k:
            line, target = self.listed.follow(k, self.dtype), split + k * phases * pitch
            self.listed.store(k, target.address)
            with xp.loop(0, pitch, lanes) as x, xp.loop(0, step or phases, at_once) as j:
                source = line + x * (step or d_step) + j
                for i, phase in enumerate(read_phases(xp, source, step or d_step, at_once, lanes)):
                    target.store((j + i) * pitch + x, phase)

    def copy_runs(self, splits: bool) -> None:
        xp, call, (planes, a, b, c, d) = self.xp, self.call, self.box
        pitches = call.integers("plane_pitch a_pitch b_pitch c_pitch")
        corner = call.array(1, self.dtype) + d.start
        for span, pitch in zip(self.box, pitches, strict=False):
            corner += span.start * pitch
        a_rows = xp.where(self.sparse, c.count, call.integer("a_step"))
        c_rows = xp.where(self.sparse, 1, call.integer("c_step"))
        b_step, d_step, phase_pitch = call.integers("b_step d_step phase_pitch")
        ahead, turn = b_step // d_step, b_step % d_step
        for copy in copiers(xp, d.count, self.dtype):
            with xp.loop(0, planes.count) as plane, xp.loop(0, a.count) as i:
                listed = self.listed + plane * self.rows + i * a_rows
                column, phase = xp.variable(0), xp.variable(0)
                with xp.loop(0, b.count) as j:
                    target = corner + plane * pitches[0] + i * pitches[1] + j * pitches[2]
                    offset = phase.value * phase_pitch + column.value
                    with xp.loop(0, c.count) as y:
                        row = listed.follow(y * c_rows, self.dtype)
                        copy(target + y * pitches[3], row + offset)
                    column.value += ahead
                    if splits:
                        wraps = phase.value + turn >= d_step
                        column.value += xp.astype(wraps, INT64)
                        phase.value += xp.where(wraps, turn - d_step, turn)


def _vectors(xp, members):
    with xp.loop(0, members) as member:
        yield member, member


@traced
def _windows(xp: Lanes, call: Call, dtype: DType, step: int | None, at_once: int) -> None:
    """``step`` is the inner step across, or None for any that is too long to shuffle."""
    filled_for, started = xp.variable(np.iinfo(INT64).min), xp.variable(0)
    with call.tasks() as number:
        task = Task(xp, call, dtype, spans(xp, call, number, 5))
        with xp.when(started.value == 0):
            task.fill(1)
            started.value = 1
        task.list_rows()
        with xp.when(~task.reads_in_place(step != 1)):
            task.pad_rows(filled_for)
        if step != 1:
            task.split_rows(step, at_once)
        task.copy_runs(step != 1)


def _box(plan: WindowsPlan, down: Axis, across: Axis, grid: list[int], dtype: DType) -> list[int]:
    def scratch(box: list[int]) -> int:
        return Layout.of(down, across, box, dtype).offsets(across.inner_step, dtype)["scratch"]

    i, j, y, x = (A, B, C, D) if plan.taps_first else (C, D, A, B)
    overlap = -(-plan.rows.span // plan.rows.stride)
    box = halved(grid, [(PLANE, 1)], lambda box: scratch(box) <= SMALL_PLANES_BYTES)
    floors = [(y, 2 * overlap), (x, 256), (y, 1), (i, 1), (x, 1), (j, 1)]
    box = halved(box, floors, lambda box: scratch(box) <= SCRATCH_BYTES)
    most = min(TASK_BYTES, max(math.prod(grid) * dtype.itemsize // 8, TASK_BYTES // 8))
    floors = [(axis, 1) for axis in (PLANE, A, B, C, D)]
    return halved(box, floors, lambda box: math.prod(box) * dtype.itemsize <= most)


def prepare(plan: WindowsPlan, threads: int) -> Kernel | None:
    out_dtype, new_result = plan.out_dtype, allocator(plan.out_shape, plan.out_dtype)
    if out_dtype.itemsize > 8:
        return None
    dtype = np.dtype(f"u{out_dtype.itemsize}")
    down, across = Axis.of(plan.rows, plan.taps_first), Axis.of(plan.cols, plan.taps_first)
    grid = [plan.batch * plan.channels, down.outer, across.outer, down.inner, across.inner]
    box = _box(plan, down, across, grid, dtype)
    layout, step = Layout.of(down, across, box, dtype), across.inner_step
    program = _windows(dtype, step if step <= SHUFFLED_STEP else None, phases_at_once(step, dtype))
    launch = program.bind(
        nanoseconds=math.prod(grid) * dtype.itemsize / 50 + math.prod(grid[:D]) / 2,
        threads=threads,
        **box_parameters(grid, box),
        **layout._asdict(),
        **layout.offsets(step, dtype),
        **{f"{name}_pitch": math.prod(grid[k + 1 :]) for k, name in enumerate(("plane", *"abc"))},
        a_step=down.outer_step,
        b_step=across.outer_step,
        c_step=down.inner_step,
        d_step=step,
        top=plan.rows.padding,
        left=plan.cols.padding,
        fill=zero_point(plan.out_type),
    )

    def run(images: Array) -> Array:
        out = new_result()
        launch(images, out)
        return out

    return Kernel("cpu.windows", run)
