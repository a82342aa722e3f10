"""The traced kernels of ``col2im``. A task owns a box of the result and adds the taps in order."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from megarray.arrays import INT64, DType
from megarray.cpu.common.guard import Guard
from megarray.cpu.common.phases import phase_lanes, write_phases
from megarray.cpu.common.runs import vectors
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, traced
from megarray.cpu.runtime.boxes import Span, spans

PLANE, ROW, COLUMN = range(3)
# An entry in a list of taps: offsets into the operand and the sums, and how many windows there are.
SOURCE, TARGET, WINDOWS, ENTRY = range(4)

Adder = Callable[[Pointer, Pointer], None]
Loader = Callable[[Pointer, int | None, Value | None], Value]
Merger = Callable[[Pointer], Pointer]


def _clear(xp: Lanes, sums: Pointer, count: Value) -> None:
    zeros = xp.constant(0, sums.dtype, xp.lanes(sums.dtype))
    for x, rest in vectors(xp, count, zeros.size):
        sums.store(x, zeros, count=rest)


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


@contextmanager
def _loader(xp: Lanes, call: Call, dtype: DType, may_wrap: bool) -> Iterator[Loader]:
    """``load(source, lanes, count)``. Integers that could make a sum wrap are reported after."""
    guard = Guard(xp, call, dtype, xp.lanes(INT64)) if may_wrap else None

    def load(source: Pointer, lanes: int | None, count: Value | None) -> Value:
        terms = source.load(0, lanes, count=count)
        if guard:
            guard.see(terms)
        return terms

    yield load
    if guard:
        with xp.when(guard.found_unsafe()):
            call.array(2, xp.uint8).store(0, 1)


def _adders(
    xp: Lanes, load: Loader, gap: Value, ahead: Value, dtype: DType, lanes: int, count: Value
) -> Iterator[Adder]:
    """Ways to ``add(sums, source)`` a run of ``count`` elements, each under its condition."""
    masks = xp.target.masks(dtype.itemsize)
    whole = (count - int(masks)) // lanes * lanes

    def add(sums: Pointer, source: Pointer, width: int | None, rest: Value | None = None) -> None:
        if width:
            source.prefetch(ahead)
        term = xp.astype(load(source, width, rest), sums.dtype)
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


def _add_taps(
    xp: Lanes,
    call: Call,
    box: list[Span],
    dtype: DType,
    sums: Pointer,
    adders: Callable[[Value], Iterable[Adder]],
) -> None:
    channels, plane_pitch, y_pitch = call.integers("channels plane_pitch y_pitch")
    y_kernel, x_kernel, x_outputs = call.integers("y_kernel x_kernel x_outputs")
    batch_gap, tap_gap, gap = (call.stride(0, axis) for axis in range(3))
    columns, down = call.array(0, dtype), call.scratch(INT64)
    across = down + y_kernel * ENTRY
    down_end = _list_taps(xp, call, "y", box[ROW], down)
    across_end = _list_taps(xp, call, "x", box[COLUMN], across)
    with xp.loop(0, box[PLANE].count) as plane:
        number = box[PLANE].start + plane
        image, channel = number // channels, number % channels
        taps = columns.skip(image * batch_gap + channel * y_kernel * x_kernel * tap_gap)
        with xp.loop(0, down_end, ENTRY) as i, xp.loop(0, across_end, ENTRY) as j:
            source = taps.skip(down.load(i + SOURCE) + across.load(j + SOURCE))
            target = sums + plane * plane_pitch + down.load(i + TARGET) + across.load(j + TARGET)
            for add in adders(across.load(j + WINDOWS)):
                with xp.loop(0, down.load(i + WINDOWS)) as y:
                    add(target + y * y_pitch, source.skip(y * x_outputs * gap))


def _merger(
    xp: Lanes, call: Call, columns: Span, line: Pointer, step: int | None, at_once: int
) -> Merger:
    """A function from the first phase of a row to the row in order, which ``line`` may hold."""
    stride, lanes = step or call.integer("x_stride"), phase_lanes(xp.target, line.dtype)
    length, last = (columns.count - 1) // stride + 1, (stride - 1) // at_once * at_once
    pitch = call.integer("x_phase_pitch")

    def merged(row: Pointer) -> Pointer:
        if step == 1:
            return row
        # Downwards, so that what the last phases overrun is written again.
        with xp.loop(0, length, lanes) as x, xp.loop(0, last + 1, at_once) as back:
            j = last - back
            phases = [row.load((j + k) * pitch + x, lanes) for k in range(at_once)]
            write_phases(line + x * stride + j, stride, phases)
        return line

    return merged


def _store(
    xp: Lanes, call: Call, box: list[Span], sums: Pointer, out: Pointer, merged: Merger
) -> None:
    (planes, rows, columns), lanes = box, xp.lanes(sums.dtype)
    y_pitch, y_phase_pitch, plane_pitch = call.integers("y_pitch y_phase_pitch plane_pitch")
    height, width, y_stride = call.integers("y_size x_size y_stride")
    with xp.loop(0, planes.count) as plane:
        corner = out + ((planes.start + plane) * height + rows.start) * width + columns.start
        phase, index = xp.variable(0), xp.variable(0)
        with xp.loop(0, rows.count) as y:
            row = sums + plane * plane_pitch + phase.value * y_phase_pitch + index.value * y_pitch
            line = merged(row)
            for x, count in vectors(xp, columns.count, lanes):
                corner.store(y * width + x, xp.astype(line.load(x, lanes), out.dtype), count=count)
            wraps = phase.value + 1 == y_stride
            index.value += xp.astype(wraps, INT64)
            phase.value = xp.where(wraps, 0, phase.value + 1)


@traced
def fold(
    xp: Lanes,
    call: Call,
    dtype: DType,
    wide: DType,
    out: DType,
    step: int | None,
    at_once: int,
    may_wrap: bool,
) -> None:
    """``step`` is the stride across, or None for any that is too long to shuffle."""
    with _loader(xp, call, dtype, may_wrap) as load, call.tasks() as task:
        box, sums = spans(xp, call, task, 3), call.scratch(wide).skip(call.integer("sums_at"))
        room = call.integer("room")
        _clear(xp, sums, room)
        adders = partial(
            _adders, xp, load, call.stride(0, 2), call.integer("ahead"), dtype, xp.lanes(wide)
        )
        _add_taps(xp, call, box, dtype, sums, adders)
        merged = _merger(xp, call, box[COLUMN], sums + room, step, at_once)
        _store(xp, call, box, sums, call.array(1, out), merged)


@traced
def scatter(xp: Lanes, call: Call, dtype: DType, out: DType, may_wrap: bool) -> None:
    """Add each element straight into the result, for windows that leave most of it zero."""
    gap, (height, width, stride) = call.stride(0, 2), call.integers("y_size x_size x_stride")

    def add(count: Value, sums: Pointer, source: Pointer) -> None:
        with xp.loop(0, count) as x:
            term = xp.astype(load(source.skip(x * gap), None, None), out)
            sums.store(x * stride, sums.load(x * stride) + term)

    with _loader(xp, call, dtype, may_wrap) as load, call.tasks() as task:
        planes, rows, columns = box = spans(xp, call, task, 3)
        sums = call.array(1, out) + (planes.start * height + rows.start) * width + columns.start
        _clear(xp, sums, planes.count * rows.count * columns.count)  # a box is all in one piece
        _add_taps(xp, call, box, dtype, sums, lambda count: [partial(add, count)])
