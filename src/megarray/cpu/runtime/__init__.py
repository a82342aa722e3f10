"""Running traced kernels: their parameters, their tasks, and the threads that take those.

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

from megarray.cpu.runtime.call import Call
from megarray.cpu.runtime.launch import Launch, Program, traced, traced_quickly

__all__ = ["Call", "Launch", "Program", "traced", "traced_quickly"]
