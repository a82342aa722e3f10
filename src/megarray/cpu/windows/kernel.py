"""The traced kernel: list a box's rows, pad them, split them, and write the result in order."""

from collections.abc import Iterator

from megarray.arrays import INT64
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.phases import phase_lanes
from megarray.cpu.common.runs import PREFETCH_BYTES, copiers
from megarray.cpu.jit import Lanes, Pointer, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.runtime import Call, program
from megarray.cpu.windows.rows import NO_MARGINS, OUT, RowList
from megarray.cpu.windows.tiling import WindowParams, WindowVariant, WriteOrder


def _bands(rows: RowList) -> Iterator[tuple[Pointer, Pointer, Value, Value]]:
    """Loop over each plane and a: its listed rows, its result, and the pitches of b and c."""
    xp, down, across, (planes, a, *_) = rows.xp, rows.p.down, rows.p.across, rows.box
    pitches = [xp.index(1)]
    for extent in across.inner, down.inner, across.outer, down.outer:
        pitches.insert(0, pitches[0] * extent)
    start = sum(span.start * pitch for span, pitch in zip(rows.box, pitches, strict=True))
    corner = rows.call.array(OUT, rows.dtype) + start
    with xp.loop(0, planes.count) as plane, xp.loop(0, a.count) as i:
        listed = rows.listed + plane * rows.count + i * rows.a_rows
        yield listed, corner + plane * pitches[0] + i * pitches[1], pitches[2], pitches[3]


def _copy_runs(rows: RowList) -> None:
    xp, p, splits, (*_, b, c, d) = rows.xp, preload(rows.p), rows.variant.step != 1, rows.box
    b_step, d_step = p.across.outer_step, p.across.inner_step
    columns, phases = (b_step // d_step, b_step % d_step) if splits else (b_step, 0)
    for copy in copiers(xp, d.count, rows.dtype, uncached=p.uncached != 0):
        for listed, target, b_pitch, c_pitch in _bands(rows):
            column, phase = xp.variable(0), xp.variable(0)
            with xp.loop(0, b.count) as j:
                run = xp.variable(target + j * b_pitch)
                offset = phase.value * p.scratch.phase_pitch + column.value
                with xp.loop(0, c.count * rows.c_rows, rows.c_rows) as y:
                    run.value.skip(PREFETCH_BYTES).prefetch()
                    copy(opaque(run.value), listed.follow(y, rows.dtype) + offset)
                    run.value += c_pitch
                column.value += columns
                if splits:
                    wraps = phase.value + phases >= d_step
                    column.value += xp.astype(wraps, INT64)
                    phase.value += xp.where(wraps, phases - d_step, phases)


def _copy_small_windows(rows: RowList) -> None:
    """Copy runs with b innermost, as it is much longer than c."""
    xp, b_step, (*_, b, c, d) = rows.xp, preload(rows.p.across.outer_step), rows.box
    for copy in copiers(xp, d.count, rows.dtype):
        for listed, target, b_pitch, c_pitch in _bands(rows):
            with xp.loop(0, b.count * b_pitch, CACHE_LINE // rows.dtype.itemsize) as x:
                (target + x).skip(PREFETCH_BYTES).prefetch()
            with xp.loop(0, c.count) as y:
                row = xp.variable(listed.follow(y * rows.c_rows, rows.dtype))
                with xp.loop(y * c_pitch, b.count * b_pitch, b_pitch) as at:
                    copy(opaque(target + at), opaque(row.value))
                    row.value += b_step


def _split_into_result(rows: RowList) -> None:
    xp, (*_, b, c, d) = rows.xp, rows.box
    lanes, masks = phase_lanes(xp.target, rows.dtype), xp.target.masks(1)
    for listed, target, b_pitch, c_pitch in _bands(rows):
        with xp.loop(0, c.count) as y:
            line, run = listed.follow(y, rows.dtype), target + y * c_pitch
            with xp.loop(0, d.count, lanes) as start:
                x = start if masks else xp.minimum(start, d.count - lanes)
                for j, phase in rows.phases(line, x, b.count):
                    with xp.when(j < b.count):
                        run.store(j * b_pitch + x, phase, count=d.count - x if masks else None)


@program(WindowParams[int])
def windows(xp: Lanes, call: Call, p: WindowParams[Value], variant: WindowVariant) -> None:
    margins = xp.variable(NO_MARGINS)
    with call.tasks() as task:
        rows = RowList(xp, call, p, variant, task)
        rows.find()
        with xp.when(~rows.readable_in_place()):
            rows.stage(margins)
        if variant.order is WriteOrder.SMALL_WINDOWS:
            _copy_small_windows(rows)
        elif variant.order is WriteOrder.DIRECT:
            _split_into_result(rows)
        else:
            if variant.step != 1:
                rows.split()
            _copy_runs(rows)
