"""The traced kernel: list a box's rows, pad them, split them, and write the result in order."""

from megarray.arrays import INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.phases import phase_lanes, read_phases
from megarray.cpu.common.runs import PREFETCH_BYTES, copiers
from megarray.cpu.jit import Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call, program
from megarray.cpu.windows.rows import NO_MARGINS, OUT, RowList
from megarray.cpu.windows.tiling import WindowParams, WriteOrder


def _corner(rows: RowList) -> tuple[Pointer, list[Value]]:
    """Where the box starts in the result, and the pitches of all axes but the last."""
    down, across, pitches = rows.p.down, rows.p.across, [rows.xp.index(1)]
    for extent in across.inner, down.inner, across.outer, down.outer:
        pitches.insert(0, pitches[0] * extent)
    start = sum(span.start * pitch for span, pitch in zip(rows.box, pitches, strict=True))
    return rows.call.array(OUT, rows.dtype) + start, pitches[:-1]


def _copy_runs(rows: RowList, splits: bool) -> None:
    xp, p, (planes, a, b, c, d) = rows.xp, preload(rows.p), rows.box
    corner, (plane_pitch, a_pitch, b_pitch, c_pitch) = _corner(rows)
    (a_rows, c_rows), b_step, d_step = rows.steps(), p.across.outer_step, p.across.inner_step
    columns, phases = (b_step // d_step, b_step % d_step) if splits else (b_step, 0)
    for copy in copiers(xp, d.count, rows.dtype, uncached=p.uncached != 0):
        with xp.loop(0, planes.count) as plane, xp.loop(0, a.count) as i:
            listed = rows.listed + plane * rows.count + i * a_rows
            column, phase = xp.variable(0), xp.variable(0)
            with xp.loop(0, b.count) as j:
                target = corner + plane * plane_pitch + i * a_pitch + j * b_pitch
                offset = phase.value * p.scratch.phase_pitch + column.value
                with xp.loop(0, c.count) as y:
                    run = target + y * c_pitch
                    run.skip(PREFETCH_BYTES).prefetch()
                    copy(run, listed.follow(y * c_rows, rows.dtype) + offset)
                column.value += columns
                if splits:
                    wraps = phase.value + phases >= d_step
                    column.value += xp.astype(wraps, INT64)
                    phase.value += xp.where(wraps, phases - d_step, phases)


def _copy_small_windows(rows: RowList) -> None:
    """Copy runs with b innermost, as it is much longer than c."""
    xp, (planes, a, b, c, d) = rows.xp, rows.box
    corner, (plane_pitch, a_pitch, b_pitch, c_pitch) = _corner(rows)
    (a_rows, c_rows), b_step = rows.steps(), preload(rows.p.across.outer_step)
    for copy in copiers(xp, d.count, rows.dtype):
        with xp.loop(0, planes.count) as plane, xp.loop(0, a.count) as i:
            target = corner + plane * plane_pitch + i * a_pitch
            with xp.loop(0, b.count * b_pitch, CACHE_LINE // rows.dtype.itemsize) as x:
                (target + x).skip(PREFETCH_BYTES).prefetch()
            with xp.loop(0, c.count) as y:
                row = rows.listed.follow(plane * rows.count + i * a_rows + y * c_rows, rows.dtype)
                with xp.loop(0, b.count) as j:
                    copy(target + j * b_pitch + y * c_pitch, row + j * b_step)


def _split_into_result(rows: RowList, step: Value | int, at_once: int) -> None:
    xp, (planes, a, b, c, d) = rows.xp, rows.box
    corner, (plane_pitch, a_pitch, b_pitch, c_pitch) = _corner(rows)
    lanes, masks = phase_lanes(xp.target, rows.dtype), xp.target.masks(1)
    with xp.loop(0, planes.count) as plane, xp.loop(0, a.count) as i, xp.loop(0, c.count) as y:
        line = rows.listed.follow((plane * a.count + i) * c.count + y, rows.dtype)
        target = corner + plane * plane_pitch + i * a_pitch + y * c_pitch
        with xp.loop(0, d.count, lanes) as start:
            x = start if masks else xp.minimum(start, d.count - lanes)
            count = d.count - x if masks else None
            with xp.loop(0, step if isinstance(step, int) else b.count, at_once) as j:
                found = read_phases(xp, line + x * step + j, step, at_once, lanes)
                for k, phase in enumerate(found):
                    with xp.when(j + k < b.count):
                        target.store((j + k) * b_pitch + x, phase, count=count)


@program(WindowParams[int])
def windows(
    xp: Lanes,
    call: Call,
    p: WindowParams[Value],
    dtype: DType,
    order: WriteOrder,
    step: int | None,
    at_once: int,
) -> None:
    """``step`` is that of d, or None for any that is too long to shuffle."""
    margins = xp.variable(NO_MARGINS)
    with call.tasks() as task:
        rows = RowList(xp, call, p, dtype, call.box(task, 5), order is WriteOrder.DIRECT)
        rows.find()
        with xp.when(~rows.readable_in_place(step != 1)):
            rows.stage(margins)
        if order is WriteOrder.SMALL_WINDOWS:
            _copy_small_windows(rows)
        elif order is WriteOrder.DIRECT:
            _split_into_result(rows, step or preload(p.across.inner_step), at_once)
        else:
            if step != 1:
                rows.split(step or preload(p.across.inner_step), at_once)
            _copy_runs(rows, step != 1)
