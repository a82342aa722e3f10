"""The road of every call: describe the operands, look up the plan and its kernel, and run it."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from megarray import config, devices, interop
from megarray.arrays import REAL_DTYPES, Array
from megarray.devices import HOST, Place
from megarray.dispatch import backends
from megarray.dispatch.operands import Operand
from megarray.dispatch.operators import Operator
from megarray.dispatch.options import frozen
from megarray.dispatch.placement import (
    foreign_streams,
    leading_operand,
    move_operand,
    resolve_place,
)
from megarray.interop import pytorch
from megarray.locks import SETUP_LOCK
from megarray.plans.base import Plan, Spec
from megarray.prepacked import Prepacked
from megarray.quantized import QuantizedArray, QuantizedType, typed

MAX_PLANS = 1024
MAX_RESULT_BYTES = 2**46
TRIAL_BYTES = 2**26  # room for a larger result is tried before a kernel is prepared for it

# For each operand: its shape, dtype and quantized type, and whether it is prepacked.
Signature = tuple[tuple[Any, ...] | None, ...]
Prepared = tuple[Callable[..., Array], QuantizedType | None]


def _check_roles(operator: Operator, signature: Signature) -> None:
    op = operator.name
    for role, entry in zip(operator.roles_of(len(signature)), signature, strict=True):
        if entry is None:
            if not role.optional:
                raise TypeError(f"{op}: {role.name} must be an array, got None")
            continue
        shape, dtype, qtype, is_prepacked = entry
        if is_prepacked and not role.weight:
            raise TypeError(f"{op}: {role.name} must not be prepacked; only a weight may be")
        if qtype is not None:  # its values may have been reshaped or retyped in place
            qtype.check_values(op, f"{role.name}.values", shape, dtype)


def _planned(operator: Operator, options: tuple[Any, ...], signature: Signature) -> Plan:
    _check_roles(operator, signature)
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
    """Run ``operator``.

    This is the whole cost of a small call on the CPU, so it is a flat shortcut for NumPy arrays,
    lists and ordinary CPU tensors. It leaves all else to ``_call_anywhere``.
    """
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
        if kind is np.ndarray and (dtype := operand.dtype) in REAL_DTYPES:
            signature.append((operand.shape, dtype, None, False))
        elif operand is None:
            signature.append(None)
        else:
            packed = kind is Prepacked
            values, qtype = operand, None
            if packed:
                values, qtype = operand.stored, operand.qtype
            elif kind is QuantizedArray:
                values, qtype = operand.values, operand.qtype
            if type(values) is not np.ndarray and not packed:
                roles, index = operator.roles, len(arrays)
                role = roles[index if index < len(roles) else -1]
                if kind is list:
                    values = interop.from_sequence(operator.name, role.name, values)
                elif (values := pytorch.host_view(values)) is not None and not role.small:
                    gives_tensor = True
            if type(values) is not np.ndarray or (dtype := values.dtype) not in REAL_DTYPES:
                return _call_anywhere(operator, options, operands, device, settings)
            signature.append((values.shape, dtype, qtype, packed))
            operand = operand if packed else values
        arrays.append(operand)
    run, qtype = _lookup(operator, options, tuple(signature), HOST, settings)
    result = pytorch.from_host(run(*arrays)) if gives_tensor else run(*arrays)
    return result if qtype is None else typed(result, qtype)


def _call_anywhere(
    operator: Operator,
    options: tuple[Any, ...],
    arguments: Sequence[Any],
    device: Any,
    settings: config.Settings,
) -> Any:
    """Run ``operator`` on arrays of any kind, on any device."""
    if pytorch.is_compiling():
        return pytorch.uncompiled(call)(operator, options, arguments, device)
    op, roles = operator.name, operator.roles_of(len(arguments))
    device = None if device is None else config.checked_device(op, device)
    operands = [
        None if x is None else Operand.of(op, role, x)
        for role, x in zip(roles, arguments, strict=True)
    ]
    signature = tuple([x and x.signature for x in operands])
    if any(x is None and not role.optional for role, x in zip(roles, operands, strict=True)):
        _check_roles(operator, signature)  # raises, as no place can be found without that operand
    if any(x and x.adapter.lazy for x in operands):
        with SETUP_LOCK:
            from megarray.dispatch.chunks import deferred

        plan = _planned(operator, frozen(op, options), signature)
        result = deferred(op, roles, plan, operands, settings._replace(device=device))
        return typed(result, plan.out_type)

    leader = leading_operand(operands)
    place = resolve_place(op, operands, leader.adapter, device)
    streams = foreign_streams(operands, leader.adapter, place)
    with leader.adapter.context(op, place):
        arrays = [move_operand(op, x, place) for x in operands]
        run, qtype = _lookup(operator, options, signature, place, settings)
        with devices.ordered_with(streams):
            result = leader.adapter.produce(op, partial(run, *arrays), place, leader.values)
    return typed(result, qtype)
