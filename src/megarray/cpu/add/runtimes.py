"""The sums of ``formulas.runtimes``, in fewer instructions. LiteRT's is estimated in float32."""

import math

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, Array
from megarray.cpu.common import ties
from megarray.cpu.epilogue.levels import Narrower
from megarray.cpu.epilogue.store import NUMBERS, OUT, RESIDUAL
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.runtime import Call
from megarray.formulas.runtimes import added, float_sum
from megarray.plans.activations import IDENTITY
from megarray.plans.add import AddFactors, AddPlan
from megarray.plans.products import Epilogue
from megarray.plans.qparams import QParams

FACTORS = len(AddFactors._fields)  # The numbers of the estimate follow these.
A_GAIN, B_GAIN, OFFSET, MARGIN = range(FACTORS, FACTORS + 4)
# In last places, the estimate errs by at most so much, and so much more for each unit of the gains.
FIXED_ERROR, ERROR_PER_GAIN = 0.75, 0.6


def runtime_numbers(plan: AddPlan, qparams: QParams) -> Array:
    gains = [scale / qparams.out_scale for scale in (qparams.scale, qparams.residual_scale)]
    error = FIXED_ERROR + ERROR_PER_GAIN * sum(gains)
    margin = 2 ** min(math.frexp(error)[1], ties.FRACTION_BITS - 1)
    offset = ties.offset(qparams.out_zero_point, margin=margin)
    return np.array([*plan.factors(qparams), *gains, offset, margin], FLOAT64)


class RuntimeSum:
    """Adds and stores levels. Make it once, before the kernel's tasks."""

    def __init__(self, xp: Lanes, call: Call, epilogue: Epilogue) -> None:
        self._xp, self._encoding = xp, (encoding := epilogue.encoding)
        self._out, self._b = (call.array(i, encoding.dtype) for i in (OUT, RESIDUAL))
        numbers = [call.array(NUMBERS, FLOAT64).load(i) for i in range(MARGIN + 1)]
        dtype = INT32 if encoding.runtime == "litert" else FLOAT32
        self._factors = factors = AddFactors(*(xp.astype(x, dtype) for x in numbers[:FACTORS]))
        self._line = [xp.astype(numbers[i], FLOAT32) for i in (A_GAIN, B_GAIN, OFFSET)]
        self._margin = xp.astype(numbers[MARGIN], INT32)
        is_full = epilogue.activation == IDENTITY
        self._narrow = Narrower(xp, encoding.dtype, factors.low, factors.high, is_full)

    def _estimated(self, a: Value, b: Value) -> Value:
        xp, factors, (a_gain, b_gain, offset) = self._xp, self._factors, self._line
        a_steps, b_steps = (
            xp.astype(xp.astype(x, INT32) - zero, FLOAT32)
            for x, zero in ((a, factors.a_zero), (b, factors.b_zero))
        )
        wide = AddFactors(*map(xp.index, factors))
        estimate = xp.fma(a_steps, a_gain, b_steps * b_gain) + offset
        return self._narrow.estimated(
            estimate, lambda: added(xp, a, b, self._encoding, wide), self._margin
        )

    def __call__(self, at: Value, a: Value, count: Value | None) -> None:
        xp, b = self._xp, self._b.load(at, a.size, count=count)
        if self._encoding.runtime == "litert":
            levels = self._estimated(a, b)
        else:
            fma = (lambda *terms: xp.intrinsic("fma", *terms)) if xp.target.has_fma else None
            levels = self._narrow.nearest(float_sum(xp, a, b, self._factors, fma))
        self._out.store(at, levels, count=count)
