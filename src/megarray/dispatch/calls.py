"""The road of every call: describe the operands, look up the prepared call, and run it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy import ndarray  # Python is slow to find a name in a module that has ``__getattr__``.

from megarray import config, devices, interop
from megarray.arrays import is_real
from megarray.devices import HOST
from megarray.dispatch import gpu
from megarray.dispatch.abstract import abstract_result
from megarray.dispatch.cache import RECENT, Options, Validated, check_roles, prepare
from megarray.dispatch.operands import Operand
from megarray.dispatch.operators import Operator
from megarray.dispatch.options import frozen
from megarray.dispatch.outputs import Output, checked_output, write_on_host
from megarray.dispatch.placement import (
    foreign_streams,
    leading_operand,
    move_operand,
    resolve_place,
)
from megarray.interop import pytorch
from megarray.locks import SETUP_LOCK
from megarray.prepacked import Prepacked
from megarray.quantized import QuantizedArray, typed


def call(
    operator: Operator, options: Options, operands: Sequence[Any], out: Any, device: Any
) -> Any:
    """Run ``operator``.

    This is the whole cost of a small call, so it is a flat shortcut for NumPy arrays, lists,
    ordinary tensors and CuPy arrays. It leaves all else to ``_call_anywhere``.
    """
    settings = config.current()
    if device is None:
        device = settings.device
    arrays = [*operands]
    entries: list[Any] = []
    gives_tensor, on_gpu = False, 0
    for operand in operands:
        if operand is None:
            entries.append(None)
        elif type(operand) is ndarray:
            entries.append((operand.shape, operand.dtype, None, False))
        elif (packed := type(operand) is Prepacked) and operand.host_signature:
            entries.append(operand.host_signature)
        else:
            values, qtype = operand, None
            if packed:
                values, qtype = operand.stored, operand.qtype
            elif type(operand) is QuantizedArray:
                values, qtype = operand.values, operand.qtype
                arrays[len(entries)] = values
            if type(values) is ndarray:
                pass
            elif type(values) is gpu.array_type:
                on_gpu |= gpu.WEIGHTS if packed else gpu.ARRAYS
            else:
                if gpu.array_type and getattr(values, "is_cuda", None) is True:
                    on_gpu |= gpu.TENSORS
                    values = pytorch.gpu_view(values)
                else:
                    roles, index = operator.roles, len(entries)
                    role = roles[index if index < len(roles) else -1]
                    if type(operand) is list:
                        values = interop.from_sequence(operator.name, role.name, values)
                    else:
                        values = None if packed else pytorch.host_view(values)
                        gives_tensor = gives_tensor or not role.small
                if values is None:
                    return _call_anywhere(operator, options, operands, out, device, settings)
                if not packed:
                    arrays[len(entries)] = values
            entries.append((values.shape, values.dtype, qtype, packed))
    signature = tuple(operator.without_sizes(options, entries) if operator.height_axes else entries)
    if on_gpu or (device is not None and device != "cpu"):
        if on_gpu and not gives_tensor:
            result = gpu.repeated_call(
                operator, options, signature, arrays, out, device, settings, on_gpu
            )
            if result is not None:
                return result
        return _call_anywhere(operator, options, operands, out, device, settings)
    try:
        prepared = RECENT.get((operator, options, signature, HOST, settings))
    except TypeError:  # An option, such as a list, has no hash.
        prepared = None
    if prepared is None:
        if not all(is_real(entry[1]) for entry in signature if entry):
            return _call_anywhere(operator, options, operands, out, device, settings)
        prepared = prepare(operator, options, signature, HOST, settings)
    if out is None:
        prepared.write(result := prepared.empty(), prepared.qparams, *arrays)
        if gives_tensor:
            result = pytorch.from_host(result)
        return result if prepared.qtype is None else typed(result, prepared.qtype)
    if write_on_host(prepared, out, arrays, gives_tensor):
        return out
    return _call_anywhere(operator, options, operands, out, device, settings)


def _call_anywhere(
    operator: Operator,
    options: Options,
    arguments: Sequence[Any],
    out: Any,
    device: Any,
    settings: config.Settings,
) -> Any:
    """Run ``operator`` on arrays of any kind, on any device."""
    op, roles = operator.name, operator.roles_of(len(arguments))
    device = None if device is None else config.checked_device(op, device)
    operands = [
        None if x is None else Operand.of(op, role, x)
        for role, x in zip(roles, arguments, strict=True)
    ]
    if any(x and type(x.values) is interop.Abstract for x in operands):
        return abstract_result(operator, options, operands, device or "cpu")
    signature = tuple(operator.without_sizes(options, [x and x.signature for x in operands]))
    if any(x is None and not role.optional for role, x in zip(roles, operands, strict=True)):
        check_roles(operator, signature)  # This raises, as no place can be found without it.
    if out is not None and not isinstance(out, Output):
        out = checked_output(op, out, zip([role.name for role in roles], arguments, strict=True))
    if any(x and x.adapter.lazy for x in operands):
        with SETUP_LOCK:
            from megarray.dispatch.chunks import deferred

        _, _, plan, qparams, qtype = Validated.of(operator, frozen(op, options), signature)
        return typed(
            deferred(op, roles, plan, qparams, operands, settings._replace(device=device)), qtype
        )

    leader = leading_operand(operands)
    place = resolve_place(op, operands, leader.adapter, device)
    streams = foreign_streams(operands, leader.adapter, place)
    with leader.adapter.context(op, place), gpu.context(op, place):
        arrays = [move_operand(op, x, place) for x in operands]
        try:
            prepared = RECENT.get((operator, options, signature, place, settings))
        except TypeError:
            prepared = None
        prepared = prepared or prepare(operator, options, signature, place, settings)
        with devices.ordered_with(streams):
            if out is not None:
                return out.fill(prepared, arrays, leader, place)
            run = partial(prepared.result, leader.values, arrays)
            return typed(leader.adapter.produce(op, run, place, leader.values), prepared.qtype)
