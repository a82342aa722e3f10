"""A list of calls, as a Python function that can be printed and pickled."""

import inspect
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.node import map_aggregate


class Name:
    """A variable of a program. No two of its variables have the same name."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


class Step(NamedTuple):
    result: Name
    function: Any  # PyTorch's operators cannot be pickled, so they go by their names in torch.ops.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def spelled(function: Any) -> Any:
    """A node's target as a step holds it."""
    if isinstance(function, torch._ops.HigherOrderOperator):
        return f"higher_order.{function.name()}"
    return str(function) if isinstance(function, torch._ops.OpOverload) else function


class Program:
    """``run(*inputs)`` makes the calls in turn. It has no state, so threads may share it."""

    def __init__(
        self, inputs: list[Name], constants: dict[Name, Any], steps: list[Step], outputs: list[Any]
    ) -> None:
        self.inputs, self.constants, self.steps, self.outputs = inputs, constants, steps, outputs
        scope = {name.text: value for name, value in constants.items()}
        self.source = self._source(scope)
        exec(compile(self.source, "<frozen model>", "exec"), scope)
        self.run = scope.pop("run")  # A cycle through its globals would keep the weights alive.

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.inputs, self.constants, self.steps, self.outputs)

    def _source(self, scope: dict[str, Any]) -> str:
        """Each result is dropped after its last use, so that its memory is reused while cached."""
        alive, lines = {*self.constants, *_names(self.outputs)}, []
        for result, function, args, kwargs in reversed(self.steps):
            dead = [x for x in dict.fromkeys(_names([args, kwargs, result])) if x not in alive]
            alive.update(dead)
            if isinstance(function, str):
                function = operator.attrgetter(function)(torch.ops)
            elif function.__module__.startswith("megarray."):
                function = inspect.unwrap(function)  # The wrapper does nothing for NumPy arrays.
            words = [_text(x, scope) for x in args]
            words += [f"{key}={_text(x, scope)}" for key, x in kwargs.items()]
            line = f"{result} = {_text(function, scope)}({', '.join(words)})"
            lines.append(line + (f"; del {', '.join(map(repr, dead))}" if dead else ""))
        head = f"def run({', '.join(map(repr, self.inputs))}):"
        return "\n    ".join([head, *reversed(lines), f"return {_text(self.outputs, scope)}"])


def _names(values: Sequence[Any]) -> list[Name]:
    found: list[Any] = []
    map_aggregate(values, found.append)
    return [x for x in found if isinstance(x, Name)]


def _text(x: Any, scope: dict[str, Any]) -> str:
    """An expression for ``x``. What has no literal is put in ``scope``."""
    if isinstance(x, list | tuple):
        items = ", ".join(_text(item, scope) for item in x)
        return f"[{items}]" if isinstance(x, list) else f"({items}{',' * (len(x) == 1)})"
    if x is None or type(x) in (Name, bool, int, str) or (type(x) is float and x - x == 0):
        return repr(x)
    name = getattr(x, "__name__", "option").replace(".", "_")
    while scope.setdefault(name, x) is not x:
        name += "_"
    return name
