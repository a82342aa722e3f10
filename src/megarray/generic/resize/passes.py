"""The two passes over one tile, one down the rows and one across the columns."""

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from megarray.arrays import FLOAT64, Array, DType, beside, cast, is_float, namespace
from megarray.generic.images import Reader, counting
from megarray.generic.resize.axes import Axis, Table

# It takes the rows and the columns of a table, and gives a tile of those pixels.
Read = Callable[[slice | Array, slice | Array], Array]
MAX_NARROW_TAPS = 32  # Longer sums are made in float64, so that their round-off does not grow.


def block(reader: Reader, n: slice, c: slice, rows: slice | Array, cols: slice | Array) -> Array:
    """A tile of pixels, which is a view unless rows or columns are listed."""
    if isinstance(rows, slice) and isinstance(cols, slice):
        return reader.planes[n, c, rows, cols]
    like, cuts = reader.planes, (n, c, rows, cols)
    places = (counting(like, x) if isinstance(x, slice) else beside(like, x) for x in cuts)
    return reader(*(x[(..., *[None] * (3 - axis))] for axis, x in enumerate(places)))


def _pass(x: Array, table: Table, axis: int, dtype: DType, finite: bool) -> Array:
    """Unless ``finite``, a NaN or infinity under a zero weight is kept out."""
    xp, shape = namespace(x), tuple(x.shape)
    taken = xp.take(x, beside(x, table.indices.ravel()), axis=axis)
    taken = xp.reshape(taken, (*shape[:axis], *table.indices.shape, *shape[axis + 1 :]))
    weights = beside(x, np.expand_dims(table.weights, -1) if axis == 2 else table.weights, dtype)
    terms = cast(xp, taken, dtype) * weights
    return xp.sum(terms if finite else xp.where(weights != 0, terms, 0.0), axis=axis)


def filtered(
    read: Read,
    axes: list[Axis],
    outputs: tuple[slice, slice],
    order: tuple[int, int],
    entries: list[int],
) -> Array:
    """The resampled values of a tile. No table has more than its axis's ``entries``."""
    (first, second), plan = order, axes[0].plan
    dtype = FLOAT64 if max(axis.taps for axis in axes) > MAX_NARROW_TAPS else plan.compute_dtype
    finite = not is_float(plan.dtype)

    def summed(axis: int, values: Callable[[Table], Array]) -> Array:
        tables = axes[axis].tables(outputs[axis], entries[axis])
        return reduce(add, (_pass(values(t), t, 2 + axis, dtype, finite) for t in tables))

    def pixels(inner: Table, outer: Table) -> Array:
        rows, cols = (inner, outer) if first == 0 else (outer, inner)
        return read(rows.pixels, cols.pixels)

    total = summed(second, lambda outer: summed(first, lambda inner: pixels(inner, outer)))
    return cast(namespace(total), total, plan.compute_dtype)
