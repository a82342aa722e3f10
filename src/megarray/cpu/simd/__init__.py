"""The tracer: Python functions that become SIMD machine code, and the threads that run them.

A kernel is a function of a namespace ``xp``, its ``Call``, and whatever it is specialised on::

    @traced
    def scale_rows(xp: Lanes, call: Call, dtype: DType) -> None:
        src, dst = call.array(0, dtype), call.array(1, dtype)
        width, factor = call.integer("width"), call.number("factor", dtype)
        lanes = xp.lanes(dtype)
        with call.tasks() as row, xp.loop(0, width, lanes) as x:
            at, count = row * width + x, width - x
            dst.store(at, src.load(at, lanes, count=count) * factor, count=count)

    launch = scale_rows(FLOAT32).bind(tasks=h, nanoseconds=h * w / 8, threads=2, width=w, factor=3)
    launch(image, out)
"""

from megarray.cpu.simd.call import Call
from megarray.cpu.simd.lanes import Lanes, Variable
from megarray.cpu.simd.launch import Launch, Program, traced, traced_quickly
from megarray.cpu.simd.memory import Pointer
from megarray.cpu.simd.targets import Target, current_target
from megarray.cpu.simd.values import Value

__all__ = [
    "Call",
    "Lanes",
    "Launch",
    "Pointer",
    "Program",
    "Target",
    "Value",
    "Variable",
    "current_target",
    "traced",
    "traced_quickly",
]
