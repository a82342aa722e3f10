"""The kernel that copies each output's nearest pixel, bit for bit."""

from typing import Generic, NamedTuple

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.jit.params import record_at
from megarray.cpu.runtime import Call, program
from megarray.cpu.sample.separable.output import Result, place_of
from megarray.cpu.sample.separable.planes import Strided
from megarray.cpu.sample.separable.survey import Placement, runs_word
from megarray.cpu.sample.separable.tiles import OUT, tiles
from megarray.cpu.sample.separable.weights import AxisMap, centre_of
from megarray.formulas.resampling import nearest

UNROLL = 8


class NearestParams(NamedTuple, Generic[Int]):
    result: Result[Int]


def _offset(xp: Lanes, axis: AxisMap[Value], output: Value, size: Value, stride: Value) -> Value:
    pixel = nearest(xp, centre_of(xp, axis, output), xp.astype(size, FLOAT64))
    return xp.astype(xp.astype(pixel, INT32), INT64) * stride


def _copy_row(
    xp: Lanes, out: Pointer, step: int, row: Pointer, offsets: Pointer, count: Value, size: int
) -> None:
    """Copy ``size`` bytes from each offset in ``row`` to places that are ``step`` apart."""
    whole = count - count % UNROLL
    for start, stop, unroll in (0, whole, UNROLL), (whole, count, 1):
        with xp.loop(start, stop, unroll) as x:
            for i in range(unroll):
                (out + (x + i) * step).copy_from(row + offsets.load(x + i), size)


@program(NearestParams[int], quick=True)
def copy_nearest(
    xp: Lanes, call: Call, p: NearestParams[Value], itemsize: int, elements: int
) -> None:
    """A pixel of the result's planes has ``elements`` of ``itemsize`` bytes."""
    result, lanes, size = p.result, xp.lanes(FLOAT32), itemsize * elements
    with tiles(xp, call, result, 1) as tile:
        box: Placement[Value] = record_at(Placement, tile.record)
        image: Strided[Value] = preload(record_at(Strided, tile.record + runs_word(0)))
        offsets, count = call.scratch(INT64), tile.right - tile.left
        with xp.when(tile.is_new_panel), xp.loop(0, count, lanes) as x:
            outputs = xp.arange(lanes) + xp.astype(tile.left + x, INT32)
            offsets.store(x, _offset(xp, box.across, outputs, image.width, image.pixel_stride))
        with xp.loop(0, result.planes) as plane:
            origin = tile.record.follow(runs_word(0), xp.uint8) + plane * image.channel_stride
            own, above = tile.number * result.planes + plane, xp.variable(0)
            with xp.loop(tile.top, tile.bottom) as y:
                out = place_of(call.array(OUT, xp.uint8), result, own, y, tile.left)
                offset = _offset(xp, box.down, y, image.height, image.row_stride)
                with xp.branch((y > tile.top) & (offset == above.value)) as (same, other):
                    with same:
                        out.copy_from(out - result.width * size, count * size)
                    with other, xp.branch(image.channel_stride == itemsize) as (dense, apart):
                        with dense:
                            _copy_row(xp, out, size, origin + offset, offsets, count, size)
                        with apart, xp.loop(0, elements) as i:
                            row = origin + offset + i * image.channel_stride
                            _copy_row(xp, out + i * itemsize, size, row, offsets, count, itemsize)
                above.value = offset
