"""The register tile of both passes: a few registers from each row of a group."""

from collections.abc import Callable
from typing import Any

from megarray.arrays import DType
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.targets import Target

ROWS = 4  # A group has so many. Going down, they share each load.

Totals = list[Any]  # It has a value, or None before the first term, for each register of a block.


def block_elements(target: Target, sums: DType) -> int:
    """The elements of each row that are summed at once. They fill half of the registers."""
    return target.registers // (2 * ROWS) * target.lanes(sums)


def repeated(
    xp: Lanes, start: Any, stop: Value | int, totals: Totals, add: Callable[[Any, Totals], Totals]
) -> Totals:
    """``add`` for each number of a range, which is unrolled if its length is known."""
    if isinstance(stop, int):
        for i in range(start, stop):
            totals = add(i, totals)
        return totals
    variables = [xp.variable(x) for x in totals]
    with xp.loop(start, stop) as number:
        for variable, x in zip(variables, add(number, [v.value for v in variables]), strict=True):
            variable.value = x
    return [variable.value for variable in variables]
