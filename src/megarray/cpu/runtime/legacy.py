"""Kernels whose parameters are named by strings. Each is being given typed ones."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from megarray.cpu.jit import Lanes
from megarray.cpu.runtime.call import Call
from megarray.cpu.runtime.launch import NoParams, Program, program
from megarray.cpu.runtime.work import Work

Spec = ParamSpec("Spec")
Launch = Callable[..., Any]


class NamedProgram:
    def __init__(self, inner: Program[NoParams]) -> None:
        self._inner = inner

    def bind(
        self, *, tasks: int, nanoseconds: float, threads: int, scratch: int = 0, **named: Any
    ) -> Launch:
        named.pop("params", None), named.pop("work", None)
        return self._inner.bind(NoParams(), Work(tasks, nanoseconds), threads, scratch, **named).run


def traced(
    body: Callable[Concatenate[Lanes, Call, Spec], None], *, quick: bool = False
) -> Callable[Spec, NamedProgram]:
    def typed(xp: Lanes, call: Call, _: NoParams, *spec: Any, **named: Any) -> None:
        body(xp, call, *spec, **named)

    compiled = program(NoParams, quick=quick)(typed)
    return lambda *spec, **named: NamedProgram(compiled(*spec, **named))


def traced_quickly(
    body: Callable[Concatenate[Lanes, Call, Spec], None],
) -> Callable[Spec, NamedProgram]:
    return traced(body, quick=True)
