"""Winograd's three transforms as routines, with lanes along channels. Strides are in bytes."""

import math
from itertools import chain

from megarray.arrays import FLOAT32
from megarray.cpu.conv.winograd.guard import SumEnergy
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.routines import Routine
from megarray.formulas import winograd


def _load(xp: Lanes, at: Pointer) -> Value:
    return at.view(FLOAT32).load(0, xp.lanes(FLOAT32))


def _store_points(out: Pointer, stride: Value, rows: list[winograd.Line]) -> None:
    for value in chain(*rows):
        out.view(FLOAT32).store(0, value)
        out += stride


@Routine
def transform_inputs(
    xp: Lanes,
    tile: int,
    *,
    out: Pointer,
    point_stride: Value,
    tile_stride: Value,
    pixels: Pointer,
    row_stride: Value,
    pixel_stride: Value,
    tiles: Value,
) -> None:
    """From a row of ``tiles`` in padded ``pixels`` to (point, tile, channel)."""
    with xp.loop(0, tiles) as number, xp.loop(0, pixel_stride, xp.target.vector_bytes) as channel:
        corner = pixels + (number * tile * pixel_stride + channel)
        starts = [corner + i * row_stride for i in range(tile + 2)]
        steps = [j * pixel_stride for j in range(tile + 2)]
        with xp.contracting():
            rows = winograd.on_both_axes(
                winograd.inputs, lambda i, j: _load(xp, starts[i] + steps[j]), tile + 2, tile
            )
        _store_points(out + (number * tile_stride + channel), point_stride, rows)


@Routine
def transform_filters(
    xp: Lanes,
    tile: int,
    *,
    out: Pointer,
    point_stride: Value,
    taps: Pointer,
    tap_stride: Value,
    channel_stride: Value,
    channels: Value,
    pitch: Value,
) -> None:
    """From a panel of ``taps`` to one for each point, with a row for each input channel."""
    with xp.loop(0, channels) as channel, xp.loop(0, pitch, xp.target.vector_bytes) as column:
        first = taps + (channel * channel_stride + column)
        with xp.contracting():
            rows = winograd.on_both_axes(
                winograd.filters, lambda i, j: _load(xp, first + (3 * i + j) * tap_stride), 3, tile
            )
        _store_points(out + (channel * pitch + column), point_stride, rows)


@Routine
def transform_outputs(
    xp: Lanes,
    tile: int,
    *,
    out: Pointer,
    row_stride: Value,
    sums: Pointer,
    point_stride: Value,
    pitch: Value,
    tiles: Value,
    allowances: Pointer,
    filter_energies: Pointer,
) -> Value:
    """From (point, tile, channel) to (row, pixel, channel).

    Tiles go from right to left, so the last may overhang into the start of the next row. Each that
    the guard doubts gets an allowance of NaN, and then 1 is returned.
    """
    size, has_doubts = tile + 2, xp.variable(0)
    with xp.loop(0, tiles) as done, xp.loop(0, pitch, xp.target.vector_bytes) as column:
        number = tiles - 1 - done
        first, allowance = sums + (number * pitch + column), allowances.view(FLOAT32) + number
        energy = SumEnergy(xp, tile)

        def point(i: int, j: int) -> Value:
            return energy.add(i, j, _load(xp, first + (size * i + j) * point_stride))

        with xp.contracting():
            rows = winograd.on_both_axes(winograd.outputs, point, size, tile)
        corner = out + (number * tile * pitch + column)
        for i, row in enumerate(rows):
            _store_points(corner + i * row_stride, pitch, [row])
        is_covered = energy.is_within(allowance.load(), _load(xp, filter_energies + column))
        with xp.when(~is_covered, likely=False):
            allowance.store(0, math.nan)
            has_doubts.value = 1
    return has_doubts.value
