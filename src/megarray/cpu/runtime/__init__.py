"""Running traced kernels: their parameters, their tasks, and the threads that take those.

A kernel is a function of a namespace ``xp``, its ``Call``, its parameters, and its variant, which
is whatever its code is specialised on::

    class RowParams(NamedTuple, Generic[Int]):
        width: Int

    @program(RowParams[int])
    def double_rows(xp: Lanes, call: Call, p: RowParams[Value], dtype: DType) -> None:
        source, out = call.array(0, dtype), call.array(1, dtype)
        width, lanes = preload(p.width), xp.lanes(dtype)
        with call.tasks() as row, xp.loop(0, width, lanes) as x:
            at, count = row * width + x, width - x
            out.store(at, source.load(at, lanes, count=count) * 2, count=count)

    launch = double_rows(FLOAT32).bind(RowParams(width=w), Work(h, nanoseconds=h * w / 8), threads)
    launch.run(image, out)
"""

from megarray.cpu.runtime.call import Call, Span
from megarray.cpu.runtime.launch import Launch, NoParams, Program, program
from megarray.cpu.runtime.retry import REDO, Retry
from megarray.cpu.runtime.scratch import MAX_SCRATCH_BYTES, lay_out
from megarray.cpu.runtime.work import Work

__all__ = [
    "MAX_SCRATCH_BYTES",
    "REDO",
    "Call",
    "Launch",
    "NoParams",
    "Program",
    "Retry",
    "Span",
    "Work",
    "lay_out",
    "program",
]
