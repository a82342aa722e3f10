"""Cutting operands into chunks."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import dask
from dask.array import core
from dask.array.creation import arange
from dask.delayed import delayed
from dask.utils import parse_bytes

from megarray.arrays import Array
from megarray.prepacked import Prepacked

# Under query planning ``dask.array`` exports other arrays and functions, so this package imports
# the classic ones from their modules.
Lazy = core.Array
Cuts = tuple[int, ...]  # Chunks have these sizes along one axis.
Labels = Sequence[Hashable]
# An operand has a label for each of its axes, or None if each task gets it as it is.
Labelled = tuple[Any, Labels | None]


def is_lazy(x: Any) -> bool:
    return isinstance(x, Lazy)


def without_empty_chunks(x: Any) -> Any:
    if is_lazy(x) and x.size and any(0 in cuts for cuts in x.chunks):
        return x.rechunk(tuple(tuple(filter(None, cuts)) for cuts in x.chunks))
    return x


def chunked(x: Array, chunks: Any) -> Lazy:
    """A Dask array with these chunks, or with any, from one or from a copy of a NumPy array."""
    if not is_lazy(x):
        return core.from_array(x, chunks or -1)
    return x if chunks is None else x.rechunk(chunks)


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
    return arange(sum(cuts), chunks=(cuts,)), [label]


def span(numbers: Array) -> slice:
    """The range that a chunk of ``positions`` stands for."""
    return slice(int(numbers[0]), int(numbers[-1]) + 1)


def size_limit(like: Sequence[Any]) -> int:
    """The bytes that a chunk may have: Dask's chunk size, or that of a chunk of ``like``."""
    sizes = [math.prod(x.chunksize) * x.itemsize for x in like if is_lazy(x)]
    return max(parse_bytes(dask.config.get("array.chunk-size")), *sizes, 0)


def split(cuts: Cuts, most: int) -> Cuts:
    return tuple(min(most, cut - start) for cut in cuts for start in range(0, cut, most))


def bounded(cuts: Cuts, bytes_each: float, like: Sequence[Any]) -> Cuts:
    """Split ``cuts`` where a chunk would outgrow the ``size_limit``."""
    return split(cuts, max(1, int(size_limit(like) // bytes_each)))
