"""``conv2d`` with a border map, on the kernels that pad with zeros.

A large image is convolved where it lies. The frame of outputs whose windows reach outside is then
made again, from small copies of the pixels under it. Small images are copied a few at a time.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import Array, Shape, empty_beside
from megarray.devices import Place
from megarray.generic.tiling import GPU_TILE_FACTOR, Tile, extent, tiles
from megarray.plans.base import Kernel, Plan, Write
from megarray.plans.composite import BorderedPlan, PadPlan
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div

COPY_BYTES = 1 << 20  # A padded copy has about so many at most.
NARROW, NARROW_FACTOR = 256, 8  # It may have so many times more for narrow planes.
ALL = slice(None)


def _reach(axis: WindowAxis, outputs: slice) -> int:
    return (extent(outputs) - 1) * axis.stride + axis.span


def _inner(axis: WindowAxis) -> slice:
    """The outputs whose windows lie inside the image."""
    first = min(ceil_div(axis.before, axis.stride), axis.outputs)
    return slice(first, max(first, (axis.before + axis.size - axis.span) // axis.stride + 1))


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


def _has_narrow_planes(layer: ConvPlan) -> bool:
    """Whether columns of outputs, which leave most lanes idle, cost more than a whole copy."""
    is_light = layer.in_channels == layer.groups > 1
    return layer.format == "NCHW" and is_light and layer.cols.outputs < NARROW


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
    copy: Write


def _piece(plan: BorderedPlan, select: Callable[[Plan], Kernel], box: Tile) -> Piece:
    layer, (n, y, x) = plan.layer, box
    own = unpadded(layer, extent(n), y, x)
    shape = _ordered(layer, own.batch, own.in_channels, own.rows.size, own.cols.size)
    rows, cols = layer.rows, layer.cols
    corner = y.start * rows.stride - rows.before, x.start * cols.stride - cols.before
    copy = PadPlan(
        shape, layer.left.dtype, layer.format, (rows.size, cols.size), corner, plan.border
    )
    write = select(copy).write
    return Piece(_ordered(layer, n, ALL, y, x), select(own), own.out_shape, shape, write)


class Bordered:
    def __init__(self, plan: BorderedPlan, select: Callable[[Plan], Kernel], on_gpu: bool) -> None:
        self._layer = layer = plan.layer
        nbytes = COPY_BYTES * (GPU_TILE_FACTOR if on_gpu else 1)
        nbytes *= NARROW_FACTOR if _has_narrow_planes(layer) and not on_gpu else 1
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
        for box, kernel, out_shape, shape, copy in self._pieces:
            padded = empty_beside(out, shape, layer.left.dtype)
            copy(padded, qparams, images[box[0], ...])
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
    bordered = Bordered(plan, select, place.library == "cupy")
    return Kernel(bordered.name, bordered.write)
