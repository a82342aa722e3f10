"""The namespace of a kernel: array API functions, and the control flow that only kernels have."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from megarray.arrays import INT32, INT64, DType
from megarray.cpu.jit.functions import Functions
from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.values import ADDRESS, BOOL, Value, ir_type


class Variable:
    """A value or pointer that loops and branches may change, as ``variable.value``.

    LLVM keeps it in a register.
    """

    def __init__(self, xp: "Lanes", initial: Value | Pointer) -> None:
        self._xp, self._initial, self._type = xp, initial, initial.ir.type
        self._slot = xp.allocate(self._type)
        self.value = initial

    @property
    def value(self) -> Any:
        return self._initial.like(self._xp.builder.load(self._slot, typ=self._type))

    @value.setter
    def value(self, new: Any) -> None:
        if isinstance(self._initial, Value):
            new = self._xp.unify(self._initial, new)[1]
        self._xp.builder.store(new.ir, self._slot)


class Lanes(Functions):
    """The ``xp`` of one kernel. Python's ``for`` and ``if`` unroll and specialise."""

    def lanes(self, dtype: DType) -> int:
        """How many elements of ``dtype`` fill a register."""
        return self.target.lanes(dtype)

    def index(self, x: Value | int) -> Value:
        """Any integer as an int64."""
        return self.astype(x, INT64) if isinstance(x, Value) else self.constant(x, INT64)

    def arange(self, lanes: int, dtype: DType = INT32) -> Value:
        return self.constant(range(lanes), dtype)

    def lanes_between(self, start: Value | int, stop: Value | int, lanes: int) -> Value:
        """The condition ``start <= lane < stop``."""
        if self.target.has_mask_registers and 8 <= lanes <= 64:
            bits = self._low_bits(stop)
            if isinstance(start, Value) or start:
                bits = bits & ~self._low_bits(start)
            mask = self.builder.trunc(bits.ir, ir.IntType(lanes))
            return Value(self, self.builder.bitcast(mask, ir_type(BOOL, lanes)), BOOL)
        first, last = (
            self.astype(self.minimum(self.maximum(self.index(x), 0), lanes), INT32)
            for x in (start, stop)
        )
        return (self.arange(lanes) >= first) & (self.arange(lanes) < last)

    def _low_bits(self, count: Value | int) -> Value:
        count = self.maximum(self.index(count), 0)
        return self.where(count < 64, (1 << count) - 1, -1)

    def allocate(self, kind: ir.Type, count: int | None = None) -> ir.Value:
        """Room on the stack for the whole call."""
        entry = ir.IRBuilder(self.builder.function.entry_basic_block)
        entry.position_at_start(entry.block)
        slot = entry.alloca(kind, count)
        slot.type = ADDRESS
        return slot

    def stack(self, dtype: DType, count: int) -> Pointer:
        """An aligned buffer on the stack. Over some 32 KiB, use the call's scratch instead."""
        slot = self.allocate(ir_type(dtype), count)
        slot.align = 64
        return Pointer(self, slot, dtype)

    def variable(self, initial: Value | Pointer | int) -> Variable:
        return Variable(self, self.index(initial) if isinstance(initial, int) else initial)

    def call_address(self, address: Value, *arguments: Pointer | Value) -> Value:
        """Call the C function at ``address``, which returns an int64 or nothing."""
        words = [argument.ir for argument in arguments]
        signature = ir.FunctionType(ir_type(INT64), [word.type for word in words])
        function = self.builder.inttoptr(address.ir, signature.as_pointer())
        return Value(self, self.builder.call(function, words), INT64)

    @contextmanager
    def contracting(self) -> Iterator[None]:
        """Let LLVM fuse the multiplies and adds traced inside. Elsewhere each is rounded."""
        before, self.float_flags = self.float_flags, ("contract",)
        yield
        self.float_flags = before

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A ``while`` loop."""
        builder = self.builder
        head, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        builder.cbranch(condition().ir, body, done)
        builder.position_at_end(body)
        yield
        builder.branch(head)
        builder.position_at_end(done)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """``for i in range(start, stop, step)`` with an int64 ``i`` and a positive step."""
        counter, stop, step = self.variable(self.index(start)), self.index(stop), self.index(step)
        with self.repeat(lambda: counter.value < stop):
            i = counter.value
            yield i
            counter.value = i.like(self.builder.add(i.ir, step.ir, flags=["nsw"]))

    def when(self, condition: Value, *, likely: bool | None = None) -> Any:
        """``with xp.when(condition):`` is an ``if``."""
        return self.builder.if_then(condition.ir, likely)

    def branch(self, condition: Value, *, likely: bool | None = None) -> Any:
        """``with xp.branch(condition) as (then, otherwise):``, then a ``with`` block for each."""
        return self.builder.if_else(condition.ir, likely)
