"""Max and average pooling, one axis at a time.

A tile's windows are first combined down the rows, straight from the image into scratch, and then
along them. Both passes are on flat rows, so neither layout nor channel count leaves lanes idle.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, Array, DType
from megarray.cpu.buffers import aligned_empty
from megarray.cpu.simd import Call, Lanes, Pointer, Value, current_target, traced
from megarray.cpu.sliding import (
    MAX_SCRATCH_BYTES,
    PaddedPlanes,
    Pattern,
    ceil_div,
    each_width,
    even_part,
    pitch_for,
    strips,
    tile_numbers,
    tiles,
)
from megarray.formulas.reduction import combine
from megarray.formulas.rounding import encode
from megarray.plans.base import Kernel
from megarray.plans.encoding import Encoding
from megarray.plans.windows import PoolPlan, Sweep
from megarray.quantized import zero_point

MAX_UNROLLED = 7  # the taps of longer windows are a loop
MAX_SHUFFLED_STRIDE = 8
MAX_FLOAT32_TAPS = 32  # along one axis; longer sums drift
TILE_BYTES = 16 << 10
TILE_ROWS = 8
PREFETCH_BYTES = 512


class Method(NamedTuple):
    """All that shapes the code."""

    mode: str  # "max" or "sum"
    encoding: Encoding
    total: DType  # of maxima or sums
    real: DType  # in which a sum is divided
    counts_pixels: bool  # the divisor is not the same everywhere
    rows: int  # the window's height, or 0 for a loop
    new_rows: int  # those that the window above does not share
    cols: int  # the window's width, or 0 for a loop
    pattern: Pattern  # keeps the pixels at which a window starts


class Pooling:
    """The two passes over a tile."""

    def __init__(self, xp: Lanes, call: Call, method: Method) -> None:
        self.xp, self.call, self.method = xp, call, method
        self.lanes, dtype = xp.lanes(method.total), method.encoding.dtype
        lowest = -math.inf if dtype.kind == "f" else method.encoding.low
        fill = xp.constant(lowest, dtype)
        if method.mode != "max":
            fill = xp.astype(call.integer("fill"), dtype)
        self.images = PaddedPlanes(xp, call, call.array(0, dtype), fill, self.lanes, 1)
        self.pitch = call.integer("pitch")
        # Scratch starts with a row that is 1 within the image, to be summed like the others.
        self.ones = call.scratch(method.total)
        self.staged = self.ones + self.pitch

    def merged(self, values: Sequence[Value]) -> Value:
        return reduce(lambda a, b: combine(self.xp, self.method.mode, a, b), values)

    def window(self, unrolled: int, taps: Value, read: Callable[..., Value]) -> Value:
        """``read(tap)`` for each tap, combined."""
        if unrolled:
            return self.merged([read(tap) for tap in range(unrolled)])
        # Two totals, since each step waits for the one before.
        even, odd = self.xp.variable(read(0)), self.xp.variable(read(1))
        with self.xp.loop(2, taps - 1, 2) as tap:
            even.value = self.merged([even.value, read(tap)])
            odd.value = self.merged([odd.value, read(tap + 1)])
        with self.xp.when(taps & 1 == 1):
            even.value = self.merged([even.value, read(taps - 1)])
        return self.merged([even.value, odd.value])

    def down(self, plane: Value, top: Value, rows: Value, column: Value, at: Value) -> None:
        """Combine one strip's rows, for ``rows`` windows of which the first starts at ``top``."""
        xp, method = self.xp, self.method
        taps, stride = self.call.integers("row_kernel row_stride")

        def read(y: Value) -> Value:
            return xp.astype(self.images.read(plane, y, column)[0], method.total)

        if method.counts_pixels:
            self.ones.store(at, xp.astype(self.images.inside(column), method.total))
        shared = [xp.variable(read(top + i)) for i in range(method.rows - method.new_rows)]
        with xp.loop(0, rows) as row:
            y = top + row * stride
            if method.rows:
                taken = [kept.value for kept in shared]
                taken += [read(y + i) for i in range(len(shared), method.rows)]
                for kept, value in zip(shared, taken[method.new_rows :], strict=True):
                    kept.value = value
                total = self.merged(taken)
            else:
                total = self.window(0, taps, lambda i: read(y + i))
            self.staged.store(row * self.pitch + at, total)

    def along(self, row: Pointer) -> Value:
        """The windows of one strip, combined along a staged row."""
        method, lanes = self.method, self.lanes
        taps, pixel = self.call.integers("col_kernel pixel")

        def every_window(first: Pointer) -> Value:
            return self.window(method.cols, taps, lambda j: first.load(j * pixel, lanes))

        sources = [every_window(row + k * lanes) for k in range(method.pattern.sources(lanes))]
        return method.pattern.apply(sources)[0][0]

    def across(self, top: Value, rows: Value, at: Value, out: Pointer, count: Value | None) -> None:
        """Finish and store one strip."""
        xp, call, method = self.xp, self.call, self.method
        taps, stride, height, length = call.integers("row_kernel row_stride height out_length")
        area = call.number("area", method.real)
        if method.counts_pixels:
            widths = xp.astype(self.along(self.ones + at), method.real)
        with xp.loop(0, rows) as row:
            value = self.along(self.staged + at + row * self.pitch)
            if method.counts_pixels:
                y = top + row * stride
                area = widths * xp.astype(
                    xp.minimum(y + taps, height) - xp.maximum(y, 0), method.real
                )
            if method.mode != "max":
                mean = xp.astype(value, method.real) / area
                value = encode(xp, mean, method.encoding, finite=True)
            out.store(row * length, xp.astype(value, out.dtype), count=count)


@traced
def pool(xp: Lanes, call: Call, method: Method) -> None:
    passes, out = Pooling(xp, call, method), call.array(1, method.encoding.dtype)
    band, chunk, out_height, out_width = call.integers("band chunk out_height out_width")
    row_stride, row_padding = call.integers("row_stride row_padding")
    col_kernel, col_stride, col_padding = call.integers("col_kernel col_stride col_padding")
    pixel, by_pixel, lanes = call.integer("pixel"), call.integer("by_pixel") == 1, passes.lanes
    with tiles(xp, call, 3) as (plane, band_number, chunk_number):
        y, x = band_number * band, chunk_number * chunk
        rows, cols = xp.minimum(band, out_height - y), xp.minimum(chunk, out_width - x)
        top, left = y * row_stride - row_padding, (x * col_stride - col_padding) * pixel
        with xp.loop(0, ((cols - 1) * col_stride + col_kernel) * pixel, lanes) as at:
            passes.down(plane, top, rows, left + at, at)

        corner = out + ((plane * out_height + y) * out_width + x) * pixel
        length = xp.where(by_pixel, pixel, cols * pixel)
        with xp.loop(0, xp.where(by_pixel, cols, 1)) as run:
            with strips(xp, method.pattern, lanes, length) as (source, target):
                at, first = run * col_stride * pixel + source, corner + run * pixel + target
                each_width(
                    xp, length - target, lanes, lambda n: passes.across(top, rows, at, first, n)
                )


def _number_types(plan: PoolPlan) -> tuple[DType, DType] | None:
    """The types of a window's total and of its mean, or None if none would be exact."""
    dtype, area = plan.out_dtype, plan.rows.kernel * plan.cols.kernel
    if dtype.kind == "f":
        drifts = plan.mode != "max" and max(plan.rows.kernel, plan.cols.kernel) > MAX_FLOAT32_TAPS
        return (FLOAT64, FLOAT64) if dtype == FLOAT64 or drifts else (FLOAT32, FLOAT32)
    if plan.mode == "max":
        return dtype, FLOAT32
    # A quotient is nearer to a tie than a float can tell only if the sum outgrows its precision.
    bound = area << 8 * dtype.itemsize
    if bound < 2**23:
        return np.dtype(np.int16) if bound <= 2**15 else INT32, FLOAT32
    return (INT32 if bound <= 2**31 else FLOAT64, FLOAT64) if bound < 2**52 else None


def _unrolled(sweep: Sweep) -> int:
    return sweep.kernel if sweep.kernel <= MAX_UNROLLED else 0


def prepare(plan: PoolPlan, threads: int) -> Kernel | None:
    if not (types := _number_types(plan)):
        return None
    rows, cols, total = plan.rows, plan.cols, types[0]
    pixel = plan.channels if plan.format == "NHWC" else 1
    planes, lanes = (
        plan.batch * plan.channels // pixel,
        current_target().vector_bytes // total.itemsize,
    )
    shuffles = 1 < cols.stride <= MAX_SHUFFLED_STRIDE and 2 * pixel <= lanes
    method = Method(
        mode="max" if plan.mode == "max" else "sum",
        encoding=Encoding.of(plan.out_type)._replace(scaled=False),
        total=total,
        real=types[1],
        counts_pixels=plan.mode not in ("max", "average") and rows.padding + cols.padding > 0,
        rows=_unrolled(rows),
        new_rows=min(_unrolled(rows), rows.stride),
        cols=_unrolled(cols),
        pattern=Pattern(cols.stride * pixel, (tuple(range(pixel)),)) if shuffles else Pattern(),
    )

    step_bytes = cols.stride * pixel * total.itemsize
    most = max(TILE_BYTES // TILE_ROWS // step_bytes, 4 * (cols.kernel - 1) // cols.stride)
    chunk = even_part(cols.outputs, most, lanes // math.gcd(lanes, pixel) if pixel < lanes else 1)
    pitch = pitch_for(((chunk - 1) * cols.stride + cols.kernel) * pixel, total)
    band = even_part(rows.outputs, max(TILE_ROWS, TILE_BYTES // (pitch * total.itemsize)))
    scratch = ((band + 1) * pitch + (MAX_SHUFFLED_STRIDE + 1) * lanes) * total.itemsize
    if scratch > MAX_SCRATCH_BYTES:
        return None

    loads = planes * rows.outputs * (cols.size * rows.kernel + cols.outputs * cols.kernel) * pixel
    nanoseconds = 0.3 * loads / lanes + 2 * planes * rows.outputs
    counts = (planes, ceil_div(rows.outputs, band), ceil_div(cols.outputs, chunk))
    launch = pool(method).bind(
        **tile_numbers(counts, nanoseconds),
        nanoseconds=nanoseconds,
        threads=min(threads, MAX_SCRATCH_BYTES // scratch),
        scratch=scratch,
        **{f"row_{name}": number for name, number in rows._asdict().items()},
        **{f"col_{name}": number for name, number in cols._asdict().items()},
        height=rows.size,
        row_length=cols.size * pixel,
        elements=planes * rows.size * cols.size * pixel,
        prefetch_distance=PREFETCH_BYTES // plan.out_dtype.itemsize,
        out_height=rows.outputs,
        out_width=cols.outputs,
        out_length=cols.outputs * pixel,
        pixel=pixel,
        by_pixel=cols.stride > 1 and not shuffles,
        band=band,
        chunk=chunk,
        pitch=pitch,
        area=rows.kernel * cols.kernel,
        fill=zero_point(plan.out_type) if plan.mode == "average" else 0,
    )
    shape, dtype = plan.out_shape, plan.out_dtype

    def run(images: Array) -> Array:
        out = aligned_empty(shape, dtype)
        launch(np.ascontiguousarray(images), out)
        return out

    return Kernel("cpu.pool", run)
