"""``warp_affine`` in the array API."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import array_api_compat
import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, beside, cast, namespace
from megarray.formulas import interpolation
from megarray.formulas.borders import PERIODIC, border_index, folded, is_inside, nearby, period
from megarray.formulas.yuv import chroma_map, to_rgb
from megarray.generic.images import Reader, Store, counting, readers
from megarray.generic.tiling import Tile, budget, extent, tiles
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.resampling import YUV
from megarray.plans.warp import WarpPlan


class Taps(NamedTuple):
    """One axis of a filter, for each pixel of a tile."""

    indices: list[Array]
    inside: list[Array]
    weights: list[Array]


def _size(coordinate: Array, length: int) -> Array:
    return namespace(coordinate).full_like(coordinate[:1, :1, :1, :1], length)


def _within_period(position: Array, size: Array, border: str) -> Array:
    """CuPy's remainder is inexact for large floats, so there ``fmod`` comes before it."""
    if border in PERIODIC and array_api_compat.is_cupy_array(position):
        xp = namespace(position)
        return xp.fmod(position, period(xp, size, border))
    return position


def _taps(plan: WarpPlan, border: str, coordinate: Array, length: int) -> Taps:
    xp, size = namespace(coordinate), _size(coordinate, length)
    base = interpolation.base_position(xp, coordinate, plan.taps)
    first = cast(xp, nearby(xp, _within_period(base, size, border), size, border), INT64)
    positions = [first + (i - interpolation.taps_before(plan.taps)) for i in range(plan.taps)]
    fraction = cast(xp, coordinate - base, plan.compute_dtype)
    return Taps(
        [border_index(xp, p, cast(xp, size, INT64), border) for p in positions],
        [is_inside(p, length) for p in positions] if border == "constant" else [],
        interpolation.weights(xp, fraction, plan.taps) if plan.taps > 1 else [],
    )


def _blended(plan: WarpPlan, taps: Taps, values: Iterator[Array]) -> Array:
    if plan.taps == 1:
        return next(values)
    xp = namespace(taps.indices[0])
    return interpolation.blend(xp, taps.weights, values, finite=plan.dtype.kind != "f")


def _filtered(
    plan: WarpPlan, read: Callable[..., Array], rows: Taps, cols: Taps, fill: Array = None
) -> Array:
    """``read`` takes rows and columns. Without a ``fill``, a tap outside reads the edge."""
    xp, span = namespace(rows.indices[0]), range(plan.taps)

    def tap(j: int, i: int) -> Array:
        value = read(rows.indices[j], cols.indices[i])
        value = value if plan.copies else cast(xp, value, plan.compute_dtype)
        if fill is None or not rows.inside:
            return value
        return xp.where(rows.inside[j] & cols.inside[i], value, fill)

    return _blended(plan, rows, (_blended(plan, cols, (tap(j, i) for i in span)) for j in span))


def _chroma_taps(plan: WarpPlan, yuv: YUV, axis: int, at: Array, length: int, own: int) -> Taps:
    """The border acts on the place in the picture, since a halved plane has another period."""
    xp, size, (scale, shift) = namespace(at), _size(at, length), chroma_map(yuv, axis)
    if plan.border in PERIODIC:
        at = folded(xp, _within_period(at, size, plan.border), size, plan.border)
    return _taps(plan, "replicate", scale * (at + 0.5) + (shift - 0.5), own)


def _coverage(plan: WarpPlan, taps: Taps) -> Array:
    """The weight of the taps that lie inside the image."""
    xp = namespace(taps.indices[0])
    return 1 - _blended(
        plan, taps, (cast(xp, ~inside, plan.compute_dtype) for inside in taps.inside)
    )


def _sample(
    plan: WarpPlan, source: list[Reader], picks: Array, c: slice, sx: Array, sy: Array, fill: Array
) -> Array:
    """The interpolated values of one tile, in the channels ``c`` of the images ``picks``."""
    xp, image = namespace(sx), source[0]
    valid = xp.isfinite(sx) & xp.isfinite(sy)
    sx, sy = xp.where(valid, sx, 0.0), xp.where(valid, sy, 0.0)
    rows = _taps(plan, plan.border, sy, image.height)
    cols = _taps(plan, plan.border, sx, image.width)
    channels = counting(sx, slice(0, 1) if plan.yuv else c)[:, None, None]
    reads = [partial(reader, picks, channels) for reader in source]
    if plan.yuv is None:
        value = _filtered(plan, reads[0], rows, cols, fill)
    else:
        luma = _filtered(plan, reads[0], rows, cols)
        if any(plan.yuv.halved):
            down = _chroma_taps(plan, plan.yuv, 0, sy, image.height, source[1].height)
            across = _chroma_taps(plan, plan.yuv, 1, sx, image.width, source[1].width)
        else:
            down, across = rows, cols
        u, v = (_filtered(plan, read, down, across) for read in reads[1:])
        value = xp.concat(to_rgb(xp, plan.yuv, luma, u, v)[c], axis=1)
        if rows.inside:
            shown = _coverage(plan, rows) * _coverage(plan, cols)
            value = shown * value + (1 - shown) * fill
    if rows.inside:
        # Weights sum to 1 only within round-off, and the background should be exact.
        valid = valid & _either(rows.inside) & _either(cols.inside)
    return xp.where(valid, value, fill)


def _either(conditions: list[Array]) -> Array:
    return conditions[0] | _either(conditions[1:]) if len(conditions) > 1 else conditions[0]


def _runs(plan: WarpPlan, indices: Array) -> Iterator[tuple[int, slice]]:
    """Each source's number with a range of outputs that read it."""
    if len(plan.sources) == 1:
        yield 0, slice(0, plan.count)
    else:  # A list has one image in each source.
        for k in range(plan.count):
            yield k if indices is None else int(indices[k]), slice(k, k + 1)


def _coordinates(matrices: Array, tile: Tile) -> list[Array]:
    """Where each pixel of a tile reads, across and then down."""
    xp, (k, _, y, x) = namespace(matrices), tile
    col, row = (cast(xp, counting(matrices, cut), FLOAT64) for cut in (x, y))
    terms = ([matrices[k, axis, term, ...] for term in range(3)] for axis in range(2))
    return [interpolation.source_coordinate(own, col, row[:, None]) for own in terms]


def _write(
    plan: WarpPlan,
    store: Store,
    out: Array,
    qparams: QParams,
    matrices: Array,
    indices: Array,
    *arrays: Array,
) -> None:
    xp = namespace(out)
    matrices = xp.reshape(cast(xp, beside(out, matrices), FLOAT64), (-1, 2, 3, 1, 1, 1))
    matrices = xp.broadcast_to(matrices, (plan.count, *matrices.shape[1:]))
    if plan.sources[0].images == 1:  # Output k reads image ``picks[k]`` of its source.
        picks = beside(out, np.zeros(plan.count, INT64))
    else:
        picks = counting(out, slice(0, plan.count)) if indices is None else beside(out, indices)
    for number, outputs in _runs(plan, indices):
        source = readers(plan, arrays, number)
        grid = (extent(outputs), *plan.out_size, plan.channels)
        for k, y, x, c in tiles(grid, budget(out) // (4 * plan.taps)):
            tile = slice(outputs.start + k.start, outputs.start + k.stop), c, y, x
            (sx, sy), own = _coordinates(matrices, tile), picks[tile[0], None, None, None]
            value = _sample(plan, source, own, c, sx, sy, store.fill(out, c))
            store.write(out, qparams, tile, value)


def prepare(plan: WarpPlan) -> Write:
    return partial(_write, plan, Store(plan))
