"""Dot products within each 32-bit lane, and rounded fractions of integers."""

from megarray.arrays import INT32, DType
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.values import Value

_PMADDWD = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
_PMULHRSW = {128: "ssse3.pmul.hr.sw.128", 256: "avx2.pmul.hr.sw", 512: "avx512.pmul.hr.sw.512"}


def _accumulated(name: str, total: Value, a: Value, b: Value, dtype: DType) -> Value:
    operands = total.ir, a.view(dtype).ir, b.view(dtype).ir
    return total.like(total.xp.call(name, total.ir.type, *operands))


def dot_bytes(xp: Lanes, total: Value, a: Value, b: Value) -> Value:
    """``total`` plus the four products of each lane's bytes, for full registers of int32.

    The bytes of ``b`` are signed. Those of ``a`` are the target's ``byte_dot_left``.
    """
    if xp.target.is_x86:
        return _accumulated(f"llvm.x86.avx512.vpdpbusd.{32 * total.size}", total, a, b, INT32)
    return _accumulated("llvm.aarch64.neon.sdot.v4i32.v16i8", total, a, b, xp.int8)


def dot_pairs(xp: Lanes, total: Value, a: Value, b: Value) -> Value:
    """``total`` plus the two products of each lane's signed halves, for full registers of int32."""
    a, b, bits = a.view(xp.int16), b.view(xp.int16), 32 * total.size
    if not xp.target.is_x86:
        products = xp.astype(a, INT32) * xp.astype(b, INT32)
        return total + (products[0::2] + products[1::2])
    if xp.target.has_vnni:
        return _accumulated(f"llvm.x86.avx512.vpdpwssd.{bits}", total, a, b, INT32)
    return total + total.like(xp.call(f"llvm.x86.{_PMADDWD[bits]}", total.ir.type, a.ir, b.ir))


def dot_bfloat16(xp: Lanes, total: Value, a: Value, b: Value) -> Value:
    """``total`` plus the two products of each lane's bfloat16, for full registers of float32.

    It is two fused multiply-adds, except that subnormal operands and sums count as zero.
    """
    return _accumulated("llvm.x86.avx512bf16.dpbf16ps.512", total, a, b, INT32)


def rounded_high(xp: Lanes, a: Value, b: Value) -> Value:
    """``(a * b + 2**14) >> 15`` for full registers of int16 that are not both -32768."""
    target = xp.target
    if target.is_arm or "ssse3" in target.features:
        name = f"x86.{_PMULHRSW[16 * a.size]}" if target.is_x86 else "aarch64.neon.sqrdmulh.v8i16"
        return a.like(xp.call(f"llvm.{name}", a.ir.type, a.ir, b.ir))
    return xp.astype(xp.astype(a, INT32) * xp.astype(b, INT32) + 2**14 >> 15, a.dtype)
