"""The launch of ``finish.cu``."""

import math
from typing import NamedTuple

import numpy as np

from megarray.arrays import DType
from megarray.cuda.arguments import divisor, narrow, struct
from megarray.cuda.launch import Launch
from megarray.cuda.products.epilogue import EpiloguePolicy
from megarray.cuda.products.layouts import Layout, Loop, Sizes, loop, merged
from megarray.cuda.sources import instance

AXES = 4
LENGTH = 4


class OutputPart(NamedTuple):
    """The part of the result that a product makes. ``sizes`` is in the result's order of axes."""

    sizes: Sizes
    layout: Layout
    channel: Layout  # An element's offset here is its output channel.


class Shifts(NamedTuple):
    """What stands between int8 sums and sums with zero points: see ``finish.cu``."""

    left_sums: Layout = Layout({})
    right_sums: Layout = Layout({})
    left_shift: int = 0
    right_shift: int = 0
    depth: int = 0


def _vector_length(loops: list[Loop], sums: Layout, out: Layout) -> int:
    *outer, last = loops
    if last.steps[:2] != (1, 1):
        return 1
    steps = [step for own in outer for step in own.steps[:2]]
    return math.gcd(LENGTH, last.size, sums.start, out.start, *steps)


def finish_launch(
    epilogue: EpiloguePolicy, dtype: DType, sums: Layout, target: OutputPart, shifts: Shifts
) -> Launch:
    """Call it with the sums, the result, and the ``EpilogueArguments``."""
    layouts = (sums, target.layout, target.channel, shifts.left_sums, shifts.right_sums)
    loops = merged(loop(target.sizes, axis, layouts) for axis in target.sizes)
    loops = [Loop(1, (0,) * len(layouts))] * (AXES - len(loops)) + loops
    length = _vector_length(loops, sums, target.layout)
    sizes = [own.size for own in loops]
    sizes[-1] //= length
    steps = np.array([own.steps for own in loops], np.int64).T
    narrow(int((steps @ [own.size - 1 for own in loops]).max()))
    steps = steps.astype(np.uint32)
    places = [struct(start=np.int64(x.start), steps=s) for x, s in zip(layouts, steps, strict=True)]
    walk = struct(
        sums=places[0],
        out=places[1],
        channel=places[2],
        sizes=np.stack([divisor(size) for size in sizes[1:]]),
        threads=math.prod(sizes),
    )
    numbers = struct(**shifts._asdict() | {"left_sums": places[3], "right_sums": places[4]})
    name = instance("finish", dtype, length, epilogue.name)
    return Launch("finish.cu", name, math.prod(sizes), walk, numbers)
