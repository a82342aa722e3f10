"""Regions of a Dask array: which pieces of which chunks they hold, and how those are joined."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from megarray.arrays import Array, Shape, empty_beside, numpy_dtype
from megarray.devices import activated, place_of
from megarray.formulas.borders import PERIODIC, period, reflection
from megarray.lazy.cuts import Cuts, Lazy

Box = tuple[range, ...]


def spans(cuts: Cuts) -> list[range]:
    return [range(*ends) for ends in pairwise(accumulate(cuts, initial=0))]


def slices(box: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(r.start, None if r.stop < 0 else r.stop, r.step) for r in box)


def moved(span: range, by: int) -> range:
    return range(span.start + by, span.stop + by)


def common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


class Segment(NamedTuple):
    """Along one axis, the elements ``taken`` of a chunk lie ``at`` these positions."""

    block: int
    taken: range  # It runs backwards in a mirror image.
    at: range

    def within(self, span: range) -> "Segment":
        at = common(self.at, span)
        first = at.start - self.at.start
        return Segment(self.block, self.taken[first : first + len(at)], at)


Piece = tuple[Segment, ...]


class Region(NamedTuple):
    """A ``box`` of the array of this ``name``. It is zero wherever it has no piece."""

    name: str
    box: Box
    pieces: tuple[Piece, ...]


class Grid(NamedTuple):
    """Where the chunks of an array meet."""

    name: str
    edges: tuple[Cuts, ...]

    @staticmethod
    def of(x: Lazy) -> "Grid":
        return Grid(x.name, tuple(tuple(accumulate(cuts, initial=0)) for cuts in x.chunks))

    @property
    def whole(self) -> Box:
        return tuple(range(edges[-1]) for edges in self.edges)

    def segments(self, axis: int, span: range, border: str = "constant") -> Iterator[Segment]:
        """Only a periodic ``border`` lets ``span`` pass the array's ends."""
        edges, position = self.edges[axis], span.start
        size = edges[-1]
        cycle = int(period(np, size, border)) if border in PERIODIC else size
        while position < span.stop:
            phase = position % cycle
            step = 1 if phase < size else -1
            index = phase if step == 1 else reflection(phase, size, border)
            block = bisect_right(edges, index) - 1
            first = index - edges[block]
            room = edges[block + 1] - index if step == 1 else min(first + 1, cycle - phase)
            count = min(room, span.stop - position)
            taken = range(first, first + count * step, step)
            yield Segment(block, taken, range(position, position + count))
            position += count

    def region(self, box: Box, border: str = "constant") -> Region:
        axes = (self.segments(axis, span, border) for axis, span in enumerate(box))
        return Region(self.name, box, tuple(product(*axes)))


@dataclass(frozen=True)
class Assembly:
    """Makes an array of ``shape`` from the ``taken`` part of each block, which goes to ``at``."""

    shape: Shape
    taken: tuple[Box, ...]
    at: tuple[Box, ...]

    def __call__(self, *blocks: Array) -> Array:
        """If nothing is taken, one block still gives the type and the device."""
        if self.at and tuple(map(len, self.at[0])) == self.shape:
            return blocks[0][slices(self.taken[0])]
        with activated(place_of(blocks[0])):
            out = empty_beside(blocks[0], self.shape, numpy_dtype(blocks[0].dtype))
            if sum(math.prod(map(len, at)) for at in self.at) < math.prod(self.shape):
                out[...] = False  # Arrays of every type take this as zero.
            for block, taken, at in zip(blocks, self.taken, self.at, strict=False):
                out[slices(at)] = block[slices(taken)]
            return out
