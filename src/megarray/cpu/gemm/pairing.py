"""Which matrices of two broadcast batches meet."""

import math
from itertools import groupby
from typing import NamedTuple

from megarray.arrays import Shape
from megarray.cpu.gemm.numbers import Numbers
from megarray.cpu.jit import Value


class Loop(NamedTuple):
    """A loop over pairs, and how many matrices each turn moves on in either operand."""

    turns: int = 1
    left: int = 0
    right: int = 0


class Pairing(NamedTuple):
    inner: Loop = Loop()
    outer: Loop = Loop()

    @staticmethod
    def of(left: Shape, right: Shape) -> "Pairing | None":
        """The loops for batches of these shapes, if two are enough."""
        axes = [sizes for sizes in zip(left, right, strict=True) if sizes != (1, 1)]
        loops, lefts, rights = [], 1, 1
        for _, run in groupby(reversed(axes), lambda sizes: (sizes[0] == 1, sizes[1] == 1)):
            a, b = map(math.prod, zip(*run, strict=True))
            loops.append(Loop(max(a, b), lefts * (a > 1), rights * (b > 1)))
            lefts, rights = lefts * a, rights * b
        return Pairing(*loops) if len(loops) <= 2 else None

    @property
    def pairs(self) -> int:
        return self.inner.turns * self.outer.turns

    @property
    def numbers(self) -> dict[str, int]:
        """What ``paired`` reads."""
        loops = self._asdict().items()
        return {f"{name}_{key}": x for name, loop in loops for key, x in loop._asdict().items()}


ONE_PAIR = Pairing()


def paired(n: Numbers, outer: Value, inner: Value) -> tuple[Value, Value, Value]:
    """The numbers of the left matrix, the right one and the result, at one turn of each loop."""
    return (
        outer * n.outer_left + inner * n.inner_left,
        outer * n.outer_right + inner * n.inner_right,
        outer * n.inner_turns + inner,
    )
