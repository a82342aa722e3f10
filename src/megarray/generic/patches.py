"""Gathering the windows along an axis by strided slices."""

from megarray.arrays import Array, full_beside, namespace
from megarray.generic.tiling import extent
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div


def along(axis: int, cut: slice | int) -> tuple[object, ...]:
    """The index that applies ``cut`` to one axis."""
    return (*[slice(None)] * axis, cut, ...)


def within(start: int, step: int, count: int, size: int) -> tuple[slice, slice]:
    """Of ``count`` positions from ``start``, those in ``range(size)``: as numbers and places."""
    first = min(count, max(0, -(start // step)))
    stop = max(first, min(count, (size - 1 - start) // step + 1))
    if first == stop:
        return slice(first, first), slice(0, 0)
    return slice(first, stop), slice(start + first * step, start + (stop - 1) * step + 1, step)


def lines(window: WindowAxis, taps: slice, outputs: slice) -> tuple[bool, range, int, int]:
    """Cover taps x outputs with the fewest evenly spaced runs of input positions.

    Returns whether there is a run for each tap (else for each output), where the runs start,
    and their step and length.
    """
    origin = outputs.start * window.stride + taps.start * window.dilation - window.before
    by_tap, by_output = (window.dilation, extent(taps)), (window.stride, extent(outputs))
    per_tap = extent(taps) <= extent(outputs)
    (gap, runs), (step, length) = (by_tap, by_output) if per_tap else (by_output, by_tap)
    return per_tap, range(origin, origin + gap * runs, gap), step, length


def _run(x: Array, axis: int, start: int, step: int, count: int, fill: complex) -> Array:
    numbers, places = within(start, step, count, x.shape[axis])
    if extent(numbers) == count:
        return x[along(axis, places)]
    run = full_beside(x, (*x.shape[:axis], count, *x.shape[axis + 1 :]), fill)
    run[along(axis, numbers)] = x[along(axis, places)]
    return run


def spread(
    x: Array, axis: int, window: WindowAxis, taps: slice, outputs: slice, fill: complex
) -> Array:
    """``x`` with ``axis`` replaced by two: (taps, outputs). Padding reads ``fill``."""
    per_tap, starts, step, length = lines(window, taps, outputs)
    runs = [_run(x, axis, start, step, length, fill) for start in starts]
    return namespace(x).stack(runs, axis=axis if per_tap else axis + 1)


def cropped(
    x: Array, axis: int, window: WindowAxis, taps: slice, outputs: slice
) -> tuple[Array, WindowAxis]:
    """The stretch of ``x`` that some windows read, and the axis that finds them in it."""
    first = outputs.start * window.stride + taps.start * window.dilation - window.before
    last = (outputs.stop - 1) * window.stride + (taps.stop - 1) * window.dilation - window.before
    start, stop = (min(max(position, 0), window.size) for position in (first, last + 1))
    return x[along(axis, slice(start, stop))], window._replace(before=window.before + start)


def patches(
    x: Array,
    rows: WindowAxis,
    cols: WindowAxis,
    cuts: tuple[slice, slice, slice, slice],
    fill: complex,
) -> Array:
    """Windows over the last two axes, as (..., KH, KW, OH, OW), each axis cut by ``cuts``."""
    (row_taps, col_taps, out_rows, out_cols), axis = cuts, x.ndim - 2
    x, cols = cropped(x, axis + 1, cols, col_taps, out_cols)
    x = spread(x, axis, rows, row_taps, out_rows, fill)
    x = spread(x, axis + 2, cols, col_taps, out_cols, fill)
    return namespace(x).moveaxis(x, axis + 2, axis + 1)


def skipped(cols: WindowAxis) -> int:
    """How many times more columns ``patches`` passes through than it returns, at most."""
    return ceil_div(max(cols.stride, cols.dilation), cols.kernel)
