"""Functions of plain values, which ``torch.compile`` runs once instead of tracing them."""

import hashlib
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
SCALARS = (bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


def constant(function: Function) -> Function:
    """Have ``torch.compile`` call ``function`` while it traces. It must return plain values."""
    mark: Any = torch.compiler.assume_constant_result
    return mark(function)


class _Kept:
    """Dynamo mishandles an object that a constant function returns, but not one that it names."""


KEPT = _Kept()


def name_of(value: Any) -> str:
    """An identifier that follows from what ``value`` holds."""
    return f"_{hashlib.sha256(pickle.dumps(value)).hexdigest()}"


def keep(value: Any) -> str:
    """The name of an attribute of ``KEPT`` that equals ``value``."""
    vars(KEPT).setdefault(name := name_of(value), value)
    return name


@constant
def _run_once(function: Callable[..., Any], arguments: tuple[Any, ...]) -> str:
    return keep(function(*arguments))


def _is_plain(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        return all(_is_plain(entry) for entry in x)
    return x is None or isinstance(x, (str, *SCALARS))


def _guarded(x: Any) -> Any:
    if isinstance(x, (list, tuple)):
        return tuple(_guarded(entry) for entry in x)
    return guard_scalar(x) if isinstance(x, SCALARS) else x


def folded(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    """``function(*arguments)``, which is a constant of the graph unless an argument is an array."""
    if _is_plain(arguments):
        return getattr(KEPT, _run_once(function, _guarded(arguments)))
    return function(*arguments)
