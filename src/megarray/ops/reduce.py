"""``reduce`` and its shorthands."""

import math
from typing import Any

from megarray.arrays import FLOAT64, INT64, UINT64, Array, DType, is_float
from megarray.dispatch import Operator, call
from megarray.plans.base import Requested, Spec
from megarray.plans.encoding import Encoding, magnitude_of
from megarray.plans.reduce import MODES, ExtremesPlan, ReducePlan
from megarray.quantized import ElementType, QScheme, storage_dtype
from megarray.tensors import torch_aware
from megarray.validation import checks, runtimes

Axis = int | tuple[int, ...] | None


def _axes(op: str, axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    given = axis if isinstance(axis, tuple) else (axis,)
    axes = {int(a) % ndim for a in given if checks.is_whole(a) and -ndim <= a < ndim}
    if len(axes) != len(given):
        raise ValueError(
            f"{op}: axis must be None, or distinct integers from {-ndim} to {ndim - 1} for an "
            f"input with {ndim} axes; got {axis!r}"
        )
    return tuple(sorted(axes))


def _default_type(op: str, mode: str, inp: Spec) -> ElementType:
    if mode in ("min", "max") or is_float(inp.dtype):
        return inp.element
    if inp.scheme is None:
        return FLOAT64 if mode == "mean" else UINT64 if inp.dtype.kind == "u" else INT64
    if mode in ("sum_sqr", "product"):
        raise TypeError(
            f"{op}: the {mode} of a quantized inp has no natural scale; "
            f"give reduce() an out_dtype, such as float32"
        )
    return inp.scheme if mode == "mean" else QScheme("qint32")


def _largest_total(mode: str, inp: Spec, count: int) -> int:
    """A bound on an integer total, or else some number past 64 bits."""
    if is_float(inp.dtype) or mode in ("min", "max"):
        return 0
    each = inp.scheme.magnitude if inp.scheme else magnitude_of(inp.dtype)
    if mode == "product":
        return each ** int(count if count < 65 else 65)
    return count * each * each if mode == "sum_sqr" else count * each


def _arithmetic(mode: str, inp: Spec, out: ElementType, largest: int) -> tuple[DType, bool]:
    """A plan's ``accumulator`` and ``may_wrap``."""
    if mode in ("min", "max"):
        return inp.dtype, False
    if is_float(inp.dtype) or (mode == "product" and inp.scheme is not None):
        return FLOAT64, False
    unsigned = inp.dtype.kind == "u" and inp.scheme is None
    exact = UINT64 if unsigned and (storage_dtype(out).kind == "u" or largest >= 2**63) else INT64
    may_wrap = largest > Encoding.of(exact).high
    if mode in ("sum_sqr", "product") and (isinstance(out, QScheme) or is_float(out)):
        # Nothing cancels, so floats are accurate enough.
        return FLOAT64 if may_wrap or mode == "product" else exact, False
    return FLOAT64 if may_wrap and mode == "product" else exact, may_wrap


def _keepdims(op: str, keepdims: Any) -> bool:
    try:
        return checks.flag(op, "keepdims", keepdims)
    except TypeError as error:
        raise TypeError(f"{error}; to choose the result's type, give reduce() out_dtype=") from None


def plan_reduce(
    op: str, mode: Any, axis: Any, keepdims: Any, out_dtype: Any, inp: Spec
) -> ReducePlan:
    mode = checks.option(op, "mode", mode, MODES)
    if inp.dtype.kind != "b":
        checks.numeric(op, "inp", inp)
    checks.per_tensor(op, "inp", inp)
    axes, keepdims = _axes(op, axis, len(inp.shape)), _keepdims(op, keepdims)
    out = _default_type(op, mode, inp) if out_dtype is None else checks.result_type(op, out_dtype)
    integer_result = not isinstance(out, QScheme) and not is_float(out)
    if inp.scheme is not None and integer_result and mode == "product":
        raise TypeError(f"{op}: out_dtype must be float or quantized for this product, got {out}")
    count = math.prod(inp.shape[a] for a in axes)
    has_nan = not isinstance(out, QScheme) and is_float(out)
    if not count and (mode in ("min", "max") or (mode == "mean" and not has_nan)):
        raise ValueError(
            f"{op}: inp has shape {inp.shape}, and no elements have no {mode}; "
            f"reduce along an axis that is not empty"
        )
    largest = _largest_total(mode, inp, count)
    accumulator, may_wrap = _arithmetic(mode, inp, out, largest)
    shape = [1 if a in axes else n for a, n in enumerate(inp.shape) if keepdims or a not in axes]
    if isinstance(out_dtype, Requested):
        _, same_scale, same_type = out_dtype
    else:
        same_scale = isinstance(out, QScheme)
        same_type = out == inp.scheme if same_scale else not inp.scheme and out == inp.dtype
    if isinstance(out, QScheme) and out.runtime and mode == "mean":
        runtimes.check_kinds(op, out, inp=inp)
    elif not (mode in ("min", "max") and same_type):
        runtimes.refuse(op, out, f"this {mode}")
    return ReducePlan(
        out_shape=tuple(shape),
        out_type=out,
        shape=inp.shape,
        dtype=inp.dtype,
        scheme=inp.scheme,
        axes=axes,
        mode=mode,
        accumulator=accumulator,
        may_wrap=may_wrap,
        must_fit=out_dtype is None and mode != "mean" and largest > Encoding.of(out).high,
        operator=op,
        same_scale=same_scale,
        same_type=same_type,
    )


def plan_extremes(op: str, axes: Axis, inp: Spec) -> ExtremesPlan:
    """The minimum and the maximum along ``axes``, as float64."""
    low = plan_reduce(op, "min", axes, False, FLOAT64, inp)
    return ExtremesPlan(**{**vars(low), "out_shape": (2, *low.out_shape)})


REDUCE, SUM, MEAN, PROD, MIN, MAX = (
    Operator(op, ("inp",), plan_reduce) for op in ("reduce", "sum", "mean", "prod", "min", "max")
)


@torch_aware(REDUCE)
def reduce(
    inp: Array,
    mode: str,
    axis: Axis = None,
    keepdims: bool = False,
    *,
    out_dtype: Any = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """Reduce ``axis`` (by default all) by "sum", "sum_sqr", "product", "mean", "min" or "max".

    Floats keep their type, with pairwise accuracy along any axis; NaN propagates. Integers sum to
    int64 or uint64 and average to float64. A quantized sum is exact, as ``qint32``. An integer
    result that does not fit is an ``OverflowError``. ``out_dtype`` converts the true result once:
    an integer or quantized type saturates.

    >>> reduce(np.array([[3, 4], [100, 100]], np.int8), "sum_sqr", axis=1)
    array([   25, 20000])
    """
    return call(REDUCE, ("reduce", mode, axis, keepdims, out_dtype), (inp,), out, device)


@torch_aware(SUM)
def sum(
    inp: Array,
    axis: Axis = None,
    keepdims: bool = False,
    *,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The sum along ``axis``: ``reduce(inp, "sum", axis, keepdims)``."""
    return call(SUM, ("sum", "sum", axis, keepdims, None), (inp,), out, device)


@torch_aware(MEAN)
def mean(
    inp: Array,
    axis: Axis = None,
    keepdims: bool = False,
    *,
    out_dtype: Any = None,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The mean along ``axis``: ``reduce(inp, "mean", axis, keepdims, out_dtype=out_dtype)``."""
    return call(MEAN, ("mean", "mean", axis, keepdims, out_dtype), (inp,), out, device)


@torch_aware(PROD)
def prod(
    inp: Array,
    axis: Axis = None,
    keepdims: bool = False,
    *,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The product along ``axis``: ``reduce(inp, "product", axis, keepdims)``."""
    return call(PROD, ("prod", "product", axis, keepdims, None), (inp,), out, device)


@torch_aware(MIN)
def min(
    inp: Array,
    axis: Axis = None,
    keepdims: bool = False,
    *,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The minimum along ``axis``: ``reduce(inp, "min", axis, keepdims)``."""
    return call(MIN, ("min", "min", axis, keepdims, None), (inp,), out, device)


@torch_aware(MAX)
def max(
    inp: Array,
    axis: Axis = None,
    keepdims: bool = False,
    *,
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The maximum along ``axis``: ``reduce(inp, "max", axis, keepdims)``."""
    return call(MAX, ("max", "max", axis, keepdims, None), (inp,), out, device)
