"""Skipping the words of a patch that lie in the padding.

A pixel's *reach* is the box of its window that is inside the image. A block's pixels are sorted by
it, and each tile takes only the words in the box around its pixels' reaches. Sums start at +0, so
with finite weights no bit changes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

import numpy as np

from megarray.arrays import INT32, Array
from megarray.cpu.gemm.patches import Images
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.plans.windows import WindowAxis

MAX_PIXELS = 1 << 18  # No layer of more gets a table.
# An entry of the table has a reach's first row and column, the negated ends of both, and then the
# pixel's number in its block.
SIDES, ENTRY = 4, 5


def inner_taps(axis: WindowAxis, flip: bool = False) -> tuple[Array, Array]:
    """Each window's first tap inside the image and the end of those, or (kernel, 0) for none."""
    starts = np.arange(axis.outputs) * axis.stride - axis.before
    first, stop = (
        np.clip(-((starts - x) // axis.dilation), 0, axis.kernel) for x in (0, axis.size)
    )
    if flip:
        first, stop = axis.kernel - stop, axis.kernel - first
    return np.where(first < stop, first, axis.kernel), np.where(first < stop, stop, 0)


def inner_share(axis: WindowAxis) -> float:
    """The share of all windows' taps that is inside the image."""
    first, stop = inner_taps(axis)
    return np.maximum(stop - first, 0).mean() / axis.kernel


def reach_table(images: Images, block: tuple[int, int, int], row_words: int) -> Array:
    """An entry for each pixel, block by block. A row of the filter has so many words."""
    (top, bottom), (left, right) = (inner_taps(x, images.flip) for x in (images.rows, images.cols))
    n, y, x = np.indices((images.batch, len(top), len(left))).reshape(3, -1)
    sides = np.stack([top[y], left[x], -bottom[y], -right[x]]) * row_words
    sides[1::2] //= images.cols.kernel  # Negated ends are rounded outwards too.
    starts = (place - place % size for place, size in zip((n, y, x), block, strict=True))
    firsts = np.ravel_multi_index(tuple(starts), (images.batch, len(top), len(left)))
    order = np.lexsort([*sides[[1, 3, 0, 2]], firsts])
    return np.ascontiguousarray(np.vstack([sides[:, order], order - firsts]).T, INT32)


def with_whole_windows(table: Array, words: int, row_words: int) -> Array:
    """A table that skips nothing."""
    table = table.copy()
    table[:, :SIDES] = 0, 0, -words, -row_words
    return table


def pixels_of(xp: Lanes, table: Pointer, entries: list[Value]) -> list[Value]:
    return [xp.index(table.view(INT32).load(ENTRY * i + SIDES)) for i in entries]


class Chunk(NamedTuple):
    """So many ``words`` of a patch, from the ``first`` on."""

    first: Value
    words: Value
    row_words: Value


@contextmanager
def needed_words(xp: Lanes, table: Pointer, entries: list[Value], chunk: Chunk) -> Iterator[Value]:
    """Loop over the words of a chunk that any of some ``entries`` reaches."""
    box = reduce(xp.minimum, (table.view(INT32).load(ENTRY * i, SIDES) for i in entries))
    top, left, bottom, right = (xp.index(box[side]) for side in range(SIDES))
    with xp.loop(top - chunk.first, -bottom - chunk.first, chunk.row_words) as row:
        with xp.loop(xp.maximum(row + left, 0), xp.minimum(row - right, chunk.words)) as word:
            yield word
