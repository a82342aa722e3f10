"""Cutting a grid of work into equal boxes, one for each task."""

import math
from collections.abc import Sequence

from megarray.cpu.jit import Lanes, Value
from megarray.cpu.runtime import Call
from megarray.cpu.runtime.call import Span
from megarray.cpu.runtime.work import MAX_INDEX, halved
from megarray.sizes import ceil_div

__all__ = ["MAX_INDEX", "Span", "box_parameters", "halved", "spans"]


def box_parameters(grid: Sequence[int], box: Sequence[int]) -> dict[str, int]:
    """The arguments of ``bind``, the number of tasks among them, that ``spans`` reads."""
    counts = [ceil_div(extent, most) for extent, most in zip(grid, box, strict=True)]
    lists = {"extent": grid, "most": box, "boxes": counts}
    numbers = {f"{name}{axis}": n for name in lists for axis, n in enumerate(lists[name])}
    return {"tasks": math.prod(counts), **numbers}


def spans(xp: Lanes, call: Call, task: Value, axes: int) -> list[Span]:
    """The box of ``task``. Tasks go through the last axis first."""
    found, rest = [], task.view(xp.uint64)
    for axis in reversed(range(axes)):
        extent, most, boxes = call.integers(f"extent{axis} most{axis} boxes{axis}")
        number, rest = rest, rest // boxes.view(xp.uint64)
        start = (number.view(xp.int64) - rest.view(xp.int64) * boxes) * most
        found.append(Span(start, xp.minimum(most, extent - start), most))
    return found[::-1]
