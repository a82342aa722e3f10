"""Traced functions that are compiled once and that any kernel can call.

A kernel that takes a routine's address as a parameter need not be specialised on what it does::

    @Routine
    def clear(xp: Lanes, dtype: DType, *, at: Pointer, count: Value) -> None: ...

    params = Params(clear=clear.address(FLOAT32))
    clear.call(xp, p.clear, at=scratch, count=n)  # This line is in the kernel.
"""

import inspect
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from llvmlite import ir

from megarray.arrays import INT64
from megarray.cache.keys import spell
from megarray.cpu.jit.compiler import Code
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.values import ADDRESS, Value, ir_type
from megarray.locks import SETUP_LOCK

Variant = TypeVar("Variant", bound=Hashable)
Arguments = ParamSpec("Arguments")


class Routine(Generic[Variant, Arguments]):
    """``body(xp, variant, **arguments)``, where each argument is a byte pointer or an int64.

    It may return an int64. It is compiled with few passes and never freed, so keep to few variants.
    """

    def __init__(
        self, body: Callable[Concatenate[Lanes, Variant, Arguments], Value | None]
    ) -> None:
        self.__wrapped__: Callable[..., Value | None] = body
        self._codes: dict[Variant, Code] = {}
        self._types = {
            name: ADDRESS if parameter.annotation is Pointer else ir_type(INT64)
            for name, parameter in inspect.signature(body).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }

    def address(self, variant: Variant) -> int:
        """Where the code for ``variant`` is."""

        def enter(xp: Lanes, *words: ir.Value) -> Value | None:
            arguments = {
                name: Pointer(xp, word, xp.uint8) if kind is ADDRESS else Value(xp, word, INT64)
                for (name, kind), word in zip(self._types.items(), words, strict=True)
            }
            return self.__wrapped__(xp, variant, **arguments)

        with SETUP_LOCK:
            if variant not in self._codes:
                key = spell(self.__wrapped__, variant)
                self._codes[variant] = Code(enter, list(self._types.values()), quick=True, key=key)
            return self._codes[variant].address

    def call(
        self, xp: Lanes, address: Value, *_: Arguments.args, **named: Arguments.kwargs
    ) -> Value:
        """Trace a call of this routine, or of one with the same arguments, at ``address``."""
        ordered: list[Any] = [named[name] for name in self._types]
        return xp.call_address(address, *ordered)
