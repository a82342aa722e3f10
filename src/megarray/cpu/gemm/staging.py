"""Copying part of an image where the microkernel can read it: padded, and converted to words."""

from functools import partial
from typing import NamedTuple

from megarray.arrays import DType
from megarray.cpu.common.padding import PaddedRow
from megarray.cpu.gemm.arithmetic import Arithmetic, converted
from megarray.cpu.jit import Lanes, Pointer, Value, shuffles
from megarray.cpu.jit.routines import Routine


class StageVariant(NamedTuple):
    arithmetic: Arithmetic
    dtype: DType
    together: int  # So many planes of a group are interleaved into one.


@Routine
def stage(
    xp: Lanes,
    variant: StageVariant,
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

    The outside holds ``zero``. A group's last plane is repeated if it does not fill a word.
    ``out_row`` and ``out_plane`` are strides in bytes. Each row is overrun by up to ``together``
    registers.
    """
    arithmetic, dtype, together = variant
    lanes, stored_zero = xp.lanes(arithmetic.left), xp.astype(zero, dtype)
    padding = converted(xp, xp.splat(stored_zero, lanes), arithmetic.left, stored_zero)
    places, plane_out = PaddedRow(xp, left, width, cols), xp.variable(out)

    def pad(line: Pointer, start: Value, stop: Value) -> None:
        with xp.loop(start * together, stop * together, lanes) as x:
            line.store(x, padding)

    def move(line: Pointer, sources: list[Pointer], x: Value, count: Value | None) -> None:
        stored = (source.load(x, lanes, count=count) for source in sources)
        elements = [converted(xp, values, arithmetic.left, stored_zero) for values in stored]
        line.store(x * together, shuffles.concatenate(shuffles.interleave(elements)))

    def copy(line: Pointer, sources: list[Pointer], start: Value, stop: Value) -> None:
        whole = stop - (stop - start) % lanes
        with xp.loop(start, whole, lanes) as x:
            move(line, sources, x, None)
        with xp.when(whole < stop):
            move(line, sources, whole, stop - whole)

    with xp.loop(0, planes, group_planes) as group:
        with xp.loop(group, group + group_planes, together) as plane:
            corners = [
                image.view(dtype) + xp.minimum(plane + j, planes - 1) * height * width
                for j in range(together)
            ]
            with xp.loop(0, rows) as row:
                line, y = (plane_out.value + row * out_row).view(arithmetic.left), top + row * step
                sources = [corner + (y * width + left) for corner in corners]
                places.stage(y, height, partial(copy, line, sources), partial(pad, line))
            plane_out.value += out_plane
