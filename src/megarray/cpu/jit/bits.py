"""Sets of small numbers, held as the bits of an int64."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from megarray.arrays import INT64
from megarray.cpu.jit.values import Value, ir_type


def lane_bits(condition: Value) -> Value:
    """The lanes in which a condition holds, for up to 32 lanes."""
    xp = condition.xp
    packed = xp.builder.bitcast(condition.ir, ir.IntType(condition.size))
    return Value(xp, xp.builder.zext(packed, ir_type(INT64)), INT64)


@contextmanager
def each_bit(bits: Value) -> Iterator[Value]:
    """Loop over the positions of the bits that are set, from the lowest."""
    xp, rest = bits.xp, bits.xp.variable(bits)
    with xp.repeat(lambda: rest.value != 0):
        current = rest.value
        rest.value = current & current - 1
        yield current.like(xp.call("llvm.cttz.i64", current.ir.type, current.ir, ir.IntType(1)(1)))
