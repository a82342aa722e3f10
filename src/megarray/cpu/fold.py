"""``col2im``: the steps of ``windows`` backwards.

A task owns a box of the result. It holds the sums as phases, one small image for each position
within a stride, so that a tap's windows are next to each other. It adds the taps in order, and
then merges the phases.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from megarray.arrays import INT64, Array, DType
from megarray.cpu.boxes import MAX_INDEX, Span, box_parameters, halved, odd_lines, spans
from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.phases import SHUFFLED_STEP, phase_lanes, phases_at_once, write_phases
from megarray.cpu.results import allocator
from megarray.cpu.runs import vectors
from megarray.cpu.simd import Call, Lanes, Pointer, Value, current_target, traced
from megarray.cpu.sizes import ceil_div, round_up
from megarray.plans.base import Kernel
from megarray.plans.encoding import real_dtype
from megarray.plans.windows import FoldPlan

PLANE, ROW, COLUMN = range(3)
SUMS_BYTES = 256 << 10  # of one plane
SMALL_PLANES_BYTES = 8 << 10  # of several
TASK_ELEMENTS = 1 << 20  # of the operand
PREFETCH_BYTES = 4096
MAX_TAPS = 4096  # along one axis
MAX_STRIDE = 1024
# An entry in a list of taps: offsets into the operand and the sums, and how many windows there are.
SOURCE, TARGET, WINDOWS, ENTRY = range(4)

Adder = Callable[[Pointer, Pointer], None]


class Layout(NamedTuple):
    """The pitches of ``sums[plane, y phase, x phase, y, x]``, and its size, in elements."""

    y_pitch: int
    x_phase_pitch: int
    y_phase_pitch: int
    plane_pitch: int
    room: int

    @staticmethod
    def of(plan: FoldPlan, box: Sequence[int], wide: DType) -> "Layout":
        down, across = plan.rows.stride, plan.cols.stride
        row = round_up(ceil_div(box[COLUMN], across), phase_lanes(current_target(), wide))
        phase = odd_lines(ceil_div(box[ROW], down) * row, wide)
        y_phase = round_up(across, phases_at_once(across, wide)) * phase
        plane = min(down, box[ROW]) * y_phase
        return Layout(row, phase, y_phase, plane, box[PLANE] * plane + CACHE_LINE)


def _list_taps(xp: Lanes, call: Call, axis: str, span: Span, entries: Pointer) -> Value:
    """List the taps that some window puts in ``span``, and return where the list ends."""
    names = ("kernel", "stride", "padding", "dilation", "outputs", "pitch", "phase_pitch")
    kernel, stride, padding, dilation, outputs, pitch, phase_pitch = (
        call.integer(f"{axis}_{name}") for name in names
    )
    tap_gap, window_gap = call.stride(0, 1), call.stride(0, 2)
    if axis == "y":
        tap_gap *= call.integer("x_kernel")
        window_gap *= call.integer("x_outputs")
    end = xp.variable(0)
    with xp.loop(0, kernel) as tap:
        origin = tap * dilation - padding - span.start
        index, phase = origin // stride, origin % stride
        first = xp.maximum(-index, 0)
        windows = xp.minimum((span.count - 1 - origin) // stride + 1, outputs) - first
        with xp.when(windows > 0):
            entries.store(end.value + SOURCE, tap * tap_gap + first * window_gap)
            entries.store(end.value + TARGET, phase * phase_pitch + (index + first) * pitch)
            entries.store(end.value + WINDOWS, windows)
            end.value += ENTRY
    return end.value


def _adders(
    xp: Lanes, count: Value, gap: Value, ahead: Value, dtype: DType, lanes: int
) -> Iterator[Adder]:
    """Ways to ``add(sums, source)`` a run of ``count`` elements, each under its condition."""
    masks = xp.target.masks(dtype.itemsize)
    whole = (count - int(masks)) // lanes * lanes

    def add(sums: Pointer, source: Pointer, width: int | None, rest: Value | None = None) -> None:
        if width:  # Masked loads do not set off the processor's own prefetching.
            source.prefetch(ahead)
        term = xp.astype(source.load(0, width, count=rest), sums.dtype)
        sums.store(0, sums.load(0, width) + term)

    def add_singly(start: Value | int, sums: Pointer, source: Pointer) -> None:
        with xp.loop(start, count) as x:
            add(sums + x, source.skip(x * gap), None)

    def add_vectors(sums: Pointer, source: Pointer) -> None:
        with xp.loop(0, whole, lanes) as x:
            add(sums + x, source + x, lanes)
        if masks:
            add(sums + whole, source + whole, lanes, count - whole)
        else:
            add_singly(whole, sums, source)

    shortest = 1
    for width in (lanes // 2, lanes) if masks else ():
        with xp.when((gap == dtype.itemsize) & (count >= shortest) & (count <= width)):
            yield partial(add, width=width, rest=count)
        shortest = width + 1
    with xp.when((gap == dtype.itemsize) & (count >= shortest)):
        yield add_vectors
    with xp.when(gap != dtype.itemsize):
        yield partial(add_singly, 0)


def _add_taps(xp: Lanes, call: Call, box: list[Span], dtype: DType, sums: Pointer) -> None:
    channels, plane_pitch, y_pitch, ahead = call.integers("channels plane_pitch y_pitch ahead")
    y_kernel, x_kernel, x_outputs = call.integers("y_kernel x_kernel x_outputs")
    batch_gap, tap_gap, gap = (call.stride(0, axis) for axis in range(3))
    columns, down = call.array(0, dtype), call.scratch(INT64)
    across = down + y_kernel * ENTRY
    down_end = _list_taps(xp, call, "y", box[ROW], down)
    across_end = _list_taps(xp, call, "x", box[COLUMN], across)
    with xp.loop(0, box[PLANE].count) as plane:
        image, channel = (
            (box[PLANE].start + plane) // channels,
            (box[PLANE].start + plane) % channels,
        )
        taps = columns.skip(image * batch_gap + channel * y_kernel * x_kernel * tap_gap)
        with xp.loop(0, down_end, ENTRY) as i, xp.loop(0, across_end, ENTRY) as j:
            source = taps.skip(down.load(i + SOURCE) + across.load(j + SOURCE))
            target = sums + plane * plane_pitch + down.load(i + TARGET) + across.load(j + TARGET)
            for add in _adders(
                xp, across.load(j + WINDOWS), gap, ahead, dtype, xp.lanes(sums.dtype)
            ):
                with xp.loop(0, down.load(i + WINDOWS)) as y:
                    add(target + y * y_pitch, source.skip(y * x_outputs * gap))


def _store(
    xp: Lanes,
    call: Call,
    box: list[Span],
    sums: Pointer,
    out: Pointer,
    step: int | None,
    at_once: int,
) -> None:
    (planes, rows, columns), lanes = box, phase_lanes(xp.target, sums.dtype)
    y_pitch, x_phase_pitch, y_phase_pitch, plane_pitch, room = call.integers(
        " ".join(Layout._fields)
    )
    height, width, y_stride, x_stride = call.integers("y_size x_size y_stride x_stride")
    length = (columns.count - 1) // (step or x_stride) + 1
    last = 0 if step else (x_stride - 1) // at_once * at_once

    def merged(row: Pointer) -> Pointer:
        line, stride = sums + room, step or x_stride
        # Downwards, so that what the last phases overrun is written again.
        with xp.loop(0, length, lanes) as x, xp.loop(0, last + 1, at_once) as back:
            j = last - back
            phases = [row.load((j + k) * x_phase_pitch + x, lanes) for k in range(at_once)]
            write_phases(line + x * stride + j, stride, phases)
        return line

    with xp.loop(0, planes.count) as plane:
        corner = out + ((planes.start + plane) * height + rows.start) * width + columns.start
        phase, index = xp.variable(0), xp.variable(0)
        with xp.loop(0, rows.count) as y:
            row = sums + plane * plane_pitch + phase.value * y_phase_pitch + index.value * y_pitch
            line = row if step == 1 else merged(row)
            for x, count in vectors(xp, columns.count, lanes):
                corner.store(y * width + x, xp.astype(line.load(x, lanes), out.dtype), count=count)
            wraps = phase.value + 1 == y_stride
            index.value += xp.astype(wraps, INT64)
            phase.value = xp.where(wraps, 0, phase.value + 1)


@traced
def _fold(
    xp: Lanes, call: Call, dtype: DType, wide: DType, out: DType, step: int | None, at_once: int
) -> None:
    """``step`` is the stride across, or None for any that is too long to shuffle."""
    with call.tasks() as task:
        box, sums = spans(xp, call, task, 3), call.scratch(wide).skip(call.integer("sums_at"))
        with xp.loop(0, call.integer("room"), xp.lanes(wide)) as x:
            sums.store(x, xp.constant(0, wide, xp.lanes(wide)))
        _add_taps(xp, call, box, dtype, sums)
        _store(xp, call, box, sums, call.array(1, out), step, at_once)


def _box(plan: FoldPlan, grid: list[int], elements: int, wide: DType) -> list[int]:
    most = min(TASK_ELEMENTS, max(elements // 8, 8192))

    def fits(limit: int, box: list[int]) -> bool:
        small = math.prod(box) * elements <= most * math.prod(grid)
        return small and Layout.of(plan, box, wide).room * wide.itemsize <= limit

    box = halved(grid, [(PLANE, 1)], partial(fits, SMALL_PLANES_BYTES))
    return halved(box, [(ROW, 1), (COLUMN, 1)], partial(fits, SUMS_BYTES))


def _ahead(plan: FoldPlan, box: list[int]) -> int:
    """How many elements on a task will soon read: in the same tap, or else in a later one."""
    wanted, tap = PREFETCH_BYTES // plan.dtype.itemsize, plan.rows.outputs * plan.cols.outputs
    run = ceil_div(tap * box[ROW], plan.rows.size)
    return wanted if run > 8 * wanted else ceil_div(wanted, run) * tap


def prepare(plan: FoldPlan, threads: int) -> Kernel | None:
    rows, cols, out_dtype = plan.rows, plan.cols, plan.out_dtype
    if out_dtype.kind not in "fiu" or max(rows.kernel, cols.kernel) > MAX_TAPS:
        return None
    if cols.stride > MAX_STRIDE or max(*rows, *cols) > MAX_INDEX:
        return None
    wide = real_dtype(out_dtype) if out_dtype.kind == "f" else out_dtype
    grid, step = [plan.batch * plan.channels, rows.size, cols.size], cols.stride
    elements = grid[PLANE] * rows.kernel * rows.outputs * cols.kernel * cols.outputs
    box = _box(plan, grid, elements, wide)
    layout = Layout.of(plan, box, wide)
    sums_at = round_up((rows.kernel + cols.kernel) * ENTRY * INT64.itemsize, CACHE_LINE)
    sweeps = {
        f"{axis}_{name}": getattr(sweep, name)
        for axis, sweep in (("y", rows), ("x", cols))
        for name in (*sweep._fields, "outputs")
    }
    shuffled = step if step <= SHUFFLED_STEP else None
    launch = _fold(plan.dtype, wide, out_dtype, shuffled, phases_at_once(step, wide)).bind(
        nanoseconds=(elements + math.prod(grid)) * wide.itemsize / 40,
        threads=threads,
        scratch=sums_at + (layout.room + layout.y_pitch * (step + 1)) * wide.itemsize,
        **box_parameters(grid, box),
        **layout._asdict(),
        **sweeps,
        x_pitch=1,
        ahead=_ahead(plan, box),
        channels=plan.channels,
        sums_at=sums_at,
    )
    new_result = allocator(plan.out_shape, out_dtype)

    def run(columns: Array) -> Array:
        out = new_result()
        launch(columns, out)
        return out

    return Kernel("cpu.fold", run)
