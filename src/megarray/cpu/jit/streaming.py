"""Stores that go past the caches."""

from megarray.arrays import INT32
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.memory import Pointer
from megarray.cpu.jit.values import Value, ir_type


def stream(xp: Lanes, target: Pointer, source: Pointer, count: Value) -> None:
    """Copy ``count`` elements to an aligned array without reading its whole cache lines first.

    Other threads see them once the task ends, as taking the next one is an atomic operation.
    """
    lanes, line = xp.lanes(target.dtype), CACHE_LINE // target.dtype.itemsize
    head = xp.minimum(-target.address // target.dtype.itemsize % line, count)
    tail = count - (count - head) % line
    hint = xp.builder.module.add_metadata([ir_type(INT32)(1)])
    with xp.loop(head, tail, lanes) as x:
        vector = source.load(x, lanes).ir
        store = xp.builder.store(vector, (target + x).ir, align=xp.target.vector_bytes)
        store.set_metadata("nontemporal", hint)
    for start, stop in (0, head), (tail, count):
        with xp.when(start < stop):
            (target + start).copy_from(source + start, stop - start)
