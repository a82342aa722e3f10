"""``warp_affine`` in the array API."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import array_api_compat
import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, beside, cast, namespace, reshaped_view
from megarray.formulas import interpolation
from megarray.formulas.borders import PERIODIC, border_index, is_inside, nearby, period
from megarray.formulas.rounding import encode
from megarray.generic.tiling import Constant, Tile, budget, extent, tiles
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.warp import Source, WarpPlan


class Taps(NamedTuple):
    """One axis of a filter, for each pixel of a tile."""

    indices: list[Array]
    inside: list[Array]
    weights: list[Array]


def _counting(like: Array, cut: slice) -> Array:
    xp = namespace(like)
    return xp.arange(cut.start, cut.stop, dtype=xp.int64, device=array_api_compat.device(like))


def _taps(plan: WarpPlan, coordinate: Array, length: int) -> Taps:
    xp = namespace(coordinate)
    size = xp.full_like(coordinate[:1, :1, :1, :1], length)
    base = interpolation.base_position(xp, coordinate, plan.taps)
    near = base
    if plan.border in PERIODIC and array_api_compat.is_cupy_array(base):
        near = xp.fmod(base, period(xp, size, plan.border))  # CuPy's remainder is inexact.
    first = cast(xp, nearby(xp, near, size, plan.border), INT64)
    positions = [first + (i - interpolation.taps_before(plan.taps)) for i in range(plan.taps)]
    fraction = cast(xp, coordinate - base, plan.compute_dtype)
    return Taps(
        [border_index(xp, p, cast(xp, size, INT64), plan.border) for p in positions],
        [is_inside(p, length) for p in positions] if plan.border == "constant" else [],
        interpolation.weights(xp, fraction, plan.taps) if plan.taps > 1 else [],
    )


class Reader:
    """Gathers from one source by broadcast (image, channel, row, column) indices, with no copy."""

    def __init__(self, plan: WarpPlan, source: Source, images: Array) -> None:
        self._plan, self.source, xp = plan, source, namespace(images)
        self._images = xp.reshape(images, plan.batch_shape(source))
        is_dense = getattr(getattr(self._images, "flags", None), "c_contiguous", True)
        self._flat = xp.reshape(self._images, (-1,)) if is_dense else None

    def __call__(self, n: Array, c: Array, y: Array, x: Array) -> Array:
        interleaved, channels = self._plan.format == "NHWC", self._plan.channels
        if self._flat is None:
            return self._images[n, y, x, c] if interleaved else self._images[n, c, y, x]
        xp, (_, height, width) = namespace(self._flat), self.source
        if interleaved:
            index = ((n * height + y) * width + x) * channels + c
        else:
            index = (n * channels + c) * (height * width) + (y * width + x)
        return xp.reshape(xp.take(self._flat, xp.reshape(index, (-1,))), index.shape)


def _sample(
    plan: WarpPlan, source: Source, read: Callable[..., Array], sx: Array, sy: Array, fill: Array
) -> Array:
    """The interpolated values of one tile. ``read`` takes rows and columns."""
    xp = namespace(sx)
    valid = xp.isfinite(sx) & xp.isfinite(sy)
    cols = _taps(plan, xp.where(valid, sx, 0.0), source.width)
    rows = _taps(plan, xp.where(valid, sy, 0.0), source.height)

    def tap(j: int, i: int) -> Array:
        value = read(rows.indices[j], cols.indices[i])
        value = value if plan.copies else cast(xp, value, plan.compute_dtype)
        return xp.where(rows.inside[j] & cols.inside[i], value, fill) if rows.inside else value

    def blended(taps: Taps, values: Iterator[Array]) -> Array:
        if plan.taps == 1:
            return next(values)
        return interpolation.blend(xp, taps.weights, values, finite=plan.dtype.kind != "f")

    span = range(plan.taps)
    value = blended(rows, (blended(cols, (tap(j, i) for i in span)) for j in span))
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
    col, row = (cast(xp, _counting(matrices, cut), FLOAT64) for cut in (x, y))
    terms = ([matrices[k, axis, term, ...] for term in range(3)] for axis in range(2))
    return [interpolation.source_coordinate(own, col, row[:, None]) for own in terms]


class Warper:
    """Its tiles have axes (image, channel, row, column), which keeps inner loops long."""

    def __init__(self, plan: WarpPlan) -> None:
        self._plan, self._per_channel = plan, (1, plan.channels, 1, 1)
        dtype = plan.dtype if plan.copies else plan.compute_dtype
        self._fills = Constant(plan.border_value, dtype, self._per_channel)

    def _normalisation(self, qparams: QParams) -> tuple[Constant, ...]:
        plan = self._plan
        return tuple(
            Constant(x, plan.compute_dtype, self._per_channel) for x in plan.normalisation(qparams)
        )

    def _values(
        self, qparams: QParams, reader: Reader, matrices: Array, picks: Array, tile: Tile
    ) -> Array:
        """The stored results of a tile. Output k reads image ``picks[k]`` of the source."""
        plan, (k, c, _, _), (sx, sy) = self._plan, tile, _coordinates(matrices, tile)
        read = partial(reader, picks[k, None, None, None], _counting(sx, c)[:, None, None])
        value = _sample(plan, reader.source, read, sx, sy, self._fills.beside(sx)[:, c, ...])
        if plan.normalises:
            shift, gain = (x.beside(sx)[:, c, ...] for x in qparams.derived(self._normalisation))
            value = interpolation.normalised(value, shift, gain)
        if plan.copies:
            return value
        return encode(
            namespace(sx), value, plan.encoding, qparams.out_scale, qparams.out_zero_point
        )

    def write(
        self, out: Array, qparams: QParams, matrices: Array, indices: Array, *sources: Array
    ) -> None:
        xp, plan = namespace(out), self._plan
        out = reshaped_view(out, plan.out_batch_shape)
        matrices = xp.reshape(cast(xp, beside(out, matrices), FLOAT64), (-1, 2, 3, 1, 1, 1))
        matrices = xp.broadcast_to(matrices, (plan.count, *matrices.shape[1:]))
        if plan.sources[0].images == 1:
            picks = beside(out, np.zeros(plan.count, INT64))
        else:
            picks = (
                _counting(out, slice(0, plan.count)) if indices is None else beside(out, indices)
            )
        for number, outputs in _runs(plan, indices):
            reader = Reader(plan, plan.sources[number], sources[number])
            grid = (extent(outputs), *plan.out_size, plan.channels)
            for k, y, x, c in tiles(grid, budget(out) // (4 * plan.taps)):
                k = slice(outputs.start + k.start, outputs.start + k.stop)
                value = self._values(qparams, reader, matrices, picks, (k, c, y, x))
                if plan.out_format == "NCHW":
                    out[k, c, y, x] = value
                else:
                    out[k, y, x, c] = xp.permute_dims(value, (0, 2, 3, 1))


def prepare(plan: WarpPlan) -> Write:
    return Warper(plan).write
