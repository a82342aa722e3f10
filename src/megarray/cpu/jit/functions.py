"""The array API functions that ``formulas`` use, on traced values."""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from megarray.arrays import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    DType,
    is_bfloat16,
    is_float,
    is_half,
    rounded_to_odd,
)
from megarray.cpu.jit.bfloat16 import nearest_bfloat16, upper_halves
from megarray.cpu.jit.values import BOOL, Emitter, Value, ir_type, mangled

# ln 2 in two parts, the first of so few bits that its products with exponents are exact.
LN2_HEAD, LN2_TAIL = 0.693359375, -2.1219444005469058e-4


class Functions(Emitter):
    int8, int16, int32, int64 = np.dtype("i1"), np.dtype("i2"), INT32, INT64
    uint8, uint16, uint32, uint64 = np.dtype("u1"), np.dtype("u2"), np.dtype("u4"), UINT64
    float16, float32, float64 = np.dtype("f2"), FLOAT32, FLOAT64

    def astype(self, x: Value, dtype: DType, copy: bool = False) -> Value:
        """Convert. A float becomes an integer by truncation, and must be within its range."""
        source = x.dtype
        if source == dtype:
            return x
        if source == self.float16:
            return self.astype(self._from_float16(x), dtype)
        if is_bfloat16(source):
            bits = self.astype(x.view(self.uint16), self.uint32) << 16
            return self.astype(bits.view(FLOAT32), dtype)
        if is_half(dtype):
            x = self.astype(rounded_to_odd(x) if source == FLOAT64 else x, FLOAT32)
            return nearest_bfloat16(x).view(dtype) if is_bfloat16(dtype) else self._to_float16(x)
        if dtype == BOOL:
            return x != 0
        if is_float(source) and not is_float(dtype) and dtype.itemsize < 4:
            return self.astype(self.astype(x, INT32), dtype)
        if is_float(dtype) and not is_float(source) and source.itemsize < 4:
            return self.astype(self.astype(x, INT32), dtype)
        widens = dtype.itemsize > source.itemsize or source == BOOL
        if is_float(source):
            name = {"i": "fptosi", "u": "fptoui"}.get(dtype.kind, "fpext" if widens else "fptrunc")
        elif is_float(dtype):
            name = "sitofp" if source.kind == "i" else "uitofp"
        else:
            name = ("sext" if source.kind == "i" else "zext") if widens else "trunc"
        return Value(self, getattr(self.builder, name)(x.ir, ir_type(dtype, x.size)), dtype)

    def _half_type(self, size: int) -> ir.Type:
        return ir.VectorType(ir.HalfType(), size) if size else ir.HalfType()

    def _from_float16(self, x: Value) -> Value:
        if self.target.converts_float16:
            half = self.builder.bitcast(x.ir, self._half_type(x.size))
            return Value(self, self.builder.fpext(half, ir_type(FLOAT32, x.size)), FLOAT32)
        bits = self.astype(x.view(self.uint16), self.uint32)
        moved = (bits & 0x7FFF) << 13
        # No step makes a subnormal float32, which the thread may be set to flush.
        subnormal = ((moved + (113 << 23)).view(FLOAT32) - 2.0**-14).view(self.uint32)
        finite = self.where(moved < 1 << 23, subnormal, moved + (112 << 23))
        magnitude = self.where(moved >= 0x7C00 << 13, moved | 0x7F800000, finite)
        return (magnitude | (bits & 0x8000) << 16).view(FLOAT32)

    def _to_float16(self, x: Value) -> Value:
        if self.target.converts_float16:
            half = self.builder.fptrunc(x.ir, self._half_type(x.size))
            return Value(
                self, self.builder.bitcast(half, ir_type(self.float16, x.size)), self.float16
            )
        size = self.abs(x)
        bits = size.view(self.uint32)
        normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13
        subnormal = (size + 0.5).view(self.uint32) - (126 << 23)  # The addition rounds.
        magnitude = self.where(size < 2.0**-14, subnormal, self.minimum(normal, 0x7C00))
        magnitude = self.where(self.isnan(x), 0x7E00, magnitude)
        signed = magnitude | x.view(self.uint32) >> 16 & 0x8000
        return self.astype(signed, self.uint16).view(self.float16)

    def restored(self, x: Value, dtype: DType) -> Value:
        """``astype`` for values that ``dtype`` holds exactly, which need no rounding."""
        if is_bfloat16(dtype) and x.dtype == FLOAT32:
            return upper_halves(x).view(dtype)
        return self.astype(x, dtype)

    def where(self, condition: Value, a: Any, b: Any) -> Value:
        """``a`` or ``b``. If both are Python integers the result is int64."""
        if not isinstance(a, Value) and not isinstance(b, Value):
            a = self.constant(a, INT64)
        a, b = (self.splat(x, condition.size) for x in self.unify(a, b))
        return a.like(self.builder.select(condition.ir, a.ir, b.ir))

    def _extreme(self, name: str, a: Any, b: Any) -> Value:
        a, b = (a, b) if isinstance(a, Value) else (b, a)
        if a.dtype == BOOL:
            return a | b if name == "max" else a & b
        if not is_float(a.dtype):
            return self.intrinsic(("s" if a.dtype.kind == "i" else "u") + name, a, b)
        if self.target.extremes_keep_nan:
            return self.intrinsic(name + "imum", a, b)
        # This is one x86 instruction, and keeps a NaN in ``a``.
        picked = self.where(b > a if name == "max" else b < a, b, a)
        if not isinstance(b, Value):
            return picked
        # Selecting ``b`` itself here would make LLVM give up that instruction.
        nan = self.constant(-1, np.dtype(f"i{a.dtype.itemsize}")).view(a.dtype)
        return self.where(self.isnan(b), nan, picked)

    def maximum(self, a: Any, b: Any) -> Value:
        return self._extreme("max", a, b)

    def minimum(self, a: Any, b: Any) -> Value:
        return self._extreme("min", a, b)

    def remainder(self, x: Value, divisor: Any) -> Value:
        """For a positive divisor. It is exact for floats of any size, and slow for them."""
        if not is_float(x.dtype):
            return x % divisor
        x, divisor = self.unify(x, divisor)
        rest = x.like(self.builder.frem(x.ir, divisor.ir))
        return self.where(rest < 0, rest + divisor, rest)

    def isnan(self, x: Value) -> Value:
        return x != x

    def isfinite(self, x: Value) -> Value:
        return self.abs(x) < math.inf

    def abs(self, x: Value) -> Value:
        return self.intrinsic("fabs", x) if is_float(x.dtype) else self.maximum(x, -x)

    def copysign(self, magnitude: Any, sign: Value) -> Value:
        return self.intrinsic("copysign", magnitude, sign)

    def floor(self, x: Value) -> Value:
        return self.intrinsic("floor", x)

    def trunc(self, x: Value) -> Value:
        return self.intrinsic("trunc", x)

    def round(self, x: Value) -> Value:
        return self.intrinsic("rint", x)

    def exp(self, x: Value) -> Value:
        """2^n times a short series in what is left. Results that would be subnormal are 0."""
        limits, ln2 = np.finfo(x.dtype), math.log(2)
        low, high = math.ceil(limits.minexp * ln2), math.floor((limits.maxexp - 0.5) * ln2)
        near = self.where(x > low, self.where(x < high, x, high), low)
        n = self.round(near * (1 / ln2))
        rest = near - n * LN2_HEAD - n * LN2_TAIL
        degree = 7 if x.dtype == FLOAT32 else 13
        series: Any = 1 / math.factorial(degree)
        for k in reversed(range(degree)):
            series = self.fma(rest, series, 1 / math.factorial(k))
        exponent = self.astype(self.astype(n, INT32), np.dtype(f"i{x.dtype.itemsize}"))
        result = series * (exponent + (limits.maxexp - 1) << limits.nmant).view(x.dtype)
        return self.where(x < high, self.where(x > low, result, 0.0), x + math.inf)

    def fma(self, a: Any, b: Any, c: Any) -> Value:
        """``a * b + c``, fused where the target can."""
        a, b, c = self.unify(a, b, c)
        return self.intrinsic("fmuladd", a, b, c) if is_float(a.dtype) else a * b + c

    def _across(self, name: str, x: Value) -> Value:
        if not x.size:
            return x
        return x.like(
            self.call(f"llvm.vector.reduce.{name}.{mangled(x.ir.type)}", x.ir.type.element, x.ir)
        )

    def any(self, x: Value) -> Value:
        """Whether any lane of a condition holds."""
        return self._across("or", x)

    def all(self, x: Value) -> Value:
        """Whether every lane of a condition holds."""
        return self._across("and", x)
