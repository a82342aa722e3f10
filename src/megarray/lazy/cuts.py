"""Cutting operands into chunks."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import dask
import dask.array as da
from dask.delayed import delayed
from dask.utils import parse_bytes

from megarray.arrays import Array
from megarray.prepacked import Prepacked

Cuts = tuple[int, ...]  # Chunks have these sizes along one axis.
Labels = Sequence[Hashable]
# An operand has a label for each of its axes, or None if each task gets it as it is.
Labelled = tuple[Any, Labels | None]


def is_lazy(x: Any) -> bool:
    return isinstance(x, da.Array)


def without_empty_chunks(x: Any) -> Any:
    if is_lazy(x) and x.size and any(0 in cuts for cuts in x.chunks):
        return x.rechunk(tuple(tuple(filter(None, cuts)) for cuts in x.chunks))
    return x


def chunked(x: Array, chunks: Any) -> da.Array:
    """A Dask array with these chunks, from one or from a copy of a NumPy array."""
    return x.rechunk(chunks) if is_lazy(x) else da.from_array(x, chunks)


def shared(x: Any) -> Labelled:
    """An operand that every task needs whole. It enters the graph once."""
    if x is None:
        return None, None
    if isinstance(x, Prepacked):
        return delayed(x, traverse=False), None
    x = chunked(x, -1)
    return x, [(x.name, axis) for axis in range(x.ndim)]


def positions(cuts: Cuts, label: Hashable) -> Labelled:
    """An operand that tells each task where it is along an axis: see ``span``."""
    return da.arange(sum(cuts), chunks=(cuts,)), [label]


def span(numbers: Array) -> slice:
    """The range that a chunk of ``positions`` stands for."""
    return slice(int(numbers[0]), int(numbers[-1]) + 1)


def bounded(cuts: Cuts, bytes_each: float, like: Sequence[Any]) -> Cuts:
    """Split ``cuts`` where a chunk would outgrow both Dask's chunk size and those of ``like``."""
    sizes = [math.prod(x.chunksize) * x.itemsize for x in like if is_lazy(x)]
    limit = max(parse_bytes(dask.config.get("array.chunk-size")), *sizes, 0)
    step = max(1, int(limit // bytes_each))
    return tuple(min(step, cut - start) for cut in cuts for start in range(0, cut, step))
