"""The two passes over one tile: down the rows, and then across the columns."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import add

import numpy as np

from megarray.arrays import FLOAT64, Array, DType, beside, cast, namespace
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


def _pass(x: Array, table: Table, axis: int, compute_dtype: DType, finite: bool) -> Array:
    """Unless ``finite``, a NaN or infinity under a zero weight is kept out."""
    xp, shape = namespace(x), tuple(x.shape)
    taken = xp.take(x, beside(x, table.indices.ravel()), axis=axis)
    taken = xp.reshape(taken, (*shape[:axis], *table.indices.shape, *shape[axis + 1 :]))
    weights = beside(
        x, np.expand_dims(table.weights, -1) if axis == 2 else table.weights, compute_dtype
    )
    terms = cast(xp, taken, compute_dtype) * weights
    return xp.sum(terms if finite else xp.where(weights != 0, terms, 0.0), axis=axis)


def _total(parts: Iterable[Array]) -> Array:
    return reduce(add, parts)


def filtered(
    read: Read, axes: list[Axis], outputs: tuple[slice, slice], entries: tuple[int, int]
) -> Array:
    """The resampled values of a tile. No table has more than its axis's ``entries``."""
    (rows, cols), plan = axes, axes[0].plan
    compute_dtype = FLOAT64 if max(rows.taps, cols.taps) > MAX_NARROW_TAPS else plan.compute_dtype
    finite = plan.dtype.kind != "f"

    def columns(across: Table) -> Array:
        tables = rows.tables(outputs[0], entries[0])
        return _total(
            _pass(read(t.pixels, across.pixels), t, 2, compute_dtype, finite) for t in tables
        )

    tables = cols.tables(outputs[1], entries[1])
    total = _total(_pass(columns(t), t, 3, compute_dtype, finite) for t in tables)
    return cast(namespace(total), total, plan.compute_dtype)
