"""Rounding float32 to bfloat16, with the same bits on every target.

Ties go to even, subnormals are kept, and a NaN keeps its upper half and becomes quiet.
"""

from megarray.arrays import FLOAT32
from megarray.cpu.jit.shuffles import concatenate, widened
from megarray.cpu.jit.values import Value, ir_type
from megarray.sizes import round_up

LANES = 16


def upper_halves(x: Value) -> Value:
    """The upper 16 bits of each 32."""
    return x.view(x.xp.uint16)[slice(1, None, 2) if x.size else 1]


def _by_instruction(x: Value) -> Value:
    """For one or two registers. It flushes subnormals, so they borrow the least exponent."""
    xp, bits = x.xp, x.view(x.xp.uint32)
    is_tiny = bits & 0x7F800000 == 0
    normal = xp.where(is_tiny, bits | 1 << 23, bits).view(FLOAT32)
    parts = [normal[first : first + LANES].ir for first in reversed(range(0, x.size, LANES))]
    name, kind = xp.target.bfloat16_roundings[len(parts) - 1], ir_type(xp.uint16, x.size)
    near = Value(xp, xp.call(name, kind, *parts), xp.uint16)
    return xp.where(is_tiny, near - (1 << 7), near)


def nearest_bfloat16(x: Value) -> Value:
    """The bits, as uint16."""
    xp, bits = x.xp, x.view(x.xp.uint32)
    if xp.target.bfloat16_roundings and x.size >= LANES:
        whole = widened(x, round_up(x.size, LANES))
        pairs = (whole[first : first + 2 * LANES] for first in range(0, x.size, 2 * LANES))
        return concatenate([_by_instruction(pair) for pair in pairs])[: x.size]
    return upper_halves(xp.where(xp.isnan(x), bits | 1 << 22, bits + 0x7FFF + (bits >> 16 & 1)))
