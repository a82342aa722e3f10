"""The traced kernel of ``quantize`` and ``dequantize``, which takes a row at a time."""

import operator
from typing import Generic, NamedTuple

from megarray.arrays import FLOAT32, INT32, DType
from megarray.cpu.common import ties
from megarray.cpu.common.guard import OVERFLOW
from megarray.cpu.common.strided import Spaced, walk_units
from megarray.cpu.jit import Int, Lanes, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import concatenate, folded_to
from megarray.cpu.runtime import Call, program
from megarray.formulas.rounding import beyond_levels, clamp, decode, encode
from megarray.plans.encoding import Encoding

NEST, SCALES, RESULT, SOURCE = range(4)
SCALE_ROWS = SCALE, ZERO_POINT, GAIN, OFFSET = range(4)
UNROLL = 4


class ConvertParams(NamedTuple, Generic[Int]):
    """Rows have ``length`` elements, ``stride`` bytes apart. A unit of work is ``span`` of them."""

    length: Int
    stride: Int
    span: Int


class ConvertVariant(NamedTuple):
    dtype: DType
    compute_dtype: DType
    out: Encoding
    step: int
    per_lane: bool  # Each element of a row has a column of the scale table.


def _estimated(xp: Lanes, estimate: Value, out: Encoding) -> tuple[Value, Value]:
    """The stored levels of an estimate, and whether any of them may be wrong."""
    bits, lanes = estimate.view(INT32), xp.lanes(FLOAT32)
    is_near_tie = folded_to(ties.clearance(bits), xp.minimum, lanes) == 0
    doubtful = xp.isnan(folded_to(estimate, operator.add, lanes)) | is_near_tie
    # LLVM would move the subtraction past the clamp, and then miss the saturating instructions.
    levels = [opaque(ties.levels(bits[k : k + lanes])) for k in range(0, bits.size, lanes)]
    return xp.astype(clamp(xp, concatenate(levels), out.low, out.high), out.dtype), xp.any(doubtful)


@program(ConvertParams[int], quick=True)
def convert_rows(xp: Lanes, call: Call, p: ConvertParams[Value], variant: ConvertVariant) -> None:
    p, out, lanes, wide = preload(p), variant.out, xp.lanes(FLOAT32), UNROLL * xp.lanes(FLOAT32)
    source = Spaced(call.array(SOURCE, variant.dtype), p.stride, variant.step)
    result = call.array(RESULT, out.dtype)
    table = [call.array(SCALES, FLOAT32).skip(k * call.stride(SCALES, 0)) for k in SCALE_ROWS]
    with walk_units(xp, call, NEST, 4) as (offset, out_offset, channel, position):
        row, length = source.skip(offset), xp.minimum(p.length - position, p.span)
        shared = [numbers.load(channel) for numbers in table]

        def number(k: int, at: Value, lanes: int) -> Value:
            return table[k].load(channel + at, lanes) if variant.per_lane else shared[k]

        def convert(at: Value, lanes: int, count: Value | None = None) -> None:
            x = xp.astype(row.load(at, lanes, count), variant.compute_dtype)
            scale, zero = (xp.astype(number(k, at, lanes), x.dtype) for k in (SCALE, ZERO_POINT))
            if out.dtype == INT32:
                with xp.when(xp.any(xp.abs(x) > scale * (out.high / 2)), likely=False):
                    present = xp.lanes_between(0, lanes if count is None else count, lanes)
                    beyond = beyond_levels(xp, x, out, scale) & xp.isfinite(x) & present
                    call.report(xp.where(xp.any(beyond), OVERFLOW, 0))
            x = encode(xp, x, out, scale, zero) if out.scaled else decode(xp, x, scale, zero)
            result.store(out_offset + at, x, count=count)

        def estimate(at: Value, width: int) -> None:
            row.prefetch(at, width)  # A surprising branch would otherwise stall the reading.
            x = xp.astype(row.load(at, width), FLOAT32)
            line = (number(k, at, width) for k in (GAIN, OFFSET))
            levels, doubtful = _estimated(xp, xp.fma(x, *line), out)
            result.store(out_offset + at, levels)
            with xp.when(doubtful, likely=False), xp.loop(at, at + width, lanes) as again:
                convert(again, lanes)

        # The last step of a row overlaps the one before.
        done = xp.variable(0)
        if out.dtype.itemsize == 1:
            for width in wide, wide // 2:
                with xp.when((done.value == 0) & (length >= width)):
                    with xp.loop(0, length, width) as at:
                        estimate(xp.minimum(at, length - width), width)
                    done.value = length
        else:
            done.value = length & -wide
            with xp.loop(0, done.value, wide) as at:
                convert(at, wide)
        with xp.branch(length >= lanes) as (long, short):
            with long, xp.loop(done.value, length, lanes) as at:
                convert(xp.minimum(at, length - lanes), lanes)
            with short:
                convert(xp.index(0), lanes, length)
