"""The traced kernels of ``col2im``. A task owns a box of the result and adds the taps in order."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Generic, NamedTuple

from megarray.arrays import INT64, DType
from megarray.cpu.common.guard import Guard
from megarray.cpu.common.phases import phase_lanes, write_phases
from megarray.cpu.common.runs import vectors
from megarray.cpu.common.sliding import AxisParams
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call, Span, program

RESULT, COLUMNS = range(2)
# An entry in a list of taps has offsets into the columns and the sums, and a count of windows.
SOURCE, TARGET, WINDOWS, ENTRY = range(4)

Adder = Callable[[Pointer, Pointer], None]
Adders = Callable[[Value], Iterable[Adder]]


class SumPitches(NamedTuple, Generic[Int]):
    """The pitches of ``sums[plane, y phase, x phase, y, x]``, and its size, in elements."""

    x: Int
    y: Int
    x_phase: Int
    y_phase: Int
    plane: Int
    size: Int


class FoldParams(NamedTuple, Generic[Int]):
    rows: AxisParams[Int]
    cols: AxisParams[Int]
    pitches: SumPitches[Int]
    channels: Int
    ahead: Int
    sums_at: Int  # The sums start so many bytes into the scratch, after the lists of taps.
    safe_bits: Int


class Taps:
    """Adds the columns of a box to its sums. Make it before the kernel's tasks."""

    def __init__(
        self, xp: Lanes, call: Call, p: FoldParams[Value], dtype: DType, may_wrap: bool
    ) -> None:
        self.xp, self.call, self.p, self.dtype = xp, call, p, dtype
        self.gap, self.ahead = call.stride(COLUMNS, 2), preload(p.ahead)
        self.guard = Guard(xp, p.safe_bits, dtype, xp.lanes(INT64)) if may_wrap else None

    def _add(self, sums: Pointer, at: Pointer, lanes: int | None, count: Value | None) -> None:
        if lanes:
            at.prefetch(self.ahead)
        terms = at.load(0, lanes, count=count)
        if self.guard:
            self.guard.see(terms)
        sums.store(0, sums.load(0, lanes) + self.xp.astype(terms, sums.dtype))

    def add_singly(self, count: Value, step: Value | int, sums: Pointer, source: Pointer) -> None:
        with self.xp.loop(0, count) as x:
            self._add(sums + x * step, source.skip(x * self.gap), None, None)

    def adders(self, lanes: int, count: Value) -> Iterator[Adder]:
        """Ways to ``add(sums, source)`` a run of ``count`` elements, each under its condition."""
        xp, masks = self.xp, self.xp.target.masks(self.dtype.itemsize)
        whole, is_dense = (count - int(masks)) // lanes * lanes, self.gap == self.dtype.itemsize

        def add_vectors(sums: Pointer, source: Pointer) -> None:
            with xp.loop(0, whole, lanes) as x:
                self._add(sums + x, source + x, lanes, None)
            if masks:
                self._add(sums + whole, source + whole, lanes, count - whole)
            else:
                self.add_singly(count - whole, 1, sums + whole, source + whole)

        shortest = 1
        for width in (lanes // 2, lanes) if masks else ():
            with xp.when(is_dense & (count >= shortest) & (count <= width)):
                yield partial(self._add, lanes=width, count=count)
            shortest = width + 1
        with xp.when(is_dense & (count >= shortest)):
            yield add_vectors
        with xp.when(~is_dense):
            yield partial(self.add_singly, count, 1)

    def _list(self, entries: Pointer, span: Span, vertical: bool) -> Value:
        """List the taps that some window puts in ``span``, and return where the list ends."""
        xp, p, end = self.xp, self.p, self.xp.variable(0)
        axis, pitch, phase_pitch = p.cols, p.pitches.x, p.pitches.x_phase
        tap_gap, window_gap = self.call.stride(COLUMNS, 1), self.gap
        if vertical:
            axis, pitch, phase_pitch = p.rows, p.pitches.y, p.pitches.y_phase
            tap_gap, window_gap = tap_gap * p.cols.kernel, window_gap * p.cols.outputs
        with xp.loop(0, axis.kernel) as tap:
            origin = tap * axis.dilation - axis.before - span.start
            index, phase = origin // axis.stride, origin % axis.stride
            first = xp.maximum(-index, 0)
            windows = xp.minimum((span.count - 1 - origin) // axis.stride + 1, axis.outputs) - first
            with xp.when(windows > 0):
                entries.store(end.value + SOURCE, tap * tap_gap + first * window_gap)
                entries.store(end.value + TARGET, phase * phase_pitch + (index + first) * pitch)
                entries.store(end.value + WINDOWS, windows)
                end.value += ENTRY
        return end.value

    def add(self, box: list[Span], sums: Pointer, adders: Adders) -> None:
        xp, call, p, (planes, rows, cols) = self.xp, self.call, self.p, box
        down, across = call.scratch(INT64), call.scratch(INT64) + p.rows.kernel * ENTRY
        down_end, across_end = self._list(down, rows, True), self._list(across, cols, False)
        image_gap, tap_gap = call.stride(COLUMNS, 0), call.stride(COLUMNS, 1)
        pitch, row_gap = preload(p.pitches.y), p.cols.outputs * self.gap
        with xp.loop(0, planes.count) as plane:
            number, plane_sums = planes.start + plane, sums + plane * p.pitches.plane
            image = call.array(COLUMNS, self.dtype).skip(number // p.channels * image_gap)
            taps = image.skip(number % p.channels * p.rows.kernel * p.cols.kernel * tap_gap)
            with xp.loop(0, down_end, ENTRY) as i, xp.loop(0, across_end, ENTRY) as j:
                source = taps.skip(down.load(i + SOURCE) + across.load(j + SOURCE))
                target = plane_sums + down.load(i + TARGET) + across.load(j + TARGET)
                for add in adders(across.load(j + WINDOWS)):
                    with xp.loop(0, down.load(i + WINDOWS)) as y:
                        add(target + y * pitch, source.skip(y * row_gap))


def _clear(sums: Pointer, count: Value) -> None:
    zeros = sums.xp.constant(0, sums.dtype, sums.xp.lanes(sums.dtype))
    for x, rest in vectors(sums.xp, count, zeros.size):
        sums.store(x, zeros, count=rest)


def _corner(p: FoldParams[Value], box: list[Span]) -> Value:
    """The place of a box's first element in the result."""
    planes, rows, cols = box
    return (planes.start * p.rows.size + rows.start) * p.cols.size + cols.start


@program(FoldParams[int])
def fold(
    xp: Lanes,
    call: Call,
    p: FoldParams[Value],
    dtypes: tuple[DType, DType, DType],
    step: int | None,
    at_once: int,
    may_wrap: bool,
) -> None:
    """The ``dtypes`` are those of the columns, the sums and the result.

    ``step`` is the stride across, or None for any that is too long to shuffle.
    """
    dtype, sum_dtype, out_dtype = dtypes
    taps, sums = Taps(xp, call, p, dtype, may_wrap), call.buffer(p.sums_at).view(sum_dtype)
    stride, lanes, pitches = step or preload(p.cols.stride), xp.lanes(sum_dtype), preload(p.pitches)

    def merged(row: Pointer, length: Value) -> Pointer:
        """The phases of a row in order. The last are written first, as they may overrun."""
        line, last = sums + pitches.size, (stride - 1) // at_once * at_once
        width = phase_lanes(xp.target, sum_dtype)
        with xp.loop(0, length, width) as x, xp.loop(0, last + 1, at_once) as back:
            j = last - back
            phases = [row.load((j + k) * pitches.x_phase + x, width) for k in range(at_once)]
            write_phases(line + x * stride + j, stride, phases)
        return line

    with call.tasks() as task:
        planes, rows, cols = box = call.box(task, 3)
        _clear(sums, pitches.size)
        taps.add(box, sums, partial(taps.adders, lanes))
        corner = call.array(RESULT, out_dtype) + _corner(p, box)
        length = (cols.count - 1) // stride + 1
        with xp.loop(0, planes.count) as plane:
            phase, first_phase = xp.variable(0), xp.variable(sums + plane * pitches.plane)
            with xp.loop(0, rows.count) as y:
                row = first_phase.value + phase.value * pitches.y_phase
                line = row if step == 1 else merged(row, length)
                out = corner + (plane * p.rows.size + y) * p.cols.size
                for x, count in vectors(xp, cols.count, lanes):
                    out.store(x, xp.astype(line.load(x, lanes), out_dtype), count=count)
                wraps = phase.value + 1 == p.rows.stride
                first_phase.value += xp.where(wraps, pitches.y, 0)
                phase.value = xp.where(wraps, 0, phase.value + 1)
    if taps.guard:
        taps.guard.report(call)


@program(FoldParams[int])
def scatter(
    xp: Lanes, call: Call, p: FoldParams[Value], dtype: DType, out_dtype: DType, may_wrap: bool
) -> None:
    """Add each element straight into the result, for windows that leave most of it zero."""
    taps, stride = Taps(xp, call, p, dtype, may_wrap), preload(p.cols.stride)
    with call.tasks() as task:
        planes, rows, cols = box = call.box(task, 3)
        sums = call.array(RESULT, out_dtype) + _corner(p, box)
        _clear(sums, planes.count * rows.count * cols.count)  # A box is all in one piece.
        taps.add(box, sums, lambda count: [partial(taps.add_singly, count, stride)])
    if taps.guard:
        taps.guard.report(call)
