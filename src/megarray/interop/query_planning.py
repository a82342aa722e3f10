"""Dask's two array classes. With ``array.query-planning`` set, its arrays are expressions.

Those lack most of what builds a graph, so a call works on classic arrays and converts at its ends.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from megarray.arrays import Array


def is_expression(x: Any) -> bool:
    return hasattr(type(x), "expr")


def classic(x: Array) -> Array:
    """A Dask array of either class as one that holds a task graph."""
    if not is_expression(x):
        return x
    from dask.array import core

    x = x.optimize()
    return core.Array(dict(x.__dask_graph__()), x.name, x.chunks, meta=x._meta)


class _NamedGraph(Mapping[Any, Any]):
    """Tasks with a name that identifies them, which spares Dask from hashing all their data."""

    def __init__(self, name: str, tasks: dict[Any, Any]) -> None:
        self._name, self._tasks = name, tasks

    def __dask_tokenize__(self) -> str:
        return self._name

    def __getitem__(self, key: Any) -> Any:
        return self._tasks[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)


def like(op: str, given: Array, x: Array) -> Array:
    """The classic array ``x`` in the class of the Dask array ``given``."""
    if not is_expression(given):
        return x
    from dask.core import flatten
    from dask.utils import key_split

    try:
        from dask.array._array_expr._collection import from_graph
    except ImportError:
        raise TypeError(
            f"{op}: this release of Dask cannot add a task graph to an array under query planning; "
            f"set array.query-planning to False before dask.array is imported"
        ) from None
    # Dask renames the keys that it is given, so it gets aliases.
    aliases = {(f"result-{x.name}", *key[1:]): key for key in flatten(x.__dask_keys__())}
    tasks = _NamedGraph(x.name, {**x.__dask_graph__(), **aliases})
    return from_graph(tasks, x._meta, x.chunks, list(aliases), key_split(x.name))
