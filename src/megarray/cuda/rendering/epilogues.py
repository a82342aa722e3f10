"""The steps after a sum, with their plans' records built from what a C declaration can name."""

from megarray.arrays import FLOAT32, INT32, Array, DType, Namespace, cast
from megarray.formulas import epilogue, runtimes
from megarray.formulas.epilogue import Scales
from megarray.formulas.rounding import clamp
from megarray.plans.add import AddFactors
from megarray.plans.encoding import Encoding
from megarray.plans.products import Epilogue


def before_activation(
    xp: Namespace,
    scaled: bool,
    biased: bool,
    joined: bool,
    total: Array,
    bias: Array,
    residual: Array,
    scales: Scales,
) -> Array:
    """A residual that is not quantized has the scale 1 and the zero point 0."""
    steps = Epilogue(Encoding(total.dtype), total.dtype, scaled, scaled_residual=True)
    addends = bias if biased else None, residual if joined else None
    return epilogue.finish(xp, steps, total, *addends, scales)


def runtime_level(xp: Namespace, arithmetic: DType, total: Array, scales: Scales) -> Array:
    runtime = "onnxruntime" if arithmetic == FLOAT32 else "litert"
    steps = Epilogue(Encoding(INT32, runtime=runtime), arithmetic)
    return epilogue.store(xp, steps, epilogue.finish(xp, steps, total, None, None, scales), scales)


def runtime_sum(xp: Namespace, arithmetic: DType, a: Array, b: Array, factors: AddFactors) -> Array:
    if arithmetic != FLOAT32:
        return runtimes.added(xp, a, b, Encoding(INT32, runtime="litert"), factors)
    level = xp.round(runtimes.float_sum(xp, a, b, factors, xp.fma))
    return cast(xp, clamp(xp, level, factors.low, factors.high), INT32)


def window_mean(
    xp: Namespace, stored: DType, total: Array, count: Array, scale: Array, zero_point: Array
) -> Array:
    return runtimes.window_mean(xp, total, count, Encoding.of(stored), scale, zero_point)
