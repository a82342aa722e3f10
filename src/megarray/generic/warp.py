"""``warp_affine`` in the array API."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import array_api_compat
import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, beside, cast, empty_beside, namespace
from megarray.formulas import interpolation
from megarray.formulas.borders import PERIODIC, border_index, is_inside, nearby, period
from megarray.formulas.rounding import encode
from megarray.generic.tiling import Constant, budget, extent, tiles
from megarray.plans.warp import Source, WarpPlan
from megarray.quantized import scale_and_zero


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
        near = xp.fmod(base, period(xp, size, plan.border))  # its remainder() is inexact past 2^53
    first = cast(xp, nearby(xp, near, size, plan.border), INT64)
    positions = [first + (i - interpolation.taps_before(plan.taps)) for i in range(plan.taps)]
    fraction = cast(xp, coordinate - base, plan.real)
    return Taps(
        [border_index(xp, p, cast(xp, size, INT64), plan.border) for p in positions],
        [is_inside(p, length) for p in positions] if plan.border == "constant" else [],
        interpolation.weights(xp, fraction, plan.taps) if plan.taps > 1 else [],
    )


def _reader(plan: WarpPlan, source: Source, images: Array) -> Callable[..., Array]:
    """A function that gathers by broadcast (image, row, column, channel) indices, with no copy."""
    xp, images = namespace(images), namespace(images).reshape(images, plan.batch_shape(source))
    interleaved = plan.format == "NHWC"
    if not getattr(getattr(images, "flags", None), "c_contiguous", True):
        return lambda n, y, x, c: images[n, y, x, c] if interleaved else images[n, c, y, x]
    flat, (_, height, width), channels = xp.reshape(images, (-1,)), source, plan.channels

    def read(n: Array, y: Array, x: Array, c: Array) -> Array:
        if interleaved:
            index = ((n * height + y) * width + x) * channels + c
        else:
            index = (n * channels + c) * (height * width) + (y * width + x)
        return xp.reshape(xp.take(flat, xp.reshape(index, (-1,))), index.shape)

    return read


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
        value = value if plan.copies else cast(xp, value, plan.real)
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
    else:  # a list: one image in each source
        for k in range(plan.count):
            yield k if indices is None else int(indices[k]), slice(k, k + 1)


def prepare(plan: WarpPlan) -> Callable[..., Array]:
    # Tiles have axes (image, channel, row, column), which keeps inner loops long.
    per_channel = (1, plan.channels, 1, 1)
    fills = Constant(plan.border_value, plan.dtype if plan.copies else plan.real, per_channel)
    normalising = [Constant(x, plan.real, per_channel) for x in (plan.shift, plan.gain) if x]

    def run(matrices: Array, indices: Array, *sources: Array) -> Array:
        like = sources[0]
        xp, out = namespace(like), empty_beside(like, plan.out_batch_shape, plan.out_dtype)
        matrices = xp.reshape(cast(xp, beside(like, matrices), FLOAT64), (-1, 2, 3, 1, 1, 1))
        matrices = xp.broadcast_to(matrices, (plan.count, *matrices.shape[1:]))
        if plan.sources[0].images == 1:
            picks = beside(like, np.zeros(plan.count, INT64))
        else:
            picks = (
                _counting(like, slice(0, plan.count)) if indices is None else beside(like, indices)
            )

        def compute(source: Source, read: Callable[..., Array], *tile: slice) -> Array:
            k, c, y, x = tile
            col, row = (cast(xp, _counting(like, cut), FLOAT64) for cut in (x, y))
            sx, sy = (
                interpolation.source_coordinate(
                    [matrices[k, axis, term, ...] for term in range(3)], col, row[:, None]
                )
                for axis in range(2)
            )
            image, channel = picks[k, None, None, None], _counting(like, c)[:, None, None]
            fill = fills.beside(like)[:, c, ...]
            value = _sample(plan, source, lambda j, i: read(image, j, i, channel), sx, sy, fill)
            if normalising:
                shift, gain = (numbers.beside(like)[:, c, ...] for numbers in normalising)
                value = interpolation.normalised(value, shift, gain)
            if plan.copies:
                return value
            return encode(xp, value, plan.encoding, *scale_and_zero(plan.out_type))

        for number, outputs in _runs(plan, indices):
            source = plan.sources[number]
            read = _reader(plan, source, sources[number])
            grid = (extent(outputs), *plan.out_size, plan.channels)
            for k, y, x, c in tiles(grid, budget(like) // (4 * plan.taps)):
                k = slice(outputs.start + k.start, outputs.start + k.stop)
                value = compute(source, read, k, c, y, x)
                if plan.out_format == "NCHW":
                    out[k, c, y, x] = value
                else:
                    out[k, y, x, c] = xp.permute_dims(value, (0, 2, 3, 1))
        return xp.reshape(out, plan.out_shape)

    return run
