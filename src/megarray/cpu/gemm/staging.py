"""Copying part of an image where the microkernel can read it: padded, and converted to words."""

from megarray.arrays import DType
from megarray.cpu.gemm.arithmetic import Arithmetic, converted
from megarray.cpu.jit import Lanes, Pointer, Value, shuffles
from megarray.cpu.jit.routines import Routine
from megarray.formulas.rounding import clamp


@Routine
def stage(
    xp: Lanes,
    arithmetic: Arithmetic,
    dtype: DType,
    together: int,
    *,
    out: Pointer,
    out_row: Value,
    out_plane: Value,
    image: Pointer,
    planes: Value,
    group_planes: Value,
    height: Value,
    width: Value,
    top: Value,
    step: Value,
    left: Value,
    rows: Value,
    cols: Value,
    zero: Value,
) -> None:
    """Copy ``rows``, ``step`` apart, of each ``height`` x ``width`` plane. They may reach outside.

    The outside holds ``zero``. Every ``together`` planes of a group are interleaved into one, the
    last being repeated if need be. ``out_row`` and ``out_plane`` are strides in bytes. Each row
    is overrun by up to ``together`` registers.
    """
    lanes, stored_zero = xp.lanes(arithmetic.left), xp.astype(zero, dtype)
    padding = converted(xp, xp.splat(stored_zero, lanes), arithmetic.left, stored_zero)
    before = clamp(xp, -left, 0, cols)
    after = clamp(xp, width - left, before, cols)
    plane_out = xp.variable(out)

    def pad(line: Pointer, start: Value | int, stop: Value) -> None:
        with xp.loop(start * together, stop * together, lanes) as x:
            line.store(x, padding)

    def copy(line: Pointer, sources: list[Pointer], x: Value, count: Value | None) -> None:
        stored = (source.load(x, lanes, count=count) for source in sources)
        elements = [converted(xp, values, arithmetic.left, stored_zero) for values in stored]
        line.store(x * together, shuffles.concatenate(shuffles.interleave(elements)))

    with xp.loop(0, planes, group_planes) as group:
        with xp.loop(group, group + group_planes, together) as plane:
            corners = [
                image.view(dtype) + xp.minimum(plane + j, planes - 1) * height * width
                for j in range(together)
            ]
            with xp.loop(0, rows) as row:
                line = (plane_out.value + row * out_row).view(arithmetic.left)
                y = top + row * step
                sources = [corner + (y * width + left) for corner in corners]
                stop = xp.where((y >= 0) & (y < height), after, before)
                whole = stop - (stop - before) % lanes
                pad(line, 0, before)
                with xp.loop(before, whole, lanes) as x:
                    copy(line, sources, x, None)
                with xp.when(whole < stop):
                    copy(line, sources, whole, stop - whole)
                pad(line, stop, cols)
            plane_out.value += out_plane
