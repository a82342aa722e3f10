"""Cutting work into tiles, so that scratch memory does not grow with the input."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from megarray.arrays import Array, DType, Shape, beside, empty_beside
from megarray.devices import place_of, stream_key
from megarray.plans.base import Plan, Write
from megarray.plans.qparams import QParams

# A temporary has so many elements. On a GPU each operation is a launch, so it has more there.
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


def tiles_of(out: Array, cost: int = 1) -> Iterator[Tile]:
    """Tiles of a result, each of whose elements takes ``cost`` elements of scratch to make."""
    return tiles(tuple(out.shape), budget(out) // max(cost, 1))


def result_of(plan: Plan, write: Write, qparams: QParams, x: Array) -> Array:
    """A new array beside the one operand ``x``, filled by the ``write`` of ``plan``."""
    write(out := empty_beside(x, plan.out_shape, plan.out_dtype), qparams, x)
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
        self._host, self.nbytes = host if shape is None else host.reshape(shape), host.nbytes
        self._uploaded: tuple[Any, Array] = None, None

    def beside(self, like: Array) -> Array:
        """The numbers on the device of ``like``."""
        if isinstance(like, np.ndarray | np.generic):
            return self._host
        (last, numbers), stream = self._uploaded, stream_key(place_of(like))
        if last != stream:
            numbers = beside(like, self._host)
            self._uploaded = stream, numbers
        return numbers


@dataclass(frozen=True)
class Vectors:
    """The dtype and the shape that a kernel wants of the vectors among a call's ``QParams``."""

    dtype: DType
    shape: Shape

    def __call__(self, qparams: QParams) -> tuple[Any, ...]:
        return tuple(
            Constant(x, self.dtype, self.shape) if np.ndim(x) else x for x in qparams.numbers()
        )

    def beside(self, like: Array, qparams: QParams) -> QParams:
        """``qparams`` with its vectors on the device of ``like``."""
        numbers = qparams.derived(self)
        return QParams(*(x.beside(like) if isinstance(x, Constant) else x for x in numbers))
