"""Compiling and launching a kernel."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, NamedTuple, TypeVar

import cupy

from megarray.arrays import Array
from megarray.cuda.arguments import TooLarge, argument, by_value, narrow
from megarray.cuda.memory import Table, dense
from megarray.cuda.sources import OPTIONS, source
from megarray.plans.base import Kernel, Plan
from megarray.plans.qparams import QParams
from megarray.sizes import ceil_div

BLOCK_THREADS = 256
WARP_LANES = 32

P = TypeVar("P", bound=Plan)


@cache
def compiled(file: str, name: str) -> Any:
    """The RawKernel of one template instance."""
    module = cupy.RawModule(code=source(file), options=OPTIONS, name_expressions=[name])
    return module.get_function(name)


class Launch:
    """A kernel with its grid and its last arguments. Call it with the first ones."""

    def __init__(
        self, file: str, name: str, threads: int, *constants: Any, block: int = BLOCK_THREADS
    ) -> None:
        self._grid, self._block = (narrow(ceil_div(threads, block)),), (block,)
        self._constants = tuple(by_value(argument(value)) for value in constants)
        self._kernel = compiled(file, name)

    def __call__(self, *arguments: Any) -> None:
        self._kernel(self._grid, self._block, arguments + self._constants)


class OnePass(NamedTuple):
    """A kernel that takes the operand, the result, any ``tables``, and any ``numbers``."""

    launch: Launch
    tables: Sequence[Table | None] = ()
    numbers: Callable[[QParams], Array] | None = None

    def write(self, out: Array, qparams: QParams, x: Array) -> None:
        launch, tables, numbers = self
        arguments = [table and table() for table in tables] if tables else []
        if numbers:
            arguments.append(qparams.derived(numbers))
        launch(dense(x), out, *arguments)


def where_it_fits(prepare: Callable[[P], Kernel | None]) -> Callable[[P, int], Kernel | None]:
    """Make a family's ``prepare``, which leaves sizes past a kernel's indices to the array API."""

    @wraps(prepare)
    def guarded(plan: P, threads: int) -> Kernel | None:
        try:
            return prepare(plan)
        except TooLarge:
            return None

    return guarded
