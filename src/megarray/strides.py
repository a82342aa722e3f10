"""Loop nests over strided arrays, which the CPU and CUDA kernels both plan."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, Self, TypeVar

from megarray.sizes import ceil_div


class Strided(Protocol):
    """A loop of ``size`` iterations, with its step in each of several arrays."""

    @property
    def size(self) -> int: ...

    @property
    def steps(self) -> tuple[int, ...]: ...

    def _replace(self, *, size: int) -> Self: ...


AnyLoop = TypeVar("AnyLoop", bound=Strided)


class Axis(NamedTuple):
    """A loop with its steps in the source, in the result, and in one ``other`` thing."""

    size: int
    source: int
    result: int
    other: int = 0

    @property
    def steps(self) -> tuple[int, ...]:
        return self[1:]

    def pieces(self, length: int) -> "Axis":
        """The loop over pieces of ``length``. The last may be shorter."""
        return Axis(ceil_div(self.size, length), *(step * length for step in self.steps))


def dense_strides(shape: Sequence[int], itemsize: int = 1) -> tuple[int, ...]:
    """The strides of a C-contiguous array."""
    strides = [itemsize]
    for size in reversed(shape):
        strides.insert(0, strides[0] * size)
    return tuple(strides[1:])


def broadcast_strides(shape: Sequence[int]) -> list[int]:
    """``dense_strides`` in elements, but 0 along each axis of size 1."""
    return [step * (size > 1) for size, step in zip(shape, dense_strides(shape), strict=True)]


def continues(outer: Strided, inner: Strided) -> bool:
    """Whether two nested loops can be counted as one."""
    return outer.steps == tuple(inner.size * step for step in inner.steps)


def merged(loops: Iterable[AnyLoop]) -> list[AnyLoop]:
    """The same nest, innermost first, in as few loops as possible."""
    nest: list[AnyLoop] = []
    for loop in loops:
        if nest and continues(loop, nest[-1]):
            nest[-1] = nest[-1]._replace(size=nest[-1].size * loop.size)
        elif loop.size > 1:
            nest.append(loop)
    return nest
