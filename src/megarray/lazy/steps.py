"""Graphs in which each chunk of the result has its own recipe, and reads regions of arrays."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from dask.base import compute, tokenize
from dask.highlevelgraph import HighLevelGraph

from megarray.arrays import Array, DType, namespace
from megarray.devices import activated, place_of
from megarray.lazy.cuts import Cuts, Lazy
from megarray.lazy.graphs import Graph, Task
from megarray.lazy.regions import Assembly, Box, Region, moved, slices

Key = tuple[Any, ...]
# A piece of at most this share of its chunk is cut out by a task of its own. Then the chunk need
# not travel to another worker, or stay in memory, for its sake.
SMALL_PIECE = 1 / 4


class Block(NamedTuple):
    """A whole chunk, which need not be an array."""

    name: str
    place: tuple[int, ...]


class Step:
    """``function(run, *fixed, *values of inputs)``. Steps that share a step run it once."""

    __slots__ = ("fixed", "function", "inputs")

    def __init__(
        self,
        function: Callable[..., Any],
        fixed: tuple[Any, ...],
        *inputs: "Step | Region | Block | None",
    ) -> None:
        self.function, self.fixed, self.inputs = function, fixed, inputs


def same(_: object, value: Any) -> Any:
    """As a step, this puts a value or a region into the graph once, for many others."""
    return value


def _cut_out(box: Box, chunk: Array) -> Array:
    with activated(place_of(chunk)):
        return namespace(chunk).asarray(chunk[slices(box)], copy=True)


class Layer:
    """Turns steps that read ``arrays`` into tasks. ``identity`` must determine the steps."""

    def __init__(self, graph: Graph, arrays: Sequence[Lazy], *identity: Any) -> None:
        self._graph, self._arrays = graph, {x.name: x for x in arrays}
        self._token = tokenize(graph.op, graph.run, [x.name for x in arrays], *identity)
        self._tasks: dict[Any, Any] = {}
        self._keys: dict[Any, Key] = {}
        self._read_names: set[str] = set()

    def _key(self, kind: str, what: Any, task: Callable[[], Any]) -> Key:
        if what not in self._keys:
            key = self._keys[what] = f"{kind}-{self._token}", len(self._keys)
            self._tasks[key] = task()
        return self._keys[what]

    def _block(self, x: Lazy, index: tuple[int, ...], taken: Box) -> tuple[Key, Box]:
        """The key of an array that holds a piece of a chunk, and where the piece is in it."""
        key, size = (x.name, *index), math.prod(c[i] for c, i in zip(x.chunks, index, strict=True))
        if math.prod(map(len, taken)) > SMALL_PIECE * size:
            return key, taken
        piece = self._key("piece", (key, taken), lambda: (partial(_cut_out, taken), key))
        return piece, tuple(range(len(span)) for span in taken)

    def _read(self, region: Region) -> Any:
        x, shape = self._arrays[region.name], tuple(map(len, region.box))
        if not region.pieces:
            return (partial(Assembly(shape, (), ()), x._meta),)
        self._read_names.add(x.name)
        keys, taken, at = [], [], []
        for piece in region.pieces:
            index, box, places = zip(*piece, strict=True)
            key, box = self._block(x, index, box)
            keys.append(key)
            taken.append(box)
            at.append(tuple(moved(a, -b.start) for a, b in zip(places, region.box, strict=True)))
        return (Assembly(shape, tuple(taken), tuple(at)), *keys)

    def _input(self, source: Step | Region | Block | None) -> Any:
        if isinstance(source, Step):
            return self._key(f"{self._graph.op}-part", source, partial(self._task, source))
        if isinstance(source, Block):
            self._read_names.add(source.name)
            return source.name, *source.place
        return None if source is None else self._read(source)

    def _task(self, step: Step) -> Any:
        return (Task(step.function, (self._graph.run, *step.fixed)), *map(self._input, step.inputs))

    def array(self, chunks: Sequence[Cuts], dtype: DType, steps: Iterable[Step]) -> Lazy:
        """The array whose chunks ``steps`` make, in row-major order."""
        name, indices = f"{self._graph.op}-{self._token}", product(*(range(len(c)) for c in chunks))
        for index, step in zip(indices, steps, strict=True):
            self._tasks[name, *index] = self._task(step)
        # Dask would not cull an array of which nothing is read.
        arrays: list[Any] = [x for x in self._arrays.values() if x.name in self._read_names]
        tasks = HighLevelGraph.from_collections(name, self._tasks, arrays)
        return Lazy(tasks, name, tuple(chunks), meta=self._graph.meta(len(chunks), dtype))

    def computed(self, steps: Sequence[Step]) -> Sequence[Any]:
        """What ``steps`` give, which may be any objects. This runs them now."""
        blocks = self.array([(1,) * len(steps)], np.dtype(bool), steps).to_delayed()
        return compute(*blocks)
