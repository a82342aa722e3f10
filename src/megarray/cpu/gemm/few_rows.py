"""Products of a few rows, whose best kernel depends on whether the weight is prepacked.

Packing a plain weight costs more than the blocked product saves. The choice changes no bit: sums of
integers are exact, and floats are summed in the same order.
"""

from collections.abc import Callable
from functools import cache

from megarray.arrays import Array
from megarray.cpu.gemm.arithmetic import arithmetic_of
from megarray.locks import SETUP_LOCK
from megarray.plans.base import Write
from megarray.plans.products import ProductPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import Prepacked

MAX_ROWS = 4
MIN_SIDE = 128  # A smaller weight takes less time than the blocked product's setup.


def multiplies_bytes(plan: ProductPlan) -> bool:
    return arithmetic_of(plan).keeps_zero_points


def gains_by_packing(plan: ProductPlan, rows: int, columns: int) -> bool:
    return multiplies_bytes(plan) and 1 < rows <= MAX_ROWS and min(plan.depth, columns) >= MIN_SIDE


class ByPacking:
    """Runs a ``blocked`` product on a prepacked weight if that fits, and else a ``plain`` one.

    Each is prepared when it is first needed.
    """

    def __init__(self, blocked: Callable[[], Write | None], plain: Callable[[], Write]) -> None:
        @cache
        def chosen(is_packed: bool) -> Write:
            with SETUP_LOCK:
                return (blocked() if is_packed else None) or plain()

        self._chosen = chosen

    def write(self, out: Array, qparams: QParams, left: Array, weight: Array, *rest: Array) -> None:
        self._chosen(type(weight) is Prepacked)(out, qparams, left, weight, *rest)
