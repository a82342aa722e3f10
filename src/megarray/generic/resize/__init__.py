"""``resize`` in the array API."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from functools import partial

import numpy as np

from megarray.arrays import Array, cast, namespace
from megarray.formulas.resampling import straight
from megarray.formulas.yuv import to_rgb
from megarray.generic.images import Reader, Store, counting, readers
from megarray.generic.resize.axes import Axis, axes_of, pass_order
from megarray.generic.resize.passes import block, filtered
from megarray.generic.tiling import Tile, budget, extent, tiles
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.resize import ResizePlan

MIN_ROW_ENTRIES = 64  # A tile is so deep before it grows wider, which spreads its tables' cost.


def _runs(plan: ResizePlan, boxes: Array, indices: Array) -> Iterator[tuple[slice, int]]:
    """Ranges of outputs that show one box of consecutive images, each with its first image."""
    picks = np.arange(plan.count) % plan.images if indices is None else indices
    breaks = (np.diff(picks) != 1) | (plan.sources > 1)
    if boxes is not None:
        breaks |= (boxes[1:] != boxes[:-1]).any(1)
    starts = [0, *(np.flatnonzero(breaks) + 1).tolist()]
    for start, stop in zip(starts, [*starts[1:], plan.count], strict=True):
        yield slice(start, stop), int(picks[start])


def _shifted(cut: slice, by: int) -> slice:
    return slice(cut.start + by, cut.stop + by)


def _values(
    source: list[Reader], axes: list[Axis], tile: Tile, order: tuple[int, int], entries: list[int]
) -> Array:
    """The resampled values of a tile, whose first axis counts the images of ``source``."""
    (n, c, y, x), plan, image = tile, axes[0].plan, source[0]
    xp = namespace(image.planes)
    resampled = partial(filtered, outputs=(y, x), order=order, entries=entries)
    if plan.yuv:
        sizes = source[1].height, source[1].width
        chroma = [axis.of_chroma(plan.yuv, i, sizes[i]) for i, axis in enumerate(axes)]
        planes = zip(source, (axes, chroma, chroma), strict=True)
        found = (resampled(partial(block, plane, n, slice(0, 1)), own) for plane, own in planes)
        return xp.concat(to_rgb(xp, plan.yuv, *found)[c], axis=1)
    colours = partial(block, image, n, c)
    if plan.alpha:
        opacities = partial(block, image, n, slice(plan.channels - 1, plan.channels))

        def weighted(*pixels: slice | Array) -> Array:
            dtype = plan.compute_dtype
            return cast(xp, colours(*pixels), dtype) * cast(xp, opacities(*pixels), dtype)

        opacity = resampled(opacities, axes)
        value = straight(xp, resampled(weighted, axes), opacity, plan.transparent_below)
        return xp.where(counting(value, c)[:, None, None] == plan.channels - 1, opacity, value)
    if plan.interpolation == "nearest":
        value = colours(axes[0].nearest(y), axes[1].nearest(x))
        return value if plan.copies else cast(xp, value, plan.compute_dtype)
    return resampled(colours, axes)


def _tiles(
    shape: tuple[int, ...], axes: list[Axis], order: tuple[int, int], limit: int
) -> tuple[Iterator[Tile], list[int]]:
    """Tiles of (images, channels, rows, columns), and how many entries each axis's tables have."""
    (images, channels, *outputs), (first, second) = shape, order
    taps = [axis.taps for axis in axes]
    wanted = [count * own for count, own in zip(outputs, taps, strict=True)]

    def scratch(entries: list[int]) -> int:
        """The larger of the two passes' temporaries, for one channel."""
        between = max(1, entries[first] // taps[first])
        return max(entries[first] * axes[second].span(entries[second]), between * entries[second])

    def with_entries(axis: int, count: int) -> int:
        return scratch([count if i == axis else own for i, own in enumerate(entries)])

    entries, room = wanted, limit // min(channels, 4)
    if scratch(wanted) > room:
        entries = [min(wanted[0], MIN_ROW_ENTRIES), 1]
        for axis in 1, 0:
            counts = range(1, wanted[axis] + 1)
            entries[axis] = max(1, bisect_right(counts, room, key=partial(with_entries, axis)))
    cuts = (
        (*planes, *y, *x)
        for planes in tiles((images, channels), limit // scratch(entries))
        for y in tiles((outputs[0],), entries[0] // taps[0])
        for x in tiles((outputs[1],), entries[1] // taps[1])
    )
    return cuts, entries


def _margins(plan: ResizePlan, rows: slice, cols: slice) -> list[tuple[slice, slice]]:
    """The boxes around the outputs that show the image."""
    height, width = plan.out_size
    boxes = [
        (slice(0, rows.start), slice(0, width)),
        (slice(rows.stop, height), slice(0, width)),
        (rows, slice(0, cols.start)),
        (rows, slice(cols.stop, width)),
    ]
    return [box for box in boxes if all(map(extent, box))]


def _write(
    plan: ResizePlan,
    store: Store,
    out: Array,
    qparams: QParams,
    boxes: Array,
    indices: Array,
    *arrays: Array,
) -> None:
    if plan.is_empty:
        return
    channels = slice(0, plan.channels)
    for outputs, pick in _runs(plan, boxes, indices):
        number, first = (pick, 0) if plan.sources > 1 else (0, pick)
        source = readers(plan, arrays, number)
        box = None if boxes is None else boxes[outputs.start].tolist()
        axes = axes_of(plan, box, source[0].height, source[0].width)
        rows, cols = (axis.inside() for axis in axes)
        for y, x in _margins(plan, rows, cols):
            store.write(out, qparams, (outputs, channels, y, x), store.fill(out, channels))
        shape = tuple(map(extent, (outputs, channels, rows, cols)))
        if not math.prod(shape):
            continue
        order = pass_order(axes)
        cuts, entries = _tiles(shape, axes, order, budget(out))
        for k, c, y, x in cuts:
            y, x = _shifted(y, rows.start), _shifted(x, cols.start)
            value = _values(source, axes, (_shifted(k, first), c, y, x), order, entries)
            store.write(out, qparams, (_shifted(k, outputs.start), c, y, x), value)


def prepare(plan: ResizePlan) -> Write:
    return partial(_write, plan, Store(plan))
