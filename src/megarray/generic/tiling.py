"""Cutting work into tiles, so that scratch memory does not grow with the input."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from megarray.arrays import Array, DType, Shape, beside, empty_beside
from megarray.devices import place_of, stream_key

# Elements of one temporary. On a GPU each operation is a launch, so tiles are larger there.
TILE_ELEMENTS = 1 << 19
GPU_TILE_FACTOR = 32

Tile = tuple[slice, ...]


def budget(like: Array) -> int:
    """How many elements a temporary may have on the device of ``like``."""
    return TILE_ELEMENTS * (GPU_TILE_FACTOR if place_of(like).library == "cupy" else 1)


def tiles(shape: Shape, limit: int) -> Iterator[Tile]:
    """Cover ``shape`` with boxes of at most ``limit`` elements, keeping the last axes whole."""
    steps: list[int] = []
    for size in reversed(shape):
        steps.insert(0, max(1, min(size, limit)))
        limit //= steps[0]
    cuts = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    )
    return itertools.product(*cuts)


def extent(cut: slice) -> int:
    return cut.stop - cut.start


def assemble(
    like: Array, shape: Shape, dtype: DType, compute: Callable[..., Array], cost: int = 1
) -> Array:
    """A new array filled by ``compute(*tile)``, which needs ``cost`` scratch for each element."""
    out = empty_beside(like, shape, dtype)
    for tile in tiles(shape, budget(like) // max(cost, 1)):
        out[(*tile, ...)] = compute(*tile)
    return out


def broadcast_part(x: Array, tile: Tile) -> Array:
    """The part of ``x`` that broadcasts to ``tile``. Numbers and None pass through."""
    if not hasattr(x, "shape"):
        return x
    cuts = (slice(None) if size == 1 else cut for size, cut in zip(x.shape, tile, strict=False))
    return x[(*cuts, ...)]


class Constant:
    """Host numbers that a kernel uploads again only when it runs on another stream."""

    def __init__(self, values: Any, dtype: DType, shape: Shape | None = None) -> None:
        host = np.asarray(values, dtype)
        self._host = host if shape is None or not host.ndim else host.reshape(shape)
        self._uploaded: tuple[Any, Array] = None, None

    def beside(self, like: Array) -> Array:
        """The numbers on the device of ``like``; a single one as a Python scalar."""
        if not self._host.ndim:
            return self._host.item()
        if isinstance(like, np.ndarray | np.generic):
            return self._host
        (last, numbers), stream = self._uploaded, stream_key(place_of(like))
        if last != stream:
            numbers = beside(like, self._host)
            self._uploaded = stream, numbers
        return numbers
