"""Graphs in which each chunk of the result has its own recipe, and reads regions of arrays."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from dask.base import tokenize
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

    def __init__(self, graph: Graph, arrays: Iterable[Lazy], *identity: Any) -> None:
        self._graph, self._arrays = graph, {x.name: x for x in arrays}
        self._token = tokenize(graph.op, graph.run, list(self._arrays), *identity)
        self._tasks: dict[Any, Any] = {}
        self._keys: dict[Any, Key] = {}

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
            return source.name, *source.place
        return None if source is None else self._read(source)

    def _task(self, step: Step) -> Any:
        return (Task(step.function, (self._graph.run, *step.fixed)), *map(self._input, step.inputs))

    def array(self, chunks: Sequence[Cuts], dtype: DType, steps: Iterable[Step]) -> Lazy:
        """The array whose chunks ``steps`` make, in row-major order."""
        name, indices = f"{self._graph.op}-{self._token}", product(*(range(len(c)) for c in chunks))
        for index, step in zip(indices, steps, strict=True):
            self._tasks[name, *index] = self._task(step)
        arrays: list[Any] = list(self._arrays.values())
        tasks = HighLevelGraph.from_collections(name, self._tasks, arrays)
        return Lazy(tasks, name, tuple(chunks), meta=self._graph.meta(len(chunks), dtype))
