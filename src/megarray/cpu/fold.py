"""``col2im``: the steps of ``windows`` backwards.

A task owns a box of the result. It holds each row as phases, one for each column of a stride, so
that a tap's windows are next to each other, adds the taps in order, and merges the phases.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from megarray.arrays import INT64, Array, DType
from megarray.cpu.boxes import Span, box_parameters, halved, odd_lines, padded, spans
from megarray.cpu.buffers import CACHE_LINE
from megarray.cpu.phases import SHUFFLED_STEP, UNIT, phase_lanes, phases_at_once, write_phases
from megarray.cpu.results import allocator
from megarray.cpu.runs import vectors
from megarray.cpu.simd import Call, Lanes, Pointer, Value, current_target, traced
from megarray.plans.base import Kernel
from megarray.plans.encoding import real_dtype
from megarray.plans.windows import FoldPlan

import os

PLANE, ROW, COLUMN = range(3)
SUMS_BYTES = int(os.environ.get("FB", 64)) << 10  # of one plane
SMALL_PLANES_BYTES = 8 << 10
TASK_ELEMENTS = 1 << 20  # of the operand
MAX_TAPS = 4096  # along one axis
MAX_STRIDE = 1024
# An entry in a list of taps: offsets into the operand and the sums, and how many windows there are.
SOURCE, TARGET, WINDOWS, ENTRY = range(4)


class Layout(NamedTuple):
    """The sums of a box, in elements."""

    phase_pitch: int
    row_pitch: int
    plane_pitch: int
    room: int

    @staticmethod
    def of(box: Sequence[int], step: int, wide: DType) -> "Layout":
        length = padded(-(-box[COLUMN] // step), phase_lanes(current_target(), wide))
        row = odd_lines(length * padded(step, phases_at_once(step, wide)), wide)
        return Layout(length, row, box[ROW] * row, box[PLANE] * box[ROW] * row + CACHE_LINE)


def _list_taps(
    xp: Lanes,
    call: Call,
    axis: str,
    span: Span,
    entries: Pointer,
    place: Callable[..., tuple[Value, Value]],
) -> Value:
    """List the taps that some window puts in ``span``, and return where the list ends.

    ``place(tap, first window, its position in the span)`` gives an entry's two offsets.
    """
    names = ("kernel", "stride", "padding", "dilation", "outputs")
    kernel, stride, padding, dilation, outputs = (call.integer(f"{axis}_{name}") for name in names)
    end = xp.variable(0)
    with xp.loop(0, kernel) as tap:
        origin = tap * dilation - padding - span.start
        first = xp.maximum(-(origin // stride), 0)
        windows = xp.minimum((span.count - 1 - origin) // stride + 1, outputs) - first
        with xp.when(windows > 0):
            for k, field in enumerate([*place(tap, first, origin + first * stride), windows]):
                entries.store(end.value + k, field)
            end.value += ENTRY
    return end.value


def _adders(
    xp: Lanes, count: Value, gap: Value, dtype: DType, lanes: int
) -> Iterator[Callable[[Pointer, Pointer], None]]:
    """Ways to ``add(sums, source)`` a run of ``count`` elements, each under its condition."""

    def add(sums: Pointer, source: Pointer, width: int | None, count: Value | None = None) -> None:
        sums.store(
            0, sums.load(0, width) + xp.astype(source.load(0, width, count=count), sums.dtype)
        )

    def add_singly(start: Value | int, sums: Pointer, source: Pointer) -> None:
        with xp.loop(start, count) as x:
            add(sums + x, source.skip(x * gap), None)

    def add_vectors(sums: Pointer, source: Pointer) -> None:
        masks = xp.target.masks(dtype.itemsize)
        whole = (count - int(masks)) // lanes * lanes
        with xp.loop(0, whole, lanes) as x:
            add(sums + x, source + x, lanes)
        if masks:
            add(sums + whole, source + whole, lanes, count - whole)
        else:
            add_singly(whole, sums, source)

    with xp.branch(gap == dtype.itemsize) as (adjacent, apart):
        with adjacent:
            yield add_vectors
        with apart:
            yield partial(add_singly, 0)


def _add_taps(xp: Lanes, call: Call, box: list[Span], dtype: DType, sums: Pointer) -> None:
    channels, phase_pitch, row_pitch, plane_pitch = call.integers(
        "channels phase_pitch row_pitch plane_pitch"
    )
    kernel, step, outputs = call.integers("x_kernel x_stride x_outputs")
    batch_gap, tap_gap, gap = (call.stride(0, axis) for axis in range(3))
    down = call.scratch(INT64)
    across = down + call.integer("y_kernel") * ENTRY
    down_end = _list_taps(
        xp,
        call,
        "y",
        box[ROW],
        down,
        lambda i, y, row: (i * kernel * tap_gap + y * outputs * gap, row * row_pitch),
    )
    across_end = _list_taps(
        xp,
        call,
        "x",
        box[COLUMN],
        across,
        lambda j, x, column: (j * tap_gap + x * gap, column % step * phase_pitch + column // step),
    )
    channel_gap, row_step = (
        call.integer("y_kernel") * kernel * tap_gap,
        call.integer("y_stride") * row_pitch,
    )
    with xp.loop(0, box[PLANE].count) as plane:
        number = box[PLANE].start + plane
        columns = call.array(0, dtype).skip(
            number // channels * batch_gap + number % channels * channel_gap
        )
        with xp.loop(0, down_end, ENTRY) as i, xp.loop(0, across_end, ENTRY) as j:
            source = columns.skip(down.load(i + SOURCE) + across.load(j + SOURCE))
            target = sums + plane * plane_pitch + down.load(i + TARGET) + across.load(j + TARGET)
            for add in _adders(xp, across.load(j + WINDOWS), gap, dtype, xp.lanes(sums.dtype)):
                with xp.loop(0, down.load(i + WINDOWS)) as y:
                    add(target + y * row_step, source.skip(y * outputs * gap))


def _merge(
    xp: Lanes,
    call: Call,
    sums: Pointer,
    merged: Pointer,
    rows: Value,
    step: int | None,
    at_once: int,
) -> None:
    phase_pitch, row_pitch, stride = call.integers("phase_pitch row_pitch x_stride")
    lanes, last = (
        phase_lanes(xp.target, sums.dtype),
        0 if step else (stride - 1) // at_once * at_once,
    )
    with xp.loop(0, rows * row_pitch, row_pitch) as row, xp.loop(0, phase_pitch, lanes) as x:
        # Downwards, so that what the last phases overrun is written again.
        with xp.loop(0, last + 1, at_once) as back:
            j = last - back
            phases = [sums.load(row + (j + k) * phase_pitch + x, lanes) for k in range(at_once)]
            write_phases(merged + row + x * (step or stride) + j, step or stride, phases)


def _store(xp: Lanes, call: Call, box: list[Span], sums: Pointer, out_dtype: DType) -> None:
    (planes, rows, columns), lanes = box, xp.lanes(sums.dtype)
    height, width, row_pitch = call.extent(1, 2), call.extent(1, 3), call.integer("row_pitch")
    corner = call.array(1, out_dtype) + (planes.start * height + rows.start) * width + columns.start
    with xp.loop(0, planes.count * rows.count) as row:
        for x, count in vectors(xp, columns.count, lanes):
            total = xp.astype(sums.load(row * row_pitch + x, lanes), out_dtype)
            corner.store(row * width + x, total, count=count)


@traced
def _fold(
    xp: Lanes,
    call: Call,
    dtype: DType,
    wide: DType,
    out_dtype: DType,
    step: int | None,
    at_once: int,
) -> None:
    """``step`` is the stride across, or None for any that is too long to shuffle."""
    with call.tasks() as task:
        box, room = spans(xp, call, task, 3), call.integer("room")
        sums = call.scratch(wide).skip(call.integer("sums_at"))
        with xp.loop(0, room, xp.lanes(wide)) as x:
            sums.store(x, xp.constant(0, wide, xp.lanes(wide)))
        _add_taps(xp, call, box, dtype, sums)
        if step != 1:
            _merge(xp, call, sums, sums + room, box[PLANE].count * box[ROW].count, step, at_once)
        _store(xp, call, box, sums if step == 1 else sums + room, out_dtype)


def prepare(plan: FoldPlan, threads: int) -> Kernel | None:
    rows, cols, out_dtype = plan.rows, plan.cols, plan.out_dtype
    if (
        out_dtype.kind not in "fiu"
        or max(rows.kernel, cols.kernel) > MAX_TAPS
        or cols.stride > MAX_STRIDE
    ):
        return None
    wide = real_dtype(out_dtype) if out_dtype.kind == "f" else out_dtype
    grid, step = [plan.batch * plan.channels, rows.size, cols.size], cols.stride
    elements = grid[PLANE] * rows.kernel * rows.outputs * cols.kernel * cols.outputs

    def fits(limit: int, box: list[int]) -> bool:
        share = math.prod(box) * elements / math.prod(grid)
        return Layout.of(box, step, wide).room * wide.itemsize <= limit and share <= min(
            TASK_ELEMENTS, max(elements / 8, 8192)
        )

    box = halved(grid, [(PLANE, 1)], partial(fits, SMALL_PLANES_BYTES))
    box = halved(box, [(ROW, 1), (COLUMN, 1)], partial(fits, SUMS_BYTES))
    layout = Layout.of(box, step, wide)
    sums_at = padded((rows.kernel + cols.kernel) * ENTRY * INT64.itemsize, CACHE_LINE)
    program = _fold(
        plan.dtype,
        wide,
        out_dtype,
        step if step <= SHUFFLED_STEP else None,
        phases_at_once(step, wide),
    )
    launch = program.bind(
        nanoseconds=(elements + math.prod(grid)) * wide.itemsize / 40,
        threads=threads,
        scratch=sums_at + 2 * layout.room * wide.itemsize,
        **box_parameters(grid, box),
        **layout._asdict(),
        **{
            f"{axis}_{name}": getattr(sweep, name)
            for axis, sweep in (("y", rows), ("x", cols))
            for name in (*sweep._fields, "outputs")
        },
        channels=plan.channels,
        sums_at=sums_at,
    )
    new_result = allocator(plan.out_shape, out_dtype)

    def run(columns: Array) -> Array:
        out = new_result()
        launch(columns, out)
        return out

    return Kernel("cpu.fold", run)
