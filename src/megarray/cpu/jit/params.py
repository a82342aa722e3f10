"""A kernel's parameters: nested named tuples of integers, which cross into it as flat words.

One class describes both sides, so a type checker sees a wrong or missing field on either::

    class RowParams(NamedTuple, Generic[Int]):
        width: Int
        source: StrideParams[Int]

Python fills a ``RowParams[int]``, and the kernel reads a ``RowParams[Value]``.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar, get_args, get_origin

from megarray.arrays import INT64
from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.values import Value

Int = TypeVar("Int", int, Value)
Tree = TypeVar("Tree")


class Parameter(Value):
    """A word that is read again at each use, so that it holds no register in between."""

    __slots__ = ("_place",)

    def __init__(self, place: Pointer) -> None:
        self.xp, self.dtype, self.size, self._place = place.xp, INT64, 0, place

    @property
    def ir(self) -> Any:
        return self._place.load().ir


def build(kind: Any, leaf: Callable[[], Any]) -> Any:
    """An instance of ``kind`` whose words, in order, are ``leaf()``."""
    if isinstance(kind, TypeVar):
        return leaf()
    origin = get_origin(kind) or kind
    if origin is tuple:
        return tuple(build(item, leaf) for item in get_args(kind))
    return origin._make(build(field, leaf) for field in origin.__annotations__.values())


def record_at(kind: Any, place: Pointer) -> Any:
    """An instance of ``kind`` whose words lie in memory from ``place`` on."""
    parameters = (Parameter(place.view(INT64) + word) for word in itertools.count())
    return build(kind, parameters.__next__)


def store_record(place: Pointer, record: Any) -> None:
    """Write the words that ``record_at`` reads."""
    for word, value in enumerate(words(record)):
        place.store(word, value)


def words(params: Any) -> Iterator[Any]:
    """The words of ``params``, in the order of ``build``."""
    for field in params:
        if isinstance(field, tuple):
            yield from words(field)
        else:
            yield field


@cache
def word_count(kind: Any) -> int:
    return len(list(words(build(kind, int))))


def mapped(function: Callable[[Any], Any], params: Tree) -> Tree:
    """``params`` with ``function`` applied to each word, in order."""
    if not isinstance(params, tuple):
        return function(params)
    fields = [mapped(function, field) for field in params]
    return getattr(type(params), "_make", tuple)(fields)  # type: ignore[return-value]


def preload(params: Tree) -> Tree:
    """A parameter, or a tuple of them, read once and here.

    Use it before a hot loop. LLVM cannot move the read out of a loop that also stores.
    """
    return mapped(lambda word: word.like(word.ir), params)
