"""``filter2d``: one launch for a batch or a list.

A kernel on the host is factored if it has rank one, and is summed in float32 if that keeps the
bound of an integer result. One on the GPU is taken as it is, since reading it would mean waiting.
"""

import math
from functools import lru_cache

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, Array, DType, is_float
from megarray.cuda.arguments import VECTOR_BYTES, divisor, narrow, struct
from megarray.cuda.launch import Launch, where_it_fits
from megarray.cuda.memory import Table
from megarray.cuda.sample.filters import MAX_FLOAT32_TAPS
from megarray.cuda.sample.images import MAX_SIDE, Images, uploaded
from megarray.cuda.sample.store import Store
from megarray.cuda.sources import instance
from megarray.formulas.separation import separated
from megarray.plans.base import Kernel
from megarray.plans.encoding import magnitude_of
from megarray.plans.filter import FilterPlan
from megarray.plans.qparams import QParams
from megarray.sizes import ceil_div

THREADS = 128
BAND = 8
MAX_PARTS = {True: (16, 32), False: (9, 16)}  # Registers hold so many taps, separable or not.
HALO_SHARES = 4  # A tile is so many times as high as its halo, if that leaves enough blocks.
SHORT_KERNEL = 5  # Up to this height a tile is one band, as in ``filter.cu``.
BUSY_BLOCKS = 1024
TILE_UNIT = 32  # Tiles of bytes then start on a sector.
MAX_ERROR = 0.249  # Rounding adds a half to this.
MAX_KERNELS = 16  # One plan remembers the tables of so many.
MAX_FLOAT32_WEIGHT = 2.0**60

Given = tuple[DType, bytes]


def _part(size: int, most: int) -> int:
    """The size of equal parts."""
    return ceil_div(size, ceil_div(size, most))


class Filter:
    def __init__(self, plan: FilterPlan) -> None:
        self._plan, self._images = plan, Images(plan, 1)
        self._store = Store(plan, 1, has_writer=False)
        self._step = plan.channels if plan.format == "NHWC" else 1
        for size, taps, start in zip(plan.in_size, plan.kernel_size, plan.origin, strict=True):
            narrow((size + taps + abs(start)) * self._step, MAX_SIDE)
        narrow(math.prod(plan.in_size) * plan.channels, 2 * MAX_SIDE)
        narrow(plan.count * plan.channels * math.prod(ceil_div(x, BAND) for x in plan.out_size))
        self._is_bounded = not is_float(plan.dtype) and not is_float(plan.out_dtype)
        is_long = max(plan.kernel_size) > MAX_FLOAT32_TAPS
        self._sums = FLOAT64 if is_long and not self._is_bounded else plan.compute_dtype
        self._launch = lru_cache(None)(self._make_launch)
        self._chosen = lru_cache(MAX_KERNELS)(self._choose)

    def _numbers(self, qparams: QParams) -> tuple[Table | None, Array, Array]:
        """The store's arguments, and the zero point. Channels differ only in their border."""
        channels, store = self._store.arguments(qparams)
        is_needed = self._plan.border == "constant" and len(set(self._plan.border_value)) > 1
        return channels if is_needed else None, store, np.int32(qparams.zero_point)

    def _make_launch(self, sums: DType, separable: bool, shifts: bool, kind: str) -> Launch:
        plan, step, vector = self._plan, self._step, VECTOR_BYTES // sums.itemsize
        (height, width), staged = plan.out_size, THREADS * vector
        most_rows, most_columns = MAX_PARTS[separable]
        rows = _part(plan.kernel_size[0], most_rows)
        columns = _part(plan.kernel_size[1], min(most_columns, staged // 2 // step + 1))
        lead = plan.origin[1] * step % vector
        most = (staged - lead - (columns - 1) * step - vector) // TILE_UNIT * TILE_UNIT
        tile_width = TILE_UNIT * _part(ceil_div(width * step, TILE_UNIT), most // TILE_UNIT)
        across, planes = ceil_div(width * step, tile_width), plan.channels // step
        bands = plan.count * planes * across * ceil_div(height, BAND)
        halo = plan.kernel_size[0] - 1
        wanted = ceil_div(HALO_SHARES * halo, BAND) if halo >= SHORT_KERNEL else 1
        tile_height = BAND * max(1, min(wanted, bands // BUSY_BLOCKS))
        grid = across, ceil_div(height, tile_height), planes
        shape = struct(
            tiles_across=divisor(grid[0]),
            tiles_down=divisor(grid[1]),
            planes=divisor(grid[2]),
            tile_height=tile_height,
            tile_width=tile_width,
            top=plan.origin[0],
            left=plan.origin[1],
        )
        sizes = *plan.kernel_size, rows, columns, step, lead
        kernel = instance("FilterKernel", sums, separable, *sizes)
        modes = f"Border::{plan.border}", shifts, width * step % vector == 0
        name = instance("filter", plan.dtype, kernel, *modes, kind, self._store.name)
        threads = plan.count * math.prod(grid) * THREADS
        return Launch("filter.cu", name, threads, shape, block=THREADS)

    @np.errstate(all="ignore")
    def _choose(self, qparams: QParams, *given: Given | None) -> tuple[DType, Table, Table | None]:
        """The type of a kernel's sums, and its two vectors or its one array."""
        plan, sums = self._plan, self._sums
        passes = [np.frombuffer(data, dtype).astype(FLOAT64) for dtype, data in filter(None, given)]
        magnitude = allowed = 0.0
        if self._is_bounded:
            fills = plan.border_value if plan.border == "constant" else ()
            magnitude = max([magnitude_of(plan.dtype), *map(abs, fills)]) + abs(qparams.zero_point)
            level = qparams.out_scale if plan.encoding.scaled else 1
            allowed = MAX_ERROR * level / (qparams.scale if plan.normalises else 1)
        if not plan.is_pair and min(plan.kernel_size) > 1:
            kernel = passes[0].reshape(plan.kernel_size)
            vectors, error = separated(kernel, magnitude or None, plan.compute_dtype)
            if error <= allowed / 2:
                passes, allowed = list(vectors), allowed - error
        norms = [float(np.abs(x).sum()) for x in passes]
        roundings = sum(x.size + 2 for x in passes) + 4
        error = roundings * float(np.finfo(FLOAT32).epsneg) * magnitude * (math.prod(norms) + 1)
        is_ordinary = all(1 / MAX_FLOAT32_WEIGHT < x < MAX_FLOAT32_WEIGHT for x in norms)
        if error > allowed or not is_ordinary:
            sums = FLOAT64
        first, *rest = (Table(x.astype(sums)) for x in passes)
        return sums, first, rest[0] if rest else None

    def write(
        self, out: Array, qparams: QParams, kernel: Array, across: Array, *sources: Array
    ) -> None:
        if type(kernel) is np.ndarray and (across is None or type(across) is np.ndarray):
            more = None if across is None else (across.dtype, across.tobytes())
            sums, first, second = self._chosen(qparams, (kernel.dtype, kernel.tobytes()), more)
            down, across = first(), second and second()
        else:
            sums = FLOAT64 if self._is_bounded else self._sums
            down, across = (
                uploaded(kernel, sums),
                None if across is None else uploaded(across, sums),
            )
        kind, planes, images, _, _copies = self._images.find(None, sources)
        channels, store, zero = qparams.derived(self._numbers)
        launch = self._launch(sums, across is not None, qparams.zero_point != 0, kind)
        launch(out, channels and channels(), store, planes, images, down, across, zero)


@where_it_fits
def prepare(plan: FilterPlan) -> Kernel:
    return Kernel("cuda.filter", Filter(plan).write)
