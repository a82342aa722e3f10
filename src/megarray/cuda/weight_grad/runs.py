"""Adding up the gradients of runs of pixels."""

import math
from typing import NamedTuple

from megarray.arrays import FLOAT64, Array, DType
from megarray.cuda.arguments import narrow
from megarray.cuda.memory import empty
from megarray.cuda.reduce import Reduction
from megarray.cuda.reduce.passes import Extents
from megarray.plans.adjoints import WeightGradPlan
from megarray.plans.qparams import QParams
from megarray.plans.reduce import ReducePlan

UNSCALED = QParams()


class Runs(NamedTuple):
    """Room for the gradients of some runs, and their sum."""

    shape: tuple[int, int]
    dtype: DType
    reduction: Reduction

    @staticmethod
    def of(plan: WeightGradPlan, count: int, dtype: DType, out_dtype: DType) -> "Runs":
        shape = count, narrow(math.prod(plan.out_shape))
        total = ReducePlan(shape[1:], out_dtype, shape, dtype, None, (0,), "sum", FLOAT64)
        return Runs(shape, dtype, Reduction(total, Extents(1, (1, 1, *shape), along=False)))

    def empty(self) -> Array:
        return empty(self.shape, self.dtype)

    def add(self, out: Array, runs: Array) -> None:
        self.reduction.write(out, UNSCALED, runs)
