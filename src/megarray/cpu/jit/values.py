"""Traced scalars and SIMD registers, whose operators emit instructions."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from megarray.arrays import FLOAT64, INT32, DType, cast, is_float, is_half
from megarray.cpu.targets import Target

BOOL = np.dtype(bool)
ADDRESS = ir.PointerType()


@cache
def ir_type(dtype: DType, size: int | None = None) -> ir.Type:
    """LLVM's type for a scalar or a vector. 16-bit floats are only moved, so they are bits."""
    if is_float(dtype) and dtype.itemsize > 2:
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return ir.VectorType(element, size) if size else element


def mangled(kind: ir.Type) -> str:
    """A type as it is spelled in an intrinsic's name."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{mangled(kind.element)}"
    return {"float": "f32", "double": "f64", "ptr": "p0"}.get(str(kind), str(kind))


class _Literal(ir.Value):  # type: ignore[misc]
    """A vector constant as text. llvmlite's own makes an object for every lane."""

    def __init__(self, kind: ir.Type, text: str) -> None:
        self.type, self._text = kind, text

    def get_reference(self) -> str:
        return self._text


class Emitter:
    """A function under construction."""

    def __init__(self, builder: ir.IRBuilder, target: Target) -> None:
        self.builder, self.target = builder, target
        self.float_flags: tuple[str, ...] = ()

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call an LLVM intrinsic by its full name.

        Give it the signature that it has in LLVM 20. Later releases upgrade that as they parse it.
        """
        module = self.builder.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [a.type for a in arguments]), name)
        return self.builder.call(module.globals[name], arguments)

    def intrinsic(self, name: str, *operands: Any) -> "Value":
        """Call ``llvm.<name>`` where operands and result have one type."""
        values = self.unify(*operands)
        kind = values[0].ir.type
        return values[0].like(
            self.call(f"llvm.{name}.{mangled(kind)}", kind, *(v.ir for v in values))
        )

    def constant(self, numbers: Any, dtype: DType, size: int | None = None) -> "Value":
        """A scalar, ``size`` copies of it, or a vector with a lane for each of ``numbers``."""
        if isinstance(numbers, Sequence | np.ndarray):
            lanes = ", ".join(str(self.constant(number, dtype).ir) for number in numbers)
            text, size = f"<{lanes}>", len(numbers)
        else:
            if is_half(dtype):
                numbers = cast(np, np.asarray(numbers, FLOAT64), dtype).view("u2")
            number = float(numbers) if is_float(dtype) and dtype.itemsize > 2 else int(numbers)
            scalar = ir_type(dtype)(number)
            if not size:
                return Value(self, scalar, dtype)
            text = f"splat ({scalar})"
        return Value(self, _Literal(ir_type(dtype, size), text), dtype)

    def splat(self, x: "Value", size: int | None) -> "Value":
        """A scalar in every one of ``size`` lanes. A vector is returned as it is."""
        if x.size or not size:
            return x
        lone = self.builder.insert_element(
            ir_type(x.dtype, 1)(ir.Undefined), x.ir, ir_type(INT32)(0)
        )
        order = self.constant(0, INT32, size).ir
        return x.like(_shuffle(self.builder, lone, lone, order))

    def unify(self, *operands: Any) -> list["Value"]:
        """Operands as values of one type and width. Numbers adapt; values never convert."""
        values = [x for x in operands if isinstance(x, Value)]
        dtype, size = values[0].dtype, max(value.size for value in values)
        if any(v.dtype != dtype or v.size not in (0, size) for v in values) or (
            not is_float(dtype) and any(isinstance(x, float) for x in operands)
        ):
            raise TypeError(f"cannot combine {operands}: convert with astype")
        return [
            self.splat(x, size) if isinstance(x, Value) else self.constant(x, dtype, size)
            for x in operands
        ]


def _shuffle(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, order: ir.Value) -> ir.Value:
    # llvmlite's own instruction checks and formats every index, which dominates tracing.
    result = ir.VectorType(a.type.element, order.type.count)
    instruction = _Shuffle(builder.block, result, "shufflevector", [a, b, order])
    builder._insert(instruction)
    return instruction


class _Shuffle(ir.Instruction):  # type: ignore[misc]
    def descr(self, buf: list[str]) -> None:
        operands = ", ".join(f"{x.type} {x.get_reference()}" for x in self.operands)
        buf.append(f"shufflevector {operands}\n")


Method = Callable[["Value", Any], "Value"]


def _arithmetic(
    signed: str, unsigned: str, floating: str = "", *, reflected: bool = False
) -> Method:
    def method(self: "Value", other: Any) -> "Value":
        xp = self.xp
        a, b = xp.unify(other, self) if reflected else xp.unify(self, other)
        if is_float(a.dtype):
            return a.like(getattr(xp.builder, floating)(a.ir, b.ir, flags=xp.float_flags))
        return a.like(getattr(xp.builder, signed if a.dtype.kind == "i" else unsigned)(a.ir, b.ir))

    return method


def _comparison(symbol: str) -> Method:
    def method(self: "Value", other: Any) -> "Value":
        a, b = self.xp.unify(self, other)
        floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": floating, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return Value(a.xp, getattr(a.xp.builder, name)(symbol, a.ir, b.ir), BOOL)

    return method


class Value:
    """A scalar (``size`` 0) or a vector of any width. Integers wrap; // and % round down."""

    __slots__ = ("dtype", "ir", "size", "xp")
    __array_ufunc__ = None

    def __init__(self, xp: Any, value: ir.Value, dtype: DType) -> None:
        self.xp, self.ir, self.dtype = xp, value, dtype
        self.size: int = getattr(value.type, "count", 0)

    def __repr__(self) -> str:
        return f"<{self.size} x {self.dtype}>" if self.size else f"<{self.dtype}>"

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth while tracing: use xp.when or xp.where")

    def like(self, value: Any) -> "Value":
        """An LLVM value with this one's dtype."""
        return Value(self.xp, value, self.dtype)

    __add__ = __radd__ = _arithmetic("add", "add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "mul", "fmul")
    __sub__ = _arithmetic("sub", "sub", "fsub")
    __rsub__ = _arithmetic("sub", "sub", "fsub", reflected=True)
    __truediv__ = _arithmetic("", "", "fdiv")
    __rtruediv__ = _arithmetic("", "", "fdiv", reflected=True)
    __and__ = __rand__ = _arithmetic("and_", "and_")
    __or__ = __ror__ = _arithmetic("or_", "or_")
    __xor__ = _arithmetic("xor", "xor")
    __lshift__ = _arithmetic("shl", "shl")
    __rlshift__ = _arithmetic("shl", "shl", reflected=True)
    __rshift__ = _arithmetic("ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))  # type: ignore[assignment]
    _truncated_quotient = _arithmetic("sdiv", "udiv")

    def __neg__(self) -> "Value":
        return self.like(self.xp.builder.fneg(self.ir)) if is_float(self.dtype) else 0 - self

    def __invert__(self) -> "Value":
        return self ^ (1 if self.dtype == BOOL else -1)

    def __floordiv__(self, divisor: Any) -> "Value":
        """Division by a positive integer."""
        xp = self.xp
        if isinstance(divisor, int) and divisor & (divisor - 1) == 0:
            return self >> (divisor.bit_length() - 1)
        if self.size and self.dtype.itemsize <= 4 and isinstance(divisor, Value):
            # No target divides vectors of integers. The half keeps round-off from mattering.
            quotient = (xp.astype(self, xp.float64) + 0.5) * (1 / xp.astype(divisor, xp.float64))
            return xp.astype(xp.floor(quotient), self.dtype)
        quotient = self._truncated_quotient(divisor)
        if self.dtype.kind == "u":
            return quotient
        return xp.where(quotient * divisor > self, quotient - 1, quotient)

    def __rfloordiv__(self, dividend: int) -> "Value":
        return self.xp.constant(dividend, self.dtype) // self

    def __mod__(self, divisor: Any) -> "Value":
        return self - self // divisor * divisor

    def __getitem__(self, lanes: Any) -> "Value":
        """One lane as a scalar, or a slice or list of lanes as a vector."""
        if isinstance(lanes, int | Value):
            lane = lanes.ir if isinstance(lanes, Value) else ir_type(INT32)(lanes)
            return self.like(self.xp.builder.extract_element(self.ir, lane))
        return self.shuffle(self, range(self.size)[lanes] if isinstance(lanes, slice) else lanes)

    def shuffle(self, other: "Value", order: Sequence[int | None]) -> "Value":
        """Lanes picked from this vector followed by ``other``. None is a lane never looked at."""
        lanes = ", ".join("i32 undef" if lane is None else f"i32 {lane}" for lane in order)
        mask = _Literal(ir_type(INT32, len(order)), f"<{lanes}>")
        return self.like(_shuffle(self.xp.builder, self.ir, other.ir, mask))

    def view(self, dtype: DType) -> "Value":
        """The same bits as elements of ``dtype``."""
        size = max(self.size, 1) * self.dtype.itemsize // dtype.itemsize
        kind = ir_type(dtype, size if self.size or size > 1 else None)
        return Value(self.xp, self.xp.builder.bitcast(self.ir, kind), dtype)
