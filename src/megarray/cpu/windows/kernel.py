"""The traced kernel: list a box's rows, pad them, split them, and write the result in order."""

from megarray.arrays import INT64, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.phases import phase_lanes, read_phases
from megarray.cpu.common.runs import PREFETCH_BYTES, copiers
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, traced
from megarray.cpu.runtime.boxes import spans
from megarray.cpu.windows.layout import Method
from megarray.cpu.windows.rows import NO_MARGINS, Rows


def _corner(rows: Rows) -> tuple[Pointer, list[Value]]:
    """Where the box starts in the result, and the pitches of all axes but the last."""
    pitches = rows.call.integers("pitch0 pitch1 pitch2 pitch3")
    start = sum(span.start * pitch for span, pitch in zip(rows.box, [*pitches, 1], strict=True))
    return rows.call.array(1, rows.dtype) + start, pitches


def _copy_runs(rows: Rows, splits: bool) -> None:
    xp, call, (planes, a, b, c, d) = rows.xp, rows.call, rows.box
    corner, (plane_pitch, a_pitch, b_pitch, c_pitch) = _corner(rows)
    a_rows, c_rows = rows.steps()
    b_step, d_step, phase_pitch = call.integers("b_step d_step phase_pitch")
    ahead, turn = (b_step // d_step, b_step % d_step) if splits else (b_step, 0)
    for copy in copiers(xp, d.count, rows.dtype, uncached=call.integer("uncached") != 0):
        with xp.loop(0, planes.count) as plane, xp.loop(0, a.count) as i:
            listed = rows.listed + plane * rows.count + i * a_rows
            column, phase = xp.variable(0), xp.variable(0)
            with xp.loop(0, b.count) as j:
                target = corner + plane * plane_pitch + i * a_pitch + j * b_pitch
                offset = phase.value * phase_pitch + column.value
                with xp.loop(0, c.count) as y:
                    run = target + y * c_pitch
                    run.skip(PREFETCH_BYTES).prefetch()
                    copy(run, listed.follow(y * c_rows, rows.dtype) + offset)
                column.value += ahead
                if splits:
                    wraps = phase.value + turn >= d_step
                    column.value += xp.astype(wraps, INT64)
                    phase.value += xp.where(wraps, turn - d_step, turn)


def _copy_small_windows(rows: Rows) -> None:
    """``_copy_runs`` with b innermost, as it is much longer than c."""
    xp, call, (planes, a, b, c, d) = rows.xp, rows.call, rows.box
    corner, (plane_pitch, a_pitch, b_pitch, c_pitch) = _corner(rows)
    (a_rows, c_rows), b_step = rows.steps(), call.integer("b_step")
    for copy in copiers(xp, d.count, rows.dtype):
        with xp.loop(0, planes.count) as plane, xp.loop(0, a.count) as i:
            target = corner + plane * plane_pitch + i * a_pitch
            with xp.loop(0, b.count * b_pitch, CACHE_LINE // rows.dtype.itemsize) as x:
                (target + x).skip(PREFETCH_BYTES).prefetch()
            with xp.loop(0, c.count) as y:
                row = rows.listed.follow(plane * rows.count + i * a_rows + y * c_rows, rows.dtype)
                with xp.loop(0, b.count) as j:
                    copy(target + j * b_pitch + y * c_pitch, row + j * b_step)


def _split_into_result(rows: Rows, step: Value | int, at_once: int) -> None:
    xp, (planes, a, b, c, d) = rows.xp, rows.box
    corner, (plane_pitch, a_pitch, b_pitch, c_pitch) = _corner(rows)
    lanes, masks = phase_lanes(xp.target, rows.dtype), xp.target.masks(1)
    with xp.loop(0, planes.count) as plane, xp.loop(0, a.count) as i, xp.loop(0, c.count) as y:
        line = rows.listed.follow((plane * a.count + i) * c.count + y, rows.dtype)
        target = corner + plane * plane_pitch + i * a_pitch + y * c_pitch
        with xp.loop(0, d.count, lanes) as start:
            x, count = (
                (start, d.count - start) if masks else (xp.minimum(start, d.count - lanes), None)
            )
            with xp.loop(0, step if isinstance(step, int) else b.count, at_once) as j:
                found = read_phases(xp, line + x * step + j, step, at_once, lanes)
                for k, phase in enumerate(found):
                    with xp.when(j + k < b.count):
                        target.store((j + k) * b_pitch + x, phase, count=count)


@traced
def windows(
    xp: Lanes, call: Call, dtype: DType, step: int | None, at_once: int, method: Method
) -> None:
    """``step`` is that of d, or None for any that is too long to shuffle."""
    started, filled_for = xp.variable(0), xp.variable(NO_MARGINS)
    with call.tasks() as task:
        rows = Rows(xp, call, dtype, spans(xp, call, task, 5), sparse=method is Method.DIRECT)
        with xp.when(started.value == 0):
            rows.fill(1)
            started.value = 1
        rows.find()
        with xp.when(~rows.readable_in_place(step != 1)):
            rows.pad(filled_for)
        if method is Method.SMALL_WINDOWS:
            _copy_small_windows(rows)
        elif method is Method.DIRECT:
            _split_into_result(rows, step or call.integer("d_step"), at_once)
        else:
            if step != 1:
                rows.split(step or call.integer("d_step"), at_once)
            _copy_runs(rows, step != 1)
