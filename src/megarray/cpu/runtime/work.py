"""Cutting work into tasks."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple

from megarray.cpu.jit import Int
from megarray.sizes import ceil_div

MAX_AXES = 7
MAX_INDEX = 1 << 48  # Sums of a few sizes and steps up to this cannot overflow in a kernel.
TASK_NANOSECONDS = 3_000  # A task of this length outweighs the cost of taking it.


class GridAxis(NamedTuple, Generic[Int]):
    """An axis that is cut into ``boxes`` pieces. All but the last have ``most`` elements."""

    extent: Int
    most: Int
    boxes: Int


class Work(NamedTuple):
    """So many numbered ``units``, which threads take ``per_task`` at a time.

    ``nanoseconds`` estimates the whole time on one thread of the reference core (see
    ``targets.tuning``). No task should take over some 10 ms.
    """

    units: int
    nanoseconds: float
    per_task: int = 1
    axes: tuple[GridAxis[int], ...] = ()
    tasks_per_flag: int = 0  # If it is not 0, only flagged tasks run: see ``retry``.

    @staticmethod
    def in_boxes(grid: Sequence[int], box: Sequence[int], nanoseconds: float) -> "Work":
        """A unit for each box of a grid. Their numbers go through the last axis first."""
        axes = tuple(
            GridAxis(n, most, ceil_div(n, most)) for n, most in zip(grid, box, strict=True)
        )
        return Work(math.prod(axis.boxes for axis in axes), nanoseconds, axes=axes)

    @property
    def tasks(self) -> int:
        return ceil_div(self.units, self.per_task)

    def grouped(self) -> "Work":
        """The same work, with as many units to a task as outweigh its overhead."""
        share = min(1, TASK_NANOSECONDS / self.nanoseconds)
        return self._replace(per_task=max(1, int(self.units * share)))

    def where_flagged(self, tasks_per_flag: int = 1) -> "Work":
        return self._replace(tasks_per_flag=tasks_per_flag)


def halved(
    box: Sequence[int], floors: Iterable[tuple[int, int]], fits: Callable[[list[int]], bool]
) -> list[int]:
    """``box`` halved until it fits, along each (axis, floor) in turn and never below the floor."""
    box = list(box)
    for axis, floor in floors:
        while box[axis] >= 2 * floor and not fits(box):
            box[axis] = ceil_div(box[axis], 2)
    return box
