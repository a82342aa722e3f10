"""``warp_affine``, ``warp_perspective`` and ``remap`` in the array API."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import INT64, Array, beside, namespace
from megarray.devices import to_host
from megarray.formulas.borders import PERIODIC, folded
from megarray.formulas.yuv import chroma_map, sample_coordinate, to_rgb
from megarray.generic.images import Reader, Store, counting, readers
from megarray.generic.tiling import budget, extent, tiles
from megarray.generic.warp.coordinates import coordinates_of
from megarray.generic.warp.taps import FixedTaps, WideTaps, number_like, within_period
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.resampling import YUV
from megarray.plans.warp import SplitRemapPlan, WarpPlan, filter_steps


class Sampler(NamedTuple):
    """Interpolates one source. Axis 0 is down and axis 1 across."""

    plan: WarpPlan
    source: list[Reader]
    steps: Sequence[float]  # The filter is so many times wider on each axis.

    @property
    def _kind(self) -> Any:
        return WideTaps if self.plan.antialias else FixedTaps

    @property
    def most_taps(self) -> int:
        return int(self._kind.count(self.plan, max(self.steps)))

    def _taps(self, axis: int, at: Array) -> Any:
        length = self.source[0].planes.shape[2 + axis]
        return self._kind(self.plan, self.plan.border, at, length, self.steps[axis])

    def _chroma_taps(self, yuv: YUV, axis: int, at: Array) -> Any:
        """The border acts on the place in the picture, since a halved plane has another period."""
        length, own = (plane.planes.shape[2 + axis] for plane in self.source[:2])
        border, size, (scale, shift) = (
            self.plan.border,
            number_like(at, length),
            chroma_map(yuv, axis),
        )
        if border in PERIODIC:
            at = folded(namespace(at), within_period(at, size, border), size, border)
        at, step = sample_coordinate(at, scale, shift), max(scale * self.steps[axis], 1.0)
        return self._kind(self.plan, "replicate", at, own, step)

    def sample(self, picks: Array, c: slice, sx: Array, sy: Array, fill: Array) -> Array:
        """The values of one tile, in the channels ``c`` of the images ``picks``."""
        xp, yuv, has_background = namespace(sx), self.plan.yuv, self.plan.border == "constant"
        valid = xp.isfinite(sx) & xp.isfinite(sy)
        sx, sy = xp.where(valid, sx, 0.0), xp.where(valid, sy, 0.0)
        rows, cols = down, across = self._taps(0, sy), self._taps(1, sx)
        channels = counting(sx, slice(0, 1) if yuv else c)[:, None, None]
        reads = [partial(reader, picks, channels) for reader in self.source]
        if yuv is None:
            value = rows.filtered(cols, reads[0], fill)
        else:
            if any(yuv.halved):
                down, across = self._chroma_taps(yuv, 0, sy), self._chroma_taps(yuv, 1, sx)
            u, v = (down.filtered(across, read) for read in reads[1:])
            value = xp.concat(to_rgb(xp, yuv, rows.filtered(cols, reads[0]), u, v)[c], axis=1)
            if has_background:
                shown = rows.coverage() * cols.coverage()
                value = shown * value + (1 - shown) * fill
        if has_background:
            # Weights sum to 1 only within round-off, and the background should be exact.
            valid = valid & rows.touches() & cols.touches()
        return xp.where(valid, value, fill)


def _runs(plan: WarpPlan, indices: Array) -> Iterator[tuple[int, slice]]:
    """Each source's number with a range of outputs that read it through one filter."""
    if len(plan.sources) > 1:  # A list has one image in each source.
        for k in range(plan.count):
            yield k if indices is None else int(indices[k]), slice(k, k + 1)
    elif plan.antialias and not plan.shared_matrix:
        yield from ((0, slice(k, k + 1)) for k in range(plan.count))
    else:
        yield 0, slice(0, plan.count)


def _write(
    plan: WarpPlan,
    store: Store,
    out: Array,
    qparams: QParams,
    placement: Array,
    indices: Array,
    *operands: Array,
) -> None:
    if plan.is_empty:
        return
    more = isinstance(plan, SplitRemapPlan)
    coordinates, arrays = coordinates_of(plan, out, placement, *operands[:more]), operands[more:]
    steps = filter_steps(to_host(placement)) if plan.antialias else np.ones((1, 2))
    steps = np.broadcast_to(steps[:, ::-1], (plan.count, 2))
    if plan.sources[0].images == 1:  # Output k reads image ``picks[k]`` of its source.
        picks = beside(out, np.zeros(plan.count, INT64))
    else:
        picks = counting(out, slice(0, plan.count)) if indices is None else beside(out, indices)
    for number, outputs in _runs(plan, indices):
        sampler = Sampler(plan, readers(plan, arrays, number), steps[outputs.start].tolist())
        grid = (extent(outputs), *plan.out_size, plan.channels)
        for k, y, x, c in tiles(grid, budget(out) // (4 * sampler.most_taps)):
            tile = slice(outputs.start + k.start, outputs.start + k.stop), c, y, x
            (sx, sy), own = coordinates(tile), picks[tile[0], None, None, None]
            store.write(out, qparams, tile, sampler.sample(own, c, sx, sy, store.fill(out, c)))


def prepare(plan: WarpPlan) -> Write:
    return partial(_write, plan, Store(plan))
