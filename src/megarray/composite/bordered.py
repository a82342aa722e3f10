"""``conv2d`` with a border map, on the kernels that pad with zeros.

A large image is convolved where it lies. The frame of outputs whose windows reach outside is then
made again, from small copies of the pixels under it. Small images are copied a few at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import Array, Shape, empty_beside
from megarray.devices import Place
from megarray.formulas.borders import border_index
from megarray.generic.tiling import GPU_TILE_FACTOR, Tile, extent, tiles
from megarray.plans.base import Kernel, Plan
from megarray.plans.composite import BorderedPlan
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div

COPY_BYTES = 1 << 20  # A padded copy has about so many at most.
ALL = slice(None)


def _reach(axis: WindowAxis, outputs: slice) -> int:
    return (extent(outputs) - 1) * axis.stride + axis.span


def _inner(axis: WindowAxis) -> slice:
    """The outputs whose windows lie inside the image."""
    first = min(ceil_div(axis.before, axis.stride), axis.outputs)
    return slice(first, max(first, (axis.before + axis.size - axis.span) // axis.stride + 1))


def _runs(axis: WindowAxis, outputs: slice, border: str) -> list[tuple[slice, slice]]:
    """The places of a copy for ``outputs``, in runs, each with the pixels that broadcast to it."""
    start, length = outputs.start * axis.stride - axis.before, _reach(axis, outputs)
    pixels = border_index(np, np.arange(start, start + length), axis.size, border)
    steps = np.diff(pixels, append=pixels[-1])
    turns = np.flatnonzero(np.diff(steps, append=axis.size + 1)) + 1  # Here a new step starts.
    runs, at = [], 0
    while at < length:
        step, first = int(steps[at]), int(pixels[at])
        last = min(int(turns[turns.searchsorted(at, "right")]), length - 1)
        last, step = (last, step) if abs(step) <= 1 else (at, 0)
        stop = int(pixels[last]) + (step or 1)
        runs.append((slice(at, last + 1), slice(first, stop if stop >= 0 else None, step or 1)))
        at = last + 1
    return runs


def unpadded(layer: ConvPlan, batch: int, rows: slice, cols: slice) -> ConvPlan:
    """The layer that makes ``rows`` and ``cols`` of outputs from a copy that holds the border."""
    down, across = (
        axis._replace(size=_reach(axis, cut), before=0, after=0)
        for axis, cut in [(layer.rows, rows), (layer.cols, cols)]
    )
    shape = _ordered(layer, batch, layer.out_channels, down.outputs, across.outputs)
    return replace(layer, out_shape=shape, batch=batch, rows=down, cols=across)


def _ordered(layer: ConvPlan, n: Any, c: Any, h: Any, w: Any) -> tuple[Any, ...]:
    return (n, c, h, w) if layer.format == "NCHW" else (n, h, w, c)


def _frame(layer: ConvPlan, limit: int) -> list[tuple[slice, slice]] | None:
    """The outputs whose windows reach outside, if it pays to make the others first."""
    rows, cols = layer.rows, layer.cols
    y, x, across = _inner(rows), _inner(cols), slice(0, cols.outputs)
    is_small = rows.padded_size * cols.padded_size <= limit
    is_thick = 2 * extent(y) * extent(x) < rows.outputs * cols.outputs
    # A sum over zeros could overflow where the true one does not.
    if is_small or is_thick or layer.epilogue.must_fit:
        return None
    bands = [(cut, across) for cut in (slice(0, y.start), slice(y.stop, rows.outputs))]
    return bands + [(y, cut) for cut in (slice(0, x.start), slice(x.stop, cols.outputs))]


def _pieces(layer: ConvPlan, y: slice, x: slice, limit: int) -> Iterator[Tile]:
    """Boxes of (images, rows, columns) of outputs, whose copies have about ``limit`` pixels."""
    pixels = max(1, _reach(layer.rows, y) * _reach(layer.cols, x))
    outputs = limit * extent(y) * extent(x) // pixels
    for n, *cuts in tiles((layer.batch, extent(y), extent(x)), outputs):
        moved = zip(cuts, (y.start, x.start), strict=True)
        yield n, *(slice(first + cut.start, first + cut.stop) for cut, first in moved)


class Piece(NamedTuple):
    """The outputs in ``box``, which ``kernel`` makes from a copy of ``shape``."""

    box: Tile
    kernel: Kernel
    out_shape: Shape
    shape: Shape
    copies: list[tuple[Tile, Tile]]  # Each has a part of the copy, and its source.


def _piece(plan: BorderedPlan, select: Callable[[Plan], Kernel], box: Tile) -> Piece:
    layer, (n, y, x) = plan.layer, box
    own = unpadded(layer, extent(n), y, x)
    runs = product(_runs(layer.rows, y, plan.border), _runs(layer.cols, x, plan.border))
    return Piece(
        box=_ordered(layer, n, ALL, y, x),
        kernel=select(own),
        out_shape=own.out_shape,
        shape=_ordered(layer, own.batch, own.in_channels, own.rows.size, own.cols.size),
        copies=[
            (_ordered(layer, ALL, ALL, down, across), _ordered(layer, n, ALL, rows, cols))
            for (down, rows), (across, cols) in runs
        ],
    )


class Bordered:
    def __init__(self, plan: BorderedPlan, select: Callable[[Plan], Kernel], nbytes: int) -> None:
        self._layer = layer = plan.layer
        limit = nbytes // (layer.in_channels * layer.left.dtype.itemsize)
        frame, select = _frame(layer, limit), cache(select)
        whole = slice(0, layer.rows.outputs), slice(0, layer.cols.outputs)
        boxes = (box for y, x in frame or [whole] for box in _pieces(layer, y, x, limit))
        self._first = select(layer) if frame else None
        self._pieces = [_piece(plan, select, box) for box in boxes]
        self.name = (self._first or self._pieces[0].kernel).name

    def write(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
    ) -> None:
        layer = self._layer
        if self._first:
            self._first.write(out, qparams, images, weight, bias, residual)
        for box, kernel, out_shape, shape, copies in self._pieces:
            padded = empty_beside(out, shape, layer.left.dtype)
            for places, pixels in copies:
                padded[places] = images[pixels]
            addends = (
                bias[box] if layer.epilogue.full_bias else bias,
                None if residual is None else residual[box],
            )
            if out_shape == layer.out_shape:
                kernel.write(out, qparams, padded, weight, *addends)
            elif isinstance(out, np.ndarray) and out[box].flags.c_contiguous:
                kernel.write(out[box], qparams, padded, weight, *addends)
            else:
                part = empty_beside(out, out_shape, layer.out_dtype)
                kernel.write(part, qparams, padded, weight, *addends)
                out[box] = part


def prepare(plan: BorderedPlan, select: Callable[[Plan], Kernel], place: Place) -> Kernel:
    if plan.layer.is_empty:
        return select(plan.layer)
    bordered = Bordered(
        plan, select, COPY_BYTES * (GPU_TILE_FACTOR if place.library == "cupy" else 1)
    )
    return Kernel(bordered.name, bordered.write)
