"""What public functions do for PyTorch: keep channels last, and appear in traced graphs."""

from collections.abc import Callable, Mapping
from functools import wraps
from sys import modules
from typing import Any, ParamSpec, TypeVar

from numpy import ndarray

from megarray.dispatch import Operator
from megarray.interop.pytorch import RecordingError, is_compiling, uncompiled
from megarray.quantized import QuantizedArray
from megarray.tensors import channels_last
from megarray.tensors.entries import ENTRIES, Entry

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _recorded(op: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """The result of the custom operator, or None for a call that it cannot express."""
    from megarray.tensors import library

    arguments = ENTRIES[op].named(args, kwargs)
    return library.record(op, arguments) if arguments else None


def torch_aware(
    operator: Operator, images: tuple[str, ...] = ()
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Decorate the public function of ``operator``.

    ``images`` names the arguments that end in (C, H, W) when the first is an NCHW batch. Only an
    operator that names some keeps channels last.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        op, operands = function.__name__, tuple(role.name for role in operator.roles)
        entry = ENTRIES[op] = Entry.of(function, operands, images)
        first = entry.positional[0]

        @wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            if "torch._dynamo" in modules and is_compiling():
                result = _recorded(op, args, kwargs)
                return uncompiled(public)(*args, **kwargs) if result is None else result
            lead = args[0] if args else kwargs.get(first)
            if type(lead.values if type(lead) is QuantizedArray else lead) is ndarray:
                return function(*args, **kwargs) if kwargs else function(*args)
            try:
                if images and channels_last.holds(lead) and (named := entry.named(args, kwargs)):
                    return channels_last.call(entry, named)
                return function(*args, **kwargs)
            except RecordingError as error:
                refusal = error
            if (result := _recorded(op, args, kwargs)) is None:
                raise refusal
            return result

        return public

    return decorate
