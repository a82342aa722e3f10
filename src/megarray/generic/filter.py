"""``filter2d`` in the array API."""

import math
from functools import partial
from itertools import product

import numpy as np

from megarray.arrays import FLOAT64, Array, DType, beside, cast, is_float, namespace
from megarray.formulas.borders import border_index
from megarray.generic.images import Reader, Store
from megarray.generic.resize.passes import MAX_NARROW_TAPS, block
from megarray.generic.tiling import Tile, budget, extent, tiles
from megarray.plans.base import Write
from megarray.plans.filter import FilterPlan
from megarray.plans.qparams import QParams

TEMPORARIES = 8  # A tile is this much smaller than the budget, so that its sums stay cached.


def _runs(plan: FilterPlan, axis: int, outputs: slice) -> list[slice | Array]:
    """The pixels under some outputs' windows: a slice within the image, and lists outside it."""
    start, size = outputs.start + plan.origin[axis], plan.in_size[axis]
    stop = start + extent(outputs) + plan.kernel_size[axis] - 1
    first, last = (min(max(edge, start), stop) for edge in (0, size))
    before, after = (
        border_index(np, np.arange(*ends), size, plan.border)
        for ends in ((start, first), (last, stop))
    )
    return [run for run in (before, slice(first, last), after) if _length(run)]


def _length(run: slice | Array) -> int:
    return extent(run) if isinstance(run, slice) else len(run)


def _padded(plan: FilterPlan, image: Reader, fill: Array, tile: Tile, dtype: DType) -> Array:
    """All that a tile's windows cover."""
    (n, c, y, x), xp = tile, namespace(fill)

    def piece(rows: slice | Array, cols: slice | Array) -> Array:
        if plan.border == "constant" and not (isinstance(rows, slice) and isinstance(cols, slice)):
            return xp.broadcast_to(cast(xp, fill, dtype), tuple(map(_length, (n, c, rows, cols))))
        return cast(xp, block(image, n, c, rows, cols), dtype)

    columns = _runs(plan, 1, x)
    bands = [
        xp.concat([piece(rows, cols) for cols in columns], axis=3) for rows in _runs(plan, 0, y)
    ]
    return xp.concat(bands, axis=2)


def _correlated(x: Array, kernel: Array) -> Array:
    """The sums of the windows that lie wholly within the last two axes of ``x``."""
    height, width = (x.shape[2 + axis] - kernel.shape[axis] + 1 for axis in (0, 1))
    places = product(*map(range, kernel.shape))
    terms = (x[..., j : j + height, i : i + width] * kernel[j, i] for j, i in places)
    total = next(terms)
    for term in terms:
        total += term
    return total


def _write(
    plan: FilterPlan,
    store: Store,
    out: Array,
    qparams: QParams,
    kernel: Array,
    across: Array,
    *arrays: Array,
) -> None:
    if plan.is_empty:
        return
    # Integers keep their bound in float64 under large weights too, so nobody need look at those.
    is_wide = not is_float(plan.dtype) or plan.terms > MAX_NARROW_TAPS
    xp, dtype = namespace(out), FLOAT64 if is_wide else plan.compute_dtype
    passes = [beside(out, kernel, dtype)]
    if plan.is_pair:
        passes = [xp.reshape(passes[0], (-1, 1)), xp.reshape(beside(out, across, dtype), (1, -1))]
    limit, (height, width), zero = budget(out) // TEMPORARIES, plan.out_size, qparams.zero_point
    cols = min(width, max(2 * math.isqrt(limit), plan.kernel_size[1], limit // height))
    rows = min(height, max(limit // cols, plan.kernel_size[0]))
    area = (rows + plan.kernel_size[0] - 1) * (cols + plan.kernel_size[1] - 1)
    for source, array in enumerate(arrays):
        image = Reader(plan, array)
        planes = tiles((image.images, plan.channels), limit // area)
        for (n, c), (y,), (x,) in product(planes, tiles((height,), rows), tiles((width,), cols)):
            value = _padded(plan, image, store.fill(out, c), (n, c, y, x), dtype)
            value = value - zero if zero else value
            for weights in passes:
                value = _correlated(value, weights)
            value = cast(xp, value + zero if zero else value, plan.compute_dtype)
            store.write(out, qparams, (slice(source + n.start, source + n.stop), c, y, x), value)


def prepare(plan: FilterPlan) -> Write:
    return partial(_write, plan, Store(plan))
