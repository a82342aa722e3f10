"""The road of every call: describe the operands, look up the plan and its kernel, and run it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from megarray import backends, config
from megarray.arrays import Array, numpy_dtype
from megarray.devices import HOST, Place, activated
from megarray.locks import SETUP_LOCK
from megarray.ops.operands import frozen, gather, values_of
from megarray.plans.base import Plan, Spec
from megarray.prepacked import Prepacked
from megarray.quantized import QuantizedArray, QuantizedType, typed

MAX_PLANS = 1024
MAX_RESULT_BYTES = 2**46
WEIGHTS = ("weight", "inp2")
OPTIONAL = ("bias", "residual", "mat_idx")
NATIVE_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))

Signature = tuple[tuple[Any, ...] | None, ...]
Prepared = tuple[Callable[..., Array], QuantizedType | None]


@dataclass(frozen=True, eq=False)
class Operator:
    """A public function's name, its operands' names, and its validation.

    ``planner`` takes a ``Spec`` (or None) for each operand, after the options.
    """

    name: str
    operands: tuple[str, ...]
    planner: Callable[..., Plan]


@lru_cache(maxsize=MAX_PLANS)
def prepared(
    operator: Operator,
    options: tuple[Any, ...],
    signature: Signature,
    place: Place,
    settings: config.Settings,
) -> Prepared:
    """Validate a call and choose its kernel. Returns that and the result's quantized type."""
    op = operator.name
    for name, entry in zip(operator.operands, signature, strict=False):
        if entry is None and name not in OPTIONAL:
            raise TypeError(f"{op}: {name} must be an array, got None")
        if entry is not None and entry[3] and name not in WEIGHTS:
            raise TypeError(
                f"{op}: {name} must not be prepacked; only conv2d's weight and inp2 may"
            )
    specs = [entry and Spec(*entry[:3]) for entry in signature]
    plan = operator.planner(*frozen(op, options), *specs)
    if math.prod(filter(None, plan.out_shape)) * plan.out_dtype.itemsize > MAX_RESULT_BYTES:
        raise ValueError(
            f"{op}: a result of shape {plan.out_shape} would pass the limit of "
            f"{MAX_RESULT_BYTES >> 40} TiB; ask for a smaller one"
        )
    with SETUP_LOCK:
        kernel = backends.select(plan, place, settings.threads, settings.kernels)
    return kernel.run, plan.out_type if isinstance(plan.out_type, QuantizedType) else None


def _lookup(operator: Operator, options: tuple[Any, ...], *rest: Any) -> Prepared:
    try:
        hash(options)
    except TypeError:
        options = frozen(operator.name, options)
    return prepared(operator, options, *rest)


def call(operator: Operator, options: tuple[Any, ...], operands: Sequence[Any], device: Any) -> Any:
    """Run ``operator``. This is the whole cost of a small call on NumPy arrays, so it is flat."""
    settings = config.current()
    if device is not None or settings.device is not None:
        return _call_anywhere(operator, options, operands, device, settings)
    arrays: list[Any] = []
    signature: list[Any] = []
    for operand in operands:
        kind = type(operand)
        if kind is np.ndarray and (dtype := operand.dtype) in NATIVE_DTYPES:
            signature.append((operand.shape, dtype, None, False))
        elif operand is None:
            signature.append(None)
        elif (
            (kind is Prepacked or kind is QuantizedArray)
            and type(values := operand.values) is np.ndarray
            and values.dtype in NATIVE_DTYPES
        ):
            signature.append((values.shape, values.dtype, operand.qtype, kind is Prepacked))
            operand = operand if kind is Prepacked else values
        else:
            return _call_anywhere(operator, options, operands, device, settings)
        arrays.append(operand)
    run, qtype = _lookup(operator, options, tuple(signature), HOST, settings)
    return run(*arrays) if qtype is None else typed(run(*arrays), qtype)


def _described(operand: Any) -> tuple[Any, ...] | None:
    if operand is None:
        return None
    values, qtype = values_of(operand), getattr(operand, "qtype", None)
    return tuple(values.shape), numpy_dtype(values.dtype), qtype, isinstance(operand, Prepacked)


def _call_anywhere(
    operator: Operator,
    options: tuple[Any, ...],
    operands: Sequence[Any],
    device: Any,
    settings: config.Settings,
) -> Any:
    op = operator.name
    device = settings.device if device is None else config.checked_device(op, device)
    operands, place = gather(op, operator.operands, operands, device)
    arrays = [x.values if isinstance(x, QuantizedArray) else x for x in operands]
    with activated(place):
        run, qtype = _lookup(operator, options, tuple(map(_described, operands)), place, settings)
        return typed(run(*arrays), qtype)
