"""The arithmetic of a reduction: ``formulas.reduction`` as the structs of ``reduce.cu``."""

import numpy as np

from megarray.arrays import FLOAT64, INT32, INT64, UINT64, DType, is_float
from megarray.cuda.arguments import Policy, encoder, guard, rounding, struct
from megarray.cuda.sources import instance
from megarray.formulas.reduction import EXTREMES, Conversion, ReduceScales, identity
from megarray.plans.encoding import compute_dtype_of
from megarray.plans.reduce import ReducePlan
from megarray.plans.runtimes import ARITHMETIC


def total_type(plan: ReducePlan) -> DType:
    """The type of running totals. Integer sums and products are unsigned, so that they may wrap."""
    dtype = plan.accumulator
    if is_float(dtype):
        return compute_dtype_of(dtype)
    if plan.mode not in EXTREMES:
        return UINT64
    return INT32 if dtype.itemsize < 4 else INT64 if plan.scheme else dtype


def _part_type(plan: ReducePlan) -> DType:
    """The narrowest type that serves for a total of up to 64 elements."""
    if plan.mode in (*EXTREMES, "product"):
        return total_type(plan)
    if is_float(plan.dtype):
        return compute_dtype_of(plan.dtype, plan.out_dtype)
    small = plan.dtype.itemsize <= (1 if plan.mode == "sum_sqr" else 2)
    return INT32 if small else total_type(plan)


def steps(plan: ReducePlan, scales: ReduceScales, first: bool) -> Policy:
    """The ``Steps`` of the first pass, or of a later one, which only combines totals."""
    total = total_type(plan)
    part, quantized = _part_type(plan) if first else total, first and plan.scheme is not None
    mode = "sum" if plan.mode == "mean" or (plan.mode == "sum_sqr" and not first) else plan.mode
    guarded = first and plan.may_wrap and mode != "product"
    return Policy(
        instance("Steps", f"Reduction::{mode}", part, total, quantized, guarded),
        struct(
            identity=total.type(identity(mode, total)),
            zero=part.type(scales.zero_point),
            scale=part.type(scales.scale if is_float(part) else 1),
            guard=guard(plan.dtype, plan.safe_magnitude if guarded else 0),
        ),
    )


def keeping(plan: ReducePlan) -> Policy:
    """How a pass that is not the last stores a total."""
    return Policy(instance("KeepTotal", total_type(plan)), struct(unused=0))


def converting(plan: ReducePlan, scales: ReduceScales) -> Policy:
    """How the last pass stores a total."""
    conversion, mean = Conversion.of(plan), plan.mode == "mean"
    encoding = conversion.encoding
    if plan.runtime:
        arithmetic, zero = ARITHMETIC[plan.runtime], scales.out_zero_point
        numbers = scales.scale, scales.shift, encoding.low - zero, encoding.high - zero, zero
        name = instance("RuntimeMean", encoding.dtype, arithmetic)
        return Policy(name, struct(scales=np.array(numbers, arithmetic)))
    exact = total_type(plan) if plan.mode in EXTREMES else plan.accumulator
    if conversion.keeps_units and encoding.scaled:
        limits = {"zero": scales.out_zero_point, "low": encoding.low, "high": encoding.high}
        return Policy(
            instance("LevelOfTotal", encoding.dtype, rounding(encoding), mean),
            struct(count=np.int64(plan.count), **{k: np.int64(v) for k, v in limits.items()}),
        )
    if conversion.keeps_units:
        name = instance("IntegerOfTotal", encoding.dtype, exact, mean)
        return Policy(name, struct(count=np.int64(plan.count)))
    unit = {"product": 1.0, "sum_sqr": scales.scale * scales.scale}.get(plan.mode, scales.scale)
    encode = encoder(encoding, FLOAT64, scales.out_scale, scales.out_zero_point)
    return Policy(
        instance("EncodeTotal", encode.name, exact, mean),
        struct(
            count=np.float64(plan.count),
            unit=np.float64(unit),
            encode=encode.value,
            integers=conversion.integers and plan.mode == "product",
        ),
    )
