"""Running a fast kernel, and redoing carefully what it could not vouch for.

A kernel that meets data beyond its fast arithmetic calls ``call.flag(n)`` to have the careful
kernel's n-th task run, or ``call.report(REDO)`` to have all of them run. A careful kernel that
takes flags is bound to ``work.where_flagged()``, and asks ``call.is_wanted(task)``.
"""

from collections.abc import Callable
from typing import Any

from numpy import zeros

from megarray.arrays import UINT8
from megarray.locks import setup_property

REDO = 1  # A kernel may give the higher bits of its status meanings of its own.

# A step takes its arrays and returns a status. A launch is one.
Step = Callable[..., int]


class Retry:
    """The step ``fast``, and then if it asks, the one that ``prepare_careful`` makes on first need.

    Where there are ``flags``, both get a byte for each as a further, last array.
    """

    def __init__(self, fast: Step, prepare_careful: Callable[[], Step], flags: int = 0) -> None:
        self.fast, self.flags, self._prepare_careful = fast, flags, prepare_careful

    @setup_property
    def careful(self) -> Step:
        return self._prepare_careful()

    def run(self, *arrays: Any) -> int:
        if self.flags:
            arrays += (zeros(self.flags, UINT8),)
        status = self.fast(*arrays)
        return self.careful(*arrays) if status & REDO else status
