"""Where the elements of an array with named axes are.

A product has rows "m", columns "n" (the output channels) and depth "k". Any other axis is a batch.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from megarray import strides

Sizes = Mapping[str, int]


class Layout(NamedTuple):
    """Offsets in elements. Along an axis that it does not name, the array repeats."""

    steps: Mapping[str, int]
    start: int = 0

    @staticmethod
    def dense(sizes: Sizes, axes: Iterable[str]) -> "Layout":
        """C order, with ``axes`` from outermost to innermost."""
        axes = list(axes)
        return Layout({a: math.prod(sizes[b] for b in axes[i + 1 :]) for i, a in enumerate(axes)})

    def step(self, axis: str) -> int:
        return self.steps.get(axis, 0)

    def moved(self, **indices: int) -> "Layout":
        """The part that begins at these indices."""
        return self._replace(start=self.start + sum(self.step(a) * i for a, i in indices.items()))

    def without(self, *axes: str) -> "Layout":
        return self._replace(steps={a: step for a, step in self.steps.items() if a not in axes})


class Loop(NamedTuple):
    """An axis, with its step in each of several arrays."""

    size: int
    steps: tuple[int, ...]

    def continues(self, inner: "Loop") -> bool:
        """Whether this and ``inner`` can be counted as one."""
        return strides.continues(self, inner)


def loop(sizes: Sizes, axis: str, layouts: Iterable[Layout]) -> Loop:
    return Loop(sizes[axis], tuple(layout.step(axis) for layout in layouts))


def merged(loops: Iterable[Loop]) -> list[Loop]:
    """``strides.merged`` for loops that are listed outermost first."""
    return strides.merged(reversed(list(loops)))[::-1]
