"""Which matrices of two broadcast batches meet."""

import math
from itertools import groupby
from typing import Generic, NamedTuple

from megarray.arrays import Shape
from megarray.cpu.jit import Int, Value


class BatchLoop(NamedTuple, Generic[Int]):
    """A loop over pairs, and how many matrices each iteration moves on in either operand."""

    size: Int
    left: Int
    right: Int


class BatchLoops(NamedTuple, Generic[Int]):
    inner: BatchLoop[Int]
    outer: BatchLoop[Int]

    @property
    def pairs(self) -> Int:
        return self.inner.size * self.outer.size


Pairing = BatchLoops[int]
NO_LOOP = BatchLoop(1, 0, 0)
ONE_PAIR = Pairing(NO_LOOP, NO_LOOP)


def pairing_of(left: Shape, right: Shape) -> Pairing | None:
    """The loops for batches of these shapes, if two are enough."""
    axes = [sizes for sizes in zip(left, right, strict=True) if sizes != (1, 1)]
    loops, lefts, rights = [], 1, 1
    for _, run in groupby(reversed(axes), lambda sizes: (sizes[0] == 1, sizes[1] == 1)):
        a, b = map(math.prod, zip(*run, strict=True))
        loops.append(BatchLoop(max(a, b), lefts * (a > 1), rights * (b > 1)))
        lefts, rights = lefts * a, rights * b
    inner, outer, *_ = *loops, NO_LOOP, NO_LOOP
    return Pairing(inner, outer) if len(loops) <= 2 else None


def paired(p: BatchLoops[Value], outer: Value, inner: Value) -> tuple[Value, Value, Value]:
    """The numbers of the left matrix, the right one and the result, at one step of each loop."""
    return (
        outer * p.outer.left + inner * p.inner.left,
        outer * p.outer.right + inner * p.inner.right,
        outer * p.inner.size + inner,
    )
