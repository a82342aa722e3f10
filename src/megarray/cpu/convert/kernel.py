"""The traced kernel of ``quantize`` and ``dequantize``, which takes a row at a time."""

import operator

import numpy as np

from megarray.arrays import FLOAT32, DType
from megarray.cpu.common.strided import (
    Spaced,
    walk_tasks,
)
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import concatenate, folded_to
from megarray.cpu.runtime import Call, traced_quickly
from megarray.formulas.rounding import beyond_levels, clamp, decode, encode
from megarray.plans.encoding import Encoding

SOURCE, RESULT, NEST, NUMBERS, OVERFLOWED = range(5)
KINDS = SCALE, ZERO_POINT, INVERSE, OFFSET = range(4)
BIAS, FRACTION_BITS = 768, 14  # every level plus BIAS is a float32 with so many bits to spare
UNROLL = 4


def _estimated(
    xp: Lanes, x: Value, inverse: Value, offset: Value, out: Encoding
) -> tuple[Value, Value]:
    """8-bit levels without a division, and whether any is so near a tie that it may be wrong.

    ``offset`` turns the quotient into fixed point, with the level just above ``FRACTION_BITS``. Its
    error is at most 1.25 units of the last place, so 2 on each side of a tie are in doubt.
    """
    fixed = xp.fma(x, inverse, offset)
    bits, lanes = fixed.view(xp.int32), xp.lanes(FLOAT32)
    nearest = folded_to(bits & (1 << FRACTION_BITS) - 4, xp.minimum, lanes)
    doubtful = xp.isnan(folded_to(fixed, operator.add, lanes)) | (nearest == 0)
    # Out of range the bits are no longer fixed point, but still on the right side of the levels.
    levels = (bits >> FRACTION_BITS) - (int(np.float32(BIAS).view("i4")) >> FRACTION_BITS)
    # LLVM would move the subtraction past the clamp, and then miss the saturating instructions.
    levels = concatenate([opaque(levels[k : k + lanes]) for k in range(0, x.size, lanes)])
    return xp.astype(clamp(xp, levels, out.low, out.high), out.dtype), xp.any(doubtful)


@traced_quickly
def convert_rows(
    xp: Lanes,
    call: Call,
    dtype: DType,
    real: DType,
    out: Encoding,
    step: int,
    per_lane: bool,
    estimates: bool,
    must_fit: bool,
) -> None:
    source = Spaced(call.array(SOURCE, dtype), call.integer("stride"), step)
    result = call.array(RESULT, out.dtype)
    tables = [call.array(NUMBERS, FLOAT32) + k * call.extent(NUMBERS, 1) for k in KINDS]
    extent, span = call.integers("extent span")
    lanes, wide = xp.lanes(FLOAT32), UNROLL * xp.lanes(FLOAT32)
    with walk_tasks(xp, call, NEST, 4) as (offset, out_offset, channel, position):
        row, length = source.skip(offset), xp.minimum(extent - position, span)
        shared = [table.load(channel) for table in tables]

        def number(kind: int, at: Value, lanes: int) -> Value:
            return tables[kind].load(channel + at, lanes) if per_lane else shared[kind]

        def convert(at: Value, lanes: int, count: Value | None = None) -> None:
            x = row.load(at, lanes, count)
            scale, zero = (xp.astype(number(k, at, lanes), real) for k in (SCALE, ZERO_POINT))
            if must_fit:
                x = xp.astype(x, real)
                with xp.when(xp.any(xp.abs(x) > scale * (out.high / 2)), likely=False):
                    present = xp.lanes_between(0, lanes if count is None else count, lanes)
                    with xp.when(
                        xp.any(beyond_levels(xp, x, out, scale) & xp.isfinite(x) & present)
                    ):
                        call.array(OVERFLOWED, xp.uint8).store(0, 1)
            if out.scaled:
                x = encode(xp, xp.astype(x, real), out, scale, zero)
            else:
                x = decode(xp, x, scale, zero)
            result.store(out_offset + at, x, count=count)

        def estimate(at: Value, width: int) -> None:
            row.prefetch(at, width)  # a surprising branch would otherwise stall the reading
            x = xp.astype(row.load(at, width), FLOAT32)
            inverse, offset = (number(kind, at, width) for kind in (INVERSE, OFFSET))
            levels, in_doubt = _estimated(xp, x, inverse, offset, out)
            result.store(out_offset + at, levels)
            with xp.when(in_doubt, likely=False), xp.loop(at, at + width, lanes) as again:
                convert(again, lanes)

        # The last step of a row overlaps the one before.
        rest = xp.variable(0)
        if estimates:
            for width in wide, wide // 2:
                with xp.when((rest.value == 0) & (length >= width)):
                    with xp.loop(0, length, width) as at:
                        estimate(xp.minimum(at, length - width), width)
                    rest.value = length
        else:
            rest.value = length & -wide
            with xp.loop(0, rest.value, wide) as at:
                convert(at, wide)
        with xp.branch(length >= lanes) as (long, short):
            with long, xp.loop(rest.value, length, lanes) as at:
                convert(xp.minimum(at, length - lanes), lanes)
            with short:
                convert(xp.index(0), lanes, length)
