"""Picking lanes by numbers that are known only at run time."""

from collections.abc import Sequence

from megarray.arrays import INT32
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.values import Value
from megarray.cpu.targets.capabilities import Target

_NAMES = {32: "llvm.x86.avx2.permd", 64: "llvm.x86.avx512.permvar.si.512"}
_IN_UNITS = {32: "llvm.x86.avx2.pshuf.b", 64: "llvm.x86.avx512.pshuf.b.512"}


def can_permute(target: Target) -> bool:
    return target.vector_bytes in _NAMES


def permuted(xp: Lanes, x: Value, order: Value) -> Value:
    """Lane ``order[i]`` of a full register in each lane i. Both have lanes of 4 or 8 bytes."""
    if x.dtype.itemsize == 8:
        order = (2 * order | (2 * order + 1) << 32).view(INT32)
    words = x.view(INT32)
    picked = xp.call(_NAMES[xp.target.vector_bytes], words.ir.type, words.ir, order.ir)
    return words.like(picked).view(x.dtype)


def can_pick_bytes(target: Target) -> bool:
    return target.vector_bytes == 64 and "avx512vbmi" in target.features


def picked_bytes(low: Value, high: Value, order: Value) -> Value:
    """Byte ``order[i] % 128`` of two full registers in each lane i."""
    name = "llvm.x86.avx512.vpermi2var.qi.512"
    return low.like(low.xp.call(name, low.ir.type, low.ir, order.ir, high.ir))


def looked_up(table: Sequence[Value], order: Value) -> Value:
    """Byte ``order[i]`` of up to four full registers in each lane i, where bytes can be picked."""
    if len(table) == 1:
        name, (only,) = "llvm.x86.avx512.permvar.qi.512", table
        return only.like(only.xp.call(name, only.ir.type, only.ir, order.ir))
    first = picked_bytes(table[0], table[1], order)
    if len(table) == 2:
        return first
    return order.xp.where(order >= 128, looked_up(table[2:], order), first)


def can_pick_in_units(target: Target) -> bool:
    return target.vector_bytes in _IN_UNITS if target.is_x86 else target.is_arm


def picked_in_units(table: Value, order: Value) -> Value:
    """Byte ``order[i]``, which is below 16, of lane i's own 16 bytes of a full register."""
    xp = table.xp
    name = _IN_UNITS[xp.target.vector_bytes] if xp.target.is_x86 else "llvm.aarch64.neon.tbl1.v16i8"
    return table.like(xp.call(name, table.ir.type, table.ir, order.ir))
