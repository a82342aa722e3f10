"""Arithmetic in lanes of 16 bits."""

from megarray.cpu.jit import Lanes, Value


def high_product(xp: Lanes, a: Value, b: Value) -> Value:
    """The high 16 bits of the product of unsigned 16-bit lanes."""
    return xp.astype(xp.astype(a, xp.uint32) * xp.astype(b, xp.uint32) >> 16, xp.uint16)
