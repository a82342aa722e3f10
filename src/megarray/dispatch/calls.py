"""The road of every call: describe the operands, look up the plan and its kernel, and run it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from array_api_compat import is_dask_array

from megarray import config, guests, tensors
from megarray.arrays import Array, numpy_dtype
from megarray.devices import HOST, Place
from megarray.dispatch import backends
from megarray.dispatch.chunks import deferred
from megarray.dispatch.operands import as_operand, values_of
from megarray.dispatch.options import frozen
from megarray.dispatch.routing import SMALL, brought, guest_of, settled
from megarray.locks import SETUP_LOCK
from megarray.plans.base import Plan, Spec
from megarray.prepacked import Prepacked
from megarray.quantized import QuantizedArray, QuantizedType, typed

MAX_PLANS = 1024
MAX_RESULT_BYTES = 2**46
TRIAL_BYTES = 2**26  # room for a larger result is tried before a kernel is prepared for it
WEIGHTS = ("weight", "inp2")
OPTIONAL = ("bias", "residual", "mat_idx")
NATIVE_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))

# For each operand: its shape, dtype and quantized type, and whether it is prepacked.
Signature = tuple[tuple[Any, ...] | None, ...]
Prepared = tuple[Callable[..., Array], QuantizedType | None]


@dataclass(frozen=True, eq=False)
class Operator:
    """A public function's name, its operands' names, and its validation.

    The last of ``operands`` stands for all further ones. ``planner`` takes a ``Spec`` (or None)
    for each operand, after the options.
    """

    name: str
    operands: tuple[str, ...]
    planner: Callable[..., Plan]


def _planned(operator: Operator, options: tuple[Any, ...], signature: Signature) -> Plan:
    op = operator.name
    for name, entry in zip(_names(operator, len(signature)), signature, strict=True):
        if entry is None and name not in OPTIONAL:
            raise TypeError(f"{op}: {name} must be an array, got None")
        if entry is not None and entry[3] and name not in WEIGHTS:
            raise TypeError(
                f"{op}: {name} must not be prepacked; only conv2d's weight and inp2 may"
            )
    return operator.planner(*options, *[entry and Spec(*entry[:3]) for entry in signature])


def _check_room(op: str, plan: Plan, place: Place) -> None:
    """Refuse an impossible result before a kernel builds tables that grow with it."""
    if math.prod(filter(None, plan.out_shape)) * plan.out_dtype.itemsize > MAX_RESULT_BYTES:
        raise ValueError(
            f"{op}: a result of shape {plan.out_shape} would pass the limit of "
            f"{MAX_RESULT_BYTES >> 40} TiB; ask for a smaller one"
        )
    nbytes = math.prod(plan.out_shape) * plan.out_dtype.itemsize
    if place == HOST and nbytes > TRIAL_BYTES:
        try:
            np.empty(nbytes, np.uint8)  # reserves addresses, and touches no page
        except MemoryError:
            raise MemoryError(
                f"{op}: a result of shape {plan.out_shape} needs {nbytes / 2**30:.1f} GiB, more "
                f"than this process can have; ask for a smaller one, or pass a Dask array"
            ) from None


class _MutableOption(TypeError):
    """An option, such as a tensor, has a hash that does not follow its values."""


@lru_cache(maxsize=MAX_PLANS)
def prepared(
    operator: Operator,
    options: tuple[Any, ...],
    signature: Signature,
    place: Place,
    settings: config.Settings,
) -> Prepared:
    """Validate a call and choose its kernel. Returns that and the result's quantized type."""
    plain_options = frozen(operator.name, options)
    if hash(plain_options) != hash(options):
        raise _MutableOption
    plan = _planned(operator, plain_options, signature)
    _check_room(operator.name, plan, place)
    with SETUP_LOCK:
        kernel = backends.select(plan, place, settings.threads, settings.kernels)
    return kernel.run, plan.out_type if isinstance(plan.out_type, QuantizedType) else None


def _lookup(
    operator: Operator,
    options: tuple[Any, ...],
    signature: Signature,
    place: Place,
    settings: config.Settings,
) -> Prepared:
    try:
        return prepared(operator, options, signature, place, settings)
    except TypeError:  # the options are no fit key, or else the second try raises this again
        pass
    return prepared(operator, frozen(operator.name, options), signature, place, settings)


def call(operator: Operator, options: tuple[Any, ...], operands: Sequence[Any], device: Any) -> Any:
    """Run ``operator``. This is the whole cost of a small call on the CPU, so it is flat."""
    settings = config.current()
    if device is None:
        device = settings.device
    if device is not None and device != "cpu":
        return _call_anywhere(operator, options, operands, device, settings)
    arrays: list[Any] = []
    signature: list[Any] = []
    gives_tensor = False
    for operand in operands:
        kind = type(operand)
        if kind is np.ndarray and (dtype := operand.dtype) in NATIVE_DTYPES:
            signature.append((operand.shape, dtype, None, False))
        elif operand is None:
            signature.append(None)
        else:
            packed = kind is Prepacked
            values, qtype = operand, None
            if packed or kind is QuantizedArray:
                values, qtype = operand.values, operand.qtype
            if type(values) is not np.ndarray and not packed:
                name = operator.operands[min(len(arrays), len(operator.operands) - 1)]
                if kind is list:
                    values = as_operand(operator.name, name, values)
                elif (values := tensors.host_view(values)) is not None and name not in SMALL:
                    gives_tensor = True
            if type(values) is not np.ndarray or values.dtype not in NATIVE_DTYPES:
                return _call_anywhere(operator, options, operands, device, settings)
            signature.append((values.shape, values.dtype, qtype, packed))
            operand = operand if packed else values
        arrays.append(operand)
    run, qtype = _lookup(operator, options, tuple(signature), HOST, settings)
    result = tensors.wrapped(run(*arrays), HOST) if gives_tensor else run(*arrays)
    return result if qtype is None else typed(result, qtype)


def _names(operator: Operator, count: int) -> tuple[str, ...]:
    return operator.operands + operator.operands[-1:] * (count - len(operator.operands))


def _described(operand: Any) -> tuple[Any, ...] | None:
    if operand is None:
        return None
    values = values_of(operand)
    dtype, qtype = values.dtype, None if values is operand else operand.qtype
    if not (isinstance(dtype, np.dtype) and dtype.isnative):
        dtype = numpy_dtype(dtype)
    return tuple(values.shape), dtype, qtype, isinstance(operand, Prepacked)


def _call_anywhere(
    operator: Operator,
    options: tuple[Any, ...],
    operands: Sequence[Any],
    device: Any,
    settings: config.Settings,
) -> Any:
    if tensors.is_compiling():
        return tensors.uncompiled(call)(operator, options, operands, device)
    op, names = operator.name, _names(operator, len(operands))
    device = None if device is None else config.checked_device(op, device)
    operands = [as_operand(op, name, x) for name, x in zip(names, operands, strict=True)]
    signature = tuple(map(_described, operands))
    if any(is_dask_array(values_of(x)) for x in operands):
        plan = _planned(operator, frozen(op, options), signature)
        result = deferred(op, names, plan, operands, settings._replace(device=device))
        return typed(result, plan.out_type)
    guest = guest_of(names, operands)
    place = settled(op, names, operands, device, guest)
    with guests.entered(place, guest):
        operands = [brought(op, name, x, place) for name, x in zip(names, operands, strict=True)]
        run, qtype = _lookup(operator, options, signature, place, settings)
        result = run(*[x.values if isinstance(x, QuantizedArray) else x for x in operands])
        return typed(guests.returned(op, result, place, guest), qtype)
