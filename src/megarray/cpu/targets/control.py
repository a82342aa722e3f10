"""Instructions that control a core and compute nothing."""

from llvmlite import ir

from megarray.arrays import INT32, INT64
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.values import ir_type


def pause(xp: Lanes) -> None:
    """Tell the core that this loop only waits."""
    if xp.target.is_x86:
        xp.call("llvm.x86.sse2.pause", ir.VoidType())
    elif xp.target.is_arm:
        xp.call("llvm.aarch64.isb", ir.VoidType(), ir_type(INT32)(15))


def float_mode(xp: Lanes) -> Value:
    """How this thread rounds floats and treats subnormal ones, as an int64."""
    if xp.target.is_arm:
        return Value(xp, xp.call("llvm.aarch64.get.fpcr", ir_type(INT64)), INT64)
    register = xp.stack(INT32, 1)
    register.store(0, 0)
    if xp.target.is_x86:
        xp.call("llvm.x86.sse.stmxcsr", ir.VoidType(), register.ir)
    return xp.index(register.load())


def set_float_mode(xp: Lanes, mode: Value) -> None:
    """Take on another thread's ``float_mode``."""
    if xp.target.is_arm:
        xp.call("llvm.aarch64.set.fpcr", ir.VoidType(), mode.ir)
    elif xp.target.is_x86:
        register = xp.stack(INT32, 1)
        register.store(0, xp.astype(mode, INT32))
        xp.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), register.ir)
