"""Values that LLVM must take as they are."""

from typing import TypeVar

from llvmlite import ir

from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.values import BOOL, Value

Held = TypeVar("Held", Value, Pointer)


def opaque(x: Held) -> Held:
    """``x``, an integer, pointer, mask or full vector, computed here and of unknown origin.

    It costs no instruction. It keeps LLVM from giving every address in an unrolled loop a counter
    of its own, and from putting arithmetic off until a branch needs it: both spill registers.
    """
    xp, kind = x.xp, x.ir.type
    register = "r" if not isinstance(kind, ir.VectorType) else xp.target.vector_constraint
    if x.dtype == BOOL and isinstance(kind, ir.VectorType):
        register = xp.target.mask_constraint
    if not register:
        return x
    held = xp.builder.asm(ir.FunctionType(kind, [kind]), "", f"={register},0", [x.ir], True)
    return x.like(held)


def accumulate(total: Value, a: Value, b: Value) -> Value:
    """``total + a * b`` on full vectors, here and in the register of ``total``.

    x86 overwrites one operand. LLVM prefers a factor that is not needed again, and a loop with few
    registers to spare then copies and spills its sums. So both factors seem to be needed again.
    """
    xp, kind, register = total.xp, total.ir.type, total.xp.target.vector_constraint
    operands, constraints = (
        [xp.fma(a, b, total).ir, a.ir, b.ir],
        f"={register},0,{register},{register}",
    )
    return total.like(
        xp.builder.asm(ir.FunctionType(kind, [kind] * 3), "", constraints, operands, True)
    )
