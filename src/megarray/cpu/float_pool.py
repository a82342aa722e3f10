"""ONNX Runtime's average pooling, a window and a few registers of channels at a time."""

from functools import partial
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, Array
from megarray.cpu.common import sliding
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.sliding import ImageParams
from megarray.cpu.jit import Int, Lanes, Value, preload
from megarray.cpu.runtime import Call, Launch, Work, program
from megarray.cpu.targets import current_target
from megarray.formulas.rounding import decode
from megarray.formulas.runtimes import window_mean
from megarray.plans.base import Kernel
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams
from megarray.plans.windows import FloatPoolPlan
from megarray.sizes import ceil_div

OUT, IMAGES, LEVELS = range(3)
UNROLL = 4
NANOSECONDS_PER_TAP = 0.5  # This is for one register.


class FloatPoolParams(NamedTuple, Generic[Int]):
    """Rows from ``top`` to ``bottom`` count, and so do columns from ``left`` to ``right``."""

    image: ImageParams[Int]
    top: Int
    bottom: Int
    left: Int
    right: Int


def _overlap(xp: Lanes, start: Value, size: Value, low: Value | int, high: Value) -> list[Value]:
    return [xp.maximum(start, low), xp.minimum(start + size, high)]


@program(FloatPoolParams[int], quick=True)
def average(
    xp: Lanes, call: Call, p: FloatPoolParams[Value], encoding: Encoding, registers: int
) -> None:
    p, lanes = preload(p), registers * xp.lanes(FLOAT32)
    out, images = (call.array(i, encoding.dtype) for i in (OUT, IMAGES))
    scale, zero = map(call.array(LEVELS, FLOAT32).load, range(2))
    rows, cols, pixel = p.image.rows, p.image.cols, p.image.pixel
    with call.unit_ranges() as lines, xp.loop(*lines) as line, xp.loop(0, cols.outputs) as x:
        top, left = line % rows.outputs * rows.stride - rows.before, x * cols.stride - cols.before
        image = images + line // rows.outputs * rows.size * p.image.row_length
        first_row, end_row = _overlap(xp, top, rows.kernel, p.top, p.bottom)
        first_col, end_col = _overlap(xp, left, cols.kernel, p.left, p.right)
        count = xp.astype((end_row - first_row) * (end_col - first_col), FLOAT32)
        with xp.loop(0, pixel, lanes) as c:
            total = xp.variable(xp.constant(0, FLOAT32, lanes))
            with xp.loop(*_overlap(xp, top, rows.kernel, 0, rows.size)) as i:
                with xp.loop(*_overlap(xp, left, cols.kernel, 0, cols.size)) as j:
                    levels = image.load((i * cols.size + j) * pixel + c, lanes, count=pixel - c)
                    total.value = total.value + decode(xp, levels, scale, zero)
            mean = window_mean(xp, total.value, count, encoding, scale, zero)
            out.store((line * cols.outputs + x) * pixel + c, mean, count=pixel - c)


def _levels(qparams: QParams) -> Array:
    return np.array([qparams.scale, qparams.zero_point], FLOAT32)


def _write(launch: Launch, out: Array, qparams: QParams, images: Array) -> None:
    launch.run(out, contiguous(images), qparams.derived(_levels))


def _write_planar(launch: Launch, out: Array, qparams: QParams, images: Array) -> None:
    """An image at a time, so that the copies stay small."""
    pixels = np.empty((*out.shape[2:], out.shape[1]), out.dtype)
    for planes, image in zip(out, images, strict=True):
        _write(launch, pixels, qparams, image.transpose(1, 2, 0))
        planes[...] = contiguous(pixels.transpose(2, 0, 1))


def prepare(plan: FloatPoolPlan, threads: int) -> Kernel | None:
    rows, cols, lanes = plan.rows, plan.cols, current_target().lanes(FLOAT32)
    if not sliding.is_countable(rows, cols, plan.channels):
        return None
    is_planar = plan.format == "NCHW"
    batch = 1 if is_planar else plan.batch
    bottom, right = plan.counted_ends
    counted = -rows.before, bottom, -cols.before, right
    params = FloatPoolParams(
        sliding.image_params(batch, rows, cols, plan.channels, plan.out_dtype, 1),
        *(counted if plan.mode == "average" else (0, rows.size, 0, cols.size)),
    )
    taps = (rows.kernel * cols.kernel + 8) * ceil_div(plan.channels, lanes) * cols.outputs
    work = Work(batch * rows.outputs, batch * rows.outputs * taps * NANOSECONDS_PER_TAP).grouped()
    registers = UNROLL if plan.channels % (UNROLL * lanes) == 0 else 1
    launch = average(Encoding.of(plan.out_type), registers).bind(params, work, threads)
    return Kernel("cpu.float_pool", partial(_write_planar if is_planar else _write, launch))
