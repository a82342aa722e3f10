"""Copying part of an image where the microkernel can read it: padded, and converted to words."""

from functools import partial
from typing import NamedTuple

from megarray.arrays import DType
from megarray.cpu.common.padding import PaddedRow
from megarray.cpu.gemm.arithmetic import Arithmetic, converted
from megarray.cpu.jit import Lanes, Pointer, Value, shuffles
from megarray.cpu.jit.routines import Routine
from megarray.cpu.targets import current_target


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

    The outside holds ``zero``. If a group does not fill its last word, integers repeat a plane.
    Floats take 0 there, since a weight of 0 does not cancel an infinity.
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
        stored = [source.load(x, lanes, count=count) for source in sources]
        if arithmetic.is_float:
            stored[1:] = [xp.where(is_whole, values, padding) for values in stored[1:]]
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
            is_whole = plane + together <= group + group_planes
            corners = [
                image.view(dtype) + xp.minimum(plane + j, planes - 1) * height * width
                for j in range(together)
            ]
            with xp.loop(0, rows) as row:
                line, y = (plane_out.value + row * out_row).view(arithmetic.left), top + row * step
                sources = [corner + (y * width + left) for corner in corners]
                places.stage(y, height, partial(copy, line, sources), partial(pad, line))
            plane_out.value += out_plane


@Routine
def stage_odd(
    xp: Lanes,
    variant: tuple[DType, int],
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
    """``stage`` for pairs of floats in NHWC, whose groups have an odd number of channels.

    A column here is the ``group_planes`` channels of one group of a pixel, and gains a 0. The
    variant holds that count too if several columns fit a register, and else 0.
    """
    (dtype, few), given, staged = variant, group_planes, group_planes + 1
    lanes, places = xp.lanes(dtype), PaddedRow(xp, left, width, cols)

    def pad(line: Pointer, start: Value, stop: Value) -> None:
        with xp.loop(start * staged, stop * staged, lanes) as at:
            line.store(at, xp.constant(0, dtype, lanes))

    def copy(line: Pointer, source: Pointer, start: Value, stop: Value) -> None:
        whole = given // lanes * lanes
        with xp.loop(start, stop) as x:
            own, place = source + x * given, line + x * staged
            with xp.loop(0, whole, lanes) as at:
                place.store(at, own.load(at, lanes))
            place.store(whole, own.load(whole, lanes, count=given - whole))

    def copy_few(line: Pointer, source: Pointer, start: Value, stop: Value) -> None:
        order = [divmod(lane, few + 1) for lane in range(lanes)]
        picks = [x * few + channel if channel < few else lanes for x, channel in order]
        with xp.loop(start, stop, lanes // (few + 1)) as x:
            stored = source.load(x * few, lanes, count=(stop - x) * few)
            line.store(x * (few + 1), stored.shuffle(xp.constant(0, dtype, lanes), picks))

    with xp.loop(0, rows) as row:
        line, y = (out + row * out_row).view(dtype), top + row * step
        source = image.view(dtype) + (y * width + left) * given
        places.stage(
            y, height, partial(copy_few if few else copy, line, source), partial(pad, line)
        )


def odd_stage(variant: StageVariant, channels: int) -> int:
    """The ``stage_odd`` for groups of so many ``channels``."""
    is_few = 2 * channels < current_target().lanes(variant.dtype)
    return stage_odd.address((variant.dtype, channels * is_few))
