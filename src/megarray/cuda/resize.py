"""``resize``: one launch for any batch, list or set of boxes.

The kernel works out its own geometry and weights. The host only sizes the tiles, from the largest
box, and chooses the type of the sums.
"""

import math
import struct as packing
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from megarray import generic
from megarray.arrays import FLOAT64, Array, DType
from megarray.cuda.arguments import SECTOR_BYTES, VECTOR_BYTES, TooLarge, divisor, struct
from megarray.cuda.launch import WARP_LANES, Launch, where_it_fits
from megarray.cuda.sample.filters import MAX_FLOAT32_TAPS, chroma_maps, coding, most_step
from megarray.cuda.sample.images import INLINE_BYTES, Images, group_of, inline
from megarray.cuda.sample.store import Store
from megarray.cuda.sample.tiles import Tiles, pixels
from megarray.cuda.sources import instance
from megarray.formulas.resampling import RADII
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.resize import ResizePlan
from megarray.sizes import ceil_div

THREADS = 128
STRIP_BYTES = 4096  # Each output row of a band has so much shared memory.
TILE_HEIGHTS = 32, 16, 8, 4
BUSY_BLOCKS = 2048  # Tiles are lowered until a job has so many, three times what an H100 holds.
MIN_TILE_WIDTH = 4  # Stores of bytes take four pixels at a time.
MAX_BYTE_TAPS = 4096  # 8-bit images allow more round-off.
STEP_GRAIN = 4  # Steps are rounded up to a quarter, so that similar boxes share a launch.
MAX_LAUNCHES = 256
NEAREST_COLUMN_HEIGHTS = 32, 16, 8, 4
BOX_BYTES = 32


class BoxList:
    """The ``Boxes`` of a call, under the name ``template``."""

    def __init__(self, plan: ResizePlan, template: str) -> None:
        self._room = BOX_BYTES if plan.count == 1 else INLINE_BYTES
        self._kind = instance(template, self._room // BOX_BYTES)
        self._rest = packing.pack("3i4x", *plan.out_size, plan.letterbox)
        self._whole = instance(template, 1), None, np.void(bytes(BOX_BYTES) + self._rest)

    def arguments(self, boxes: Array) -> tuple[str, Array, Array]:
        """The struct's type, any table, and the struct."""
        if boxes is None:
            return self._whole
        table, entries = inline(boxes.tobytes(), self._room)
        return self._kind, table, np.void(entries + self._rest)


class Nearest:
    """One tap for each output is a warp, which can also copy any type bit for bit."""

    def __init__(self, plan: ResizePlan) -> None:
        self._tiles, self._boxes = Tiles(plan, NEAREST_COLUMN_HEIGHTS), BoxList(plan, "BoxPixels")
        self._sampler = instance("Sampler", instance("Gather", pixels(plan), 1, "Border::constant"))

    def run(
        self, out: Array, qparams: QParams, boxes: Array, indices: Array, sources: Sequence[Array]
    ) -> None:
        kind, table, value = self._boxes.arguments(boxes)
        self._tiles.run(out, qparams, indices, sources, self._sampler, kind, table, None, value)


def _is_flat(plan: ResizePlan) -> bool:
    """Whether the pass down can take rows as they lie, and not a pixel at a time."""
    if plan.alpha:  # A thread's vector must hold whole pixels.
        is_whole = plan.channels in (2, 4) and plan.channels * plan.dtype.itemsize <= VECTOR_BYTES
        return is_whole and plan.format == "NHWC"
    return plan.format == "NCHW" or group_of(plan) == plan.channels


class Separable:
    def __init__(self, plan: ResizePlan) -> None:
        self._plan, self._is_flat = plan, _is_flat(plan)
        group = 1 if plan.alpha and not self._is_flat else group_of(plan)
        self._is_planar = bool(plan.yuv) or (plan.format == "NCHW" and not plan.alpha)
        # Each pixel has so many elements in a strip.
        self._elements = 1 if self._is_planar else max(group, 2 * plan.alpha)
        self._images, self._store = Images(plan, group), Store(plan, group)
        self._numbers, self._boxes = self._store.arguments, BoxList(plan, "Boxes")
        self._launch = lru_cache(MAX_LAUNCHES)(self._make_launch)
        is_coarse = plan.dtype.itemsize == 1 and not plan.alpha
        self._most_step = most_step(plan, MAX_BYTE_TAPS if is_coarse else MAX_FLOAT32_TAPS)
        if not plan.antialias or plan.interpolation == "nearest":
            self._most_step = math.inf

    def _source(self, sums: DType) -> str:
        plan, template = self._plan, "FlatRows" if self._is_flat else "GatheredRows"
        if plan.yuv:
            rows = instance("FlatRows", plan.dtype, sums, 1, False)
            return instance("YuvPlanes", rows, *coding(plan.yuv))
        rows = instance(template, plan.dtype, sums, self._elements, plan.alpha)
        if self._is_planar and plan.channels > 1:
            return instance("Planar", rows, self._store.group)
        return instance("Interleaved", rows, plan.alpha)

    def _tile_width(self, step: float, sums: DType) -> int:
        """Tiles are equally wide, fit a strip if they can, and start their rows on a sector."""
        plan, width = self._plan, self._plan.out_size[1]
        taps = 2 * RADII.get(plan.interpolation, 0.5) * (max(step, 1) if plan.antialias else 1) + 2
        room = (STRIP_BYTES // sums.itemsize - VECTOR_BYTES) // self._elements
        most = max(MIN_TILE_WIDTH, min(THREADS, int((room - taps) / step) + 1))
        pixel = plan.out_dtype.itemsize * (plan.channels if plan.out_format == "NHWC" else 1)
        unit = max(MIN_TILE_WIDTH, SECTOR_BYTES // math.gcd(SECTOR_BYTES, pixel))
        if width * pixel % SECTOR_BYTES:  # No tile can, so full warps make the fewest stores.
            unit = WARP_LANES
        while unit > most:
            unit //= 2
        tiles = ceil_div(width, most // unit * unit)
        return ceil_div(width, tiles * unit) * unit

    def _make_launch(self, quarters: int, is_long: bool, *kinds: str) -> Launch:
        plan, (height, width) = self._plan, self._plan.out_size
        sums = FLOAT64 if is_long else plan.compute_dtype
        tile_width = self._tile_width(quarters / STEP_GRAIN, sums)
        groups, across = plan.channels // self._store.group, ceil_div(width, tile_width)
        for tile_height in TILE_HEIGHTS:
            blocks = plan.count * groups * across * ceil_div(height, tile_height)
            if blocks >= BUSY_BLOCKS:
                break
        shape = struct(
            groups=divisor(groups),
            tiles_across=divisor(across),
            tiles_down=divisor(ceil_div(height, tile_height)),
            tile_height=tile_height,
            tile_width=tile_width,
            **chroma_maps(plan),
            transparent_below=np.float32(plan.transparent_below),
        )
        # An output can be far narrower than a pixel, and float32 would lose its overlaps.
        offsets = FLOAT64 if plan.interpolation == "area" else sums
        interpolation = f"Interpolation::{plan.interpolation}"
        footprint = instance("Footprint", interpolation, plan.antialias, sums, offsets)
        name = instance("resize", self._source(sums), footprint, *kinds, self._store.name)
        return Launch("resize.cu", name, blocks * THREADS, shape, block=THREADS)

    def run(
        self, out: Array, qparams: QParams, boxes: Array, indices: Array, sources: Sequence[Array]
    ) -> None:
        kind, planes, images, (down, across), _copies = self._images.find(indices, sources)
        if boxes is not None and len(boxes) == 1:
            ((left, top, right, bottom),) = boxes.tolist()
            down, across = bottom - top, right - left
        elif boxes is not None:
            across, down = np.maximum.reduce(boxes[:, 2:] - boxes[:, :2]).tolist()
        height, width = self._plan.out_size
        step, step_down = across / width, down / height
        longest = step if step > step_down else step_down
        quarters = int(STEP_GRAIN * (longest if self._plan.letterbox else step)) + 1
        box_kind, table, value = self._boxes.arguments(boxes)
        launch = self._launch(quarters, longest > self._most_step, box_kind, kind)
        channels, store = qparams.derived(self._numbers)
        launch(out, channels and channels(), store, planes, images, table, value)


@where_it_fits
def prepare(plan: ResizePlan) -> Kernel:
    is_one_tap = plan.interpolation == "nearest" and not (plan.yuv or plan.alpha)
    run = (Nearest(plan) if is_one_tap else Separable(plan)).run

    def write(out: Array, qparams: QParams, boxes: Array, indices: Array, *sources: Array) -> None:
        try:
            run(out, qparams, boxes, indices, sources)
        except TooLarge:  # The plan holds no sizes, so only a call can show this.
            generic.prepare(plan).write(out, qparams, boxes, indices, *sources)

    return Kernel("cuda.resize", write)
