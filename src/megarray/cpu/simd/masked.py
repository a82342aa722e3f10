"""Loads of any choice of lanes, on targets that have masks."""

from megarray.cpu.simd.memory import Pointer
from megarray.cpu.simd.values import Value, mangled


def load_where(at: Pointer, mask: Value, fill: Value) -> Value:
    """The vector ``at`` where ``mask`` holds, and ``fill`` elsewhere. Nothing else is read."""
    name = f"llvm.masked.load.{mangled(fill.ir.type)}.p0"
    return fill.like(at.xp.call(name, fill.ir.type, at.ir, mask.ir, fill.ir))
