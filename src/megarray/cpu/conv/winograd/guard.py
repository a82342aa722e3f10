"""Finding the tiles whose round-off may pass the bound that every output must meet.

An output is to be within ``TOLERANCE * norm(filter) * norm(window)``. Winograd's round-off follows
the whole tile instead. It has one part that grows with the tile's inputs, and one that grows with
the sums of its points, which matters where the products of all channels are alike::

    error**2 <= (INPUT_ERROR * norm(filter))**2 * input_energy + (n * STEP_ERROR)**2 * sum_energy

An energy is a sum of squares, each weighted by its effect on an output, and n counts the roundings
of a sum. Both factors are measured, on data that is built to be bad for them. A tile is kept if the
bound of its weakest window covers this. NaN and infinity fail that test.
"""

import math
import operator
from collections.abc import Iterable
from functools import reduce

import numpy as np

from megarray.arrays import FLOAT32, INT32
from megarray.cpu.common import runs
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.routines import Routine
from megarray.cpu.jit.shuffles import folded, lane_sums
from megarray.formulas import winograd

TOLERANCE = 2e-5
INPUT_ERROR, STEP_ERROR = 5e-7, 7e-8
TRANSFORM_STEPS = 6  # The transforms add as much error as so many roundings of a sum.
LEAST_ENERGY = 2.0**-80  # Below this, squares may have vanished.
LARGEST_FLOAT = float(np.finfo(FLOAT32).max)


def _weights(tile: int) -> tuple[list[float], list[float]]:
    """Along one axis, the most that an input's and that a point's square counts in any output."""
    inputs, filters, outputs = (
        np.square(transform(list(np.eye(size)), tile))
        for transform, size in zip(
            (winograd.inputs, winograd.filters, winograd.outputs),
            (tile + 2, 3, tile + 2),
            strict=True,
        )
    )
    return (outputs * filters.sum(1) @ inputs).max(0).tolist(), outputs.max(0).tolist()


def _weighted(xp: Lanes, values: Iterable[Value], weights: Iterable[float]) -> Value:
    with xp.contracting():
        return reduce(operator.add, map(operator.mul, values, weights))


def _column_energies(xp: Lanes, tile: int, top: Pointer, stride: Value, channels: Value) -> Value:
    """For one column of pixels, a lane for each three rows of a tile, then its input energy."""
    lanes = xp.lanes(FLOAT32)
    rows = [(top + i * stride).view(FLOAT32) for i in range(tile + 2)]
    totals = [xp.variable(xp.constant(0, FLOAT32, lanes)) for _ in rows]
    for channel, count in runs.vectors(xp, channels, lanes):
        for row, total in zip(rows, totals, strict=True):
            x = row.load(channel, lanes)
            x = x if count is None else xp.where(xp.lanes_between(0, count, lanes), x, 0.0)
            total.value = xp.fma(x, x, total.value)
    pixels = [total.value for total in totals]
    return lane_sums([*_threes(pixels), _weighted(xp, pixels, _weights(tile)[0])])[: tile + 1]


def _threes(values: list[Value]) -> list[Value]:
    return [a + b + c for a, b, c in zip(values, values[1:], values[2:], strict=False)]


def is_blank(xp: Lanes, corner: Pointer, rows: int, stride: Value, nbytes: Value) -> Value:
    """Whether the first ``nbytes`` of so many rows hold only zeros."""
    lanes = xp.lanes(INT32)
    bits = xp.variable(xp.constant(0, INT32, lanes))
    with xp.loop(0, rows) as row:
        for at, count in runs.vectors(xp, nbytes // INT32.itemsize, lanes):
            bits.value |= (corner + row * stride).view(INT32).load(at, lanes, count=count)
    return xp.all(bits.value << 1 == 0)


@Routine
def measure_tiles(
    xp: Lanes,
    tile: int,
    *,
    allowances: Pointer,
    pixels: Pointer,
    row_stride: Value,
    pixel_stride: Value,
    channels: Value,
    rows: Value,
    cols: Value,
    roundings: Value,
) -> None:
    """Write the sum energy that each of a row of tiles may have under a filter of norm 1, or NaN.

    The tiles are in padded ``pixels``, and ``rows`` by ``cols`` of their outputs are wanted.
    """
    out, is_wanted = xp.variable(allowances.view(FLOAT32)), xp.lanes_between(0, rows, tile)
    recent = [xp.variable(xp.constant(0, FLOAT32, tile + 1)) for _ in range(tile + 2)]
    measured = xp.variable(0)
    sum_error = xp.astype(roundings + TRANSFORM_STEPS, FLOAT32) * STEP_ERROR
    window_share, input_share = (
        x / (sum_error * sum_error) for x in (TOLERANCE**2, INPUT_ERROR**2)
    )
    with xp.loop(0, cols, tile) as x:
        with xp.loop(measured.value, x + tile + 2) as column:
            top = pixels + column * pixel_stride
            newest = _column_energies(xp, tile, top, row_stride, channels)
            for variable, value in zip(
                recent, [*(v.value for v in recent[1:]), newest], strict=True
            ):
                variable.value = value
        measured.value = x + tile + 2
        windows = _threes([variable.value[:tile] for variable in recent])
        energy = _weighted(xp, (variable.value[tile] for variable in recent), _weights(tile)[0])
        wanted = (xp.where(x + j < cols, window, math.inf) for j, window in enumerate(windows))
        weakest = folded(xp.where(is_wanted, reduce(xp.minimum, wanted), math.inf), xp.minimum)
        spare = weakest * window_share - energy * input_share
        is_sound = xp.variable(spare >= 0)
        with xp.when(energy < LEAST_ENERGY, likely=False):
            corner, nbytes = pixels + x * pixel_stride, (tile + 2) * pixel_stride
            is_sound.value = is_blank(xp, corner, tile + 2, row_stride, nbytes)
        out.value.store(0, xp.where(is_sound.value, spare, math.nan))
        out.value += 1


class SumEnergy:
    """The squares of a tile's sums, each with the most weight that it has in an output."""

    def __init__(self, xp: Lanes, tile: int) -> None:
        self._xp, self._weights = xp, _weights(tile)[1]
        self._by_weight: dict[float, Value] = {}

    def add(self, i: int, j: int, sums: Value) -> Value:
        """Count the ``sums`` of point (i, j), and return them."""
        weight = self._weights[i] * self._weights[j]
        self._by_weight[weight] = self._xp.fma(sums, sums, self._by_weight.get(weight, 0.0))
        return sums

    def is_within(self, allowance: Value, filter_energies: Value) -> Value:
        """Whether every lane keeps to what ``measure_tiles`` allowed."""
        total = _weighted(self._xp, self._by_weight.values(), self._by_weight)
        return self._xp.all(total <= self._xp.minimum(filter_energies * allowance, LARGEST_FLOAT))
