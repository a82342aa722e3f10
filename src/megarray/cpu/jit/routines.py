"""Traced functions that are compiled once and that any kernel can call.

A kernel that takes a routine's address as a parameter need not be specialised on what it does::

    @Routine
    def clear(xp: Lanes, dtype: DType, *, at: Pointer, count: Value) -> None: ...

    clear(xp, call.integer("clear"), at=scratch, count=n)  # in a kernel
    kernel().bind(..., clear=clear.address(FLOAT32))
"""

import inspect
from collections.abc import Callable, Hashable

from llvmlite import ir

from megarray.arrays import INT64
from megarray.cpu.jit.compiler import Code
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.values import ADDRESS, Value, ir_type
from megarray.locks import SETUP_LOCK


class Routine:
    """``body(xp, *spec, **arguments)``, where each argument is a byte pointer or an int64.

    It is compiled as by ``traced_quickly``. Its code is never freed, so keep to a few ``spec``.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self._body = body
        self._codes: dict[Hashable, Code] = {}
        self._types = {
            name: ADDRESS if parameter.annotation is Pointer else ir_type(INT64)
            for name, parameter in inspect.signature(body).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }

    def address(self, *spec: Hashable) -> int:
        """Where the code for ``spec`` is."""

        def enter(xp: Lanes, *words: ir.Value) -> None:
            arguments = {
                name: Pointer(xp, word, xp.uint8) if kind is ADDRESS else Value(xp, word, INT64)
                for (name, kind), word in zip(self._types.items(), words, strict=True)
            }
            self._body(xp, *spec, **arguments)

        with SETUP_LOCK:
            if spec not in self._codes:
                self._codes[spec] = Code(enter, list(self._types.values()), quick=True)
            return self._codes[spec].address

    def __call__(self, xp: Lanes, address: Value, **arguments: Pointer | Value | int) -> None:
        """Trace a call of this routine, or of one with the same arguments, at ``address``."""
        ordered = (arguments[name] for name in self._types)
        words = [(x if isinstance(x, Pointer) else xp.index(x)).ir for x in ordered]
        signature = ir.FunctionType(ir.VoidType(), list(self._types.values()))
        xp.builder.call(xp.builder.inttoptr(address.ir, signature.as_pointer()), words)
