"""``warp_affine`` on the CPU. Images of any strides can be read in place."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, FLOAT64, INT32, INT64, Array
from megarray.cpu.common.contiguous import MAX_COPIED_BYTES, contiguous
from megarray.cpu.permute import WORD_SIZES
from megarray.cpu.runtime import Launch
from megarray.cpu.runtime.results import allocator
from megarray.cpu.targets import current_target
from megarray.cpu.warp.records import record_bytes, spare_bytes
from megarray.cpu.warp.slanted import warp_slanted
from megarray.cpu.warp.upright import warp_upright
from megarray.cpu.warp.variant import Variant
from megarray.plans.base import Kernel
from megarray.plans.encoding import Encoding
from megarray.plans.warp import WarpPlan
from megarray.quantized import scale_and_zero
from megarray.sizes import ceil_div, even_part

MAX_SIDE = 2**28  # positions in a mirrored image stay within int32
MAX_BUNDLE = 4
MAX_PIXEL_BYTES = 256
MAX_JOBS = 8  # kinds of strides and matrices that one plan remembers
TILE_SIDE = 64
UPRIGHT_TILE_BYTES = 24 << 10  # of records, as is the next: both suit a first-level cache
BLOCK_BYTES = 20 << 10
BLOCK_ROWS = 16
SMALL_SIDE = 384
CACHED_BYTES = 3 << 19  # less data than this needs no prefetching
NO_INDICES = np.empty(0, INT64)
BYTE = np.dtype(np.uint8)
_strides_of = attrgetter("strides")

Strides = dict[str, int]


def _strides(plan: WarpPlan, image: Array) -> Strides:
    """A source's strides by axis name. An axis that is absent or has one index gets 0."""
    axes = {2: "HW", 3: plan.format[1:], 4: plan.format}[image.ndim]
    steps = zip(axes, image.shape, image.strides, strict=True)
    return dict.fromkeys("NCHW", 0) | {axis: stride for axis, size, stride in steps if size > 1}


def _lanes() -> int:
    return current_target().vector_bytes // FLOAT32.itemsize


def _variant(plan: WarpPlan, strides: list[Strides], upright: bool) -> Variant:
    channels, planar, size = plan.channels, plan.out_format == "NCHW", plan.dtype.itemsize
    steps = {own["C"] for own in strides}
    if plan.copies:  # only an element's size matters
        bundle = min(channels, MAX_PIXEL_BYTES // size) if steps == {size} and not planar else 1
        dtype, real, encoding = np.dtype(f"V{size}"), FLOAT32, Encoding(np.dtype(f"V{size}"))
    else:
        bundle = min(channels, MAX_BUNDLE) if steps in ({size}, {-size}) else 1
        dtype, real, encoding = plan.dtype, plan.real, plan.encoding
    spans = (
        source.height * abs(own["H"]) + source.width * abs(own["W"])
        for source, own in zip(plan.sources, strides, strict=True)
    )
    return Variant(
        dtype=dtype,
        taps=plan.taps,
        border=plan.border,
        bundle=bundle,
        reverses=bundle > 1 and steps == {-size},
        copies=plan.copies,
        real=real,
        normalises=plan.shift is not None,
        encoding=encoding,
        writes="planes" if planar and channels > 1 else "pixels" if bundle == channels else "parts",
        upright=upright,
        narrow=plan.out_size[1] < _lanes(),
        offset=INT32 if max(spans) < 2**31 else INT64,
    )


class Tiling(NamedTuple):
    """The size of tiles, and how many an output has. The last across takes what is left over."""

    height: int
    width: int
    down: int
    across: int

    @staticmethod
    def of(plan: WarpPlan, variant: Variant) -> "Tiling":
        (height, width), lanes, widest = plan.out_size, _lanes(), TILE_SIDE
        if variant.upright:
            widest = max(widest, UPRIGHT_TILE_BYTES // record_bytes(variant, lanes) * lanes)
        tile = even_part(height, TILE_SIDE, lanes), even_part(width, widest, lanes)
        return Tiling(
            *tile, ceil_div(height, tile[0]), max(1, ceil_div(width - lanes + 1, tile[1]))
        )


def _launch(plan: WarpPlan, variant: Variant, tiling: Tiling, threads: int) -> Launch:
    lanes, (height, width), records = _lanes(), plan.out_size, BLOCK_ROWS
    if min(height, width) < SMALL_SIDE:  # fewer pixels then share a block with the border
        records //= 2
    while records > 2 and records * record_bytes(variant, lanes) > BLOCK_BYTES:
        records //= 2
    if variant.upright:
        records = tiling.width // lanes + 1
    elements = plan.count * height * width * plan.channels
    per_element = (
        0.3 / plan.channels + 0.03 * plan.dtype.itemsize + 0.05 * plan.taps * variant.fetched_rows
    )
    scale, zero = scale_and_zero(plan.out_type)
    return (warp_upright if variant.upright else warp_slanted)(variant).bind(
        tasks=plan.count * tiling.down * tiling.across,
        nanoseconds=elements * per_element * 16 / lanes,
        threads=threads,
        scratch=spare_bytes(variant, lanes) + records * record_bytes(variant, lanes),
        height=height,
        width=width,
        channels=plan.channels,
        tiles_down=tiling.down,
        tiles_across=tiling.across,
        tile_height=tiling.height,
        tile_width=tiling.width,
        rows=records,
        prefetches=elements * (plan.dtype.itemsize + plan.out_dtype.itemsize) > CACHED_BYTES,
        sources=len(plan.sources),
        matrix_step=0 if plan.shared_matrix else 6,
        scale=scale,
        zero=zero,
    )


def _numbers(plan: WarpPlan) -> Array:
    if plan.copies:
        return np.array(plan.border_value, plan.dtype)
    unused = plan.border_value
    with np.errstate(over="ignore"):
        columns = np.array(
            [plan.border_value, plan.shift or unused, plan.gain or unused], plan.real
        )
    return columns.T.copy()


class Job(NamedTuple):
    """How a plan runs on images with certain strides."""

    launch: Launch
    geometry: Array
    tasks: int
    careful: Callable[[], Launch]


def _job(plan: WarpPlan, images: tuple[Array, ...], upright: bool, threads: int) -> Job:
    strides = [_strides(plan, image) for image in images]
    variant = _variant(plan, strides, upright)
    lowest = -(variant.bundle - 1) * plan.dtype.itemsize * variant.reverses
    geometry = [
        (source.height, source.width, own["H"], own["W"], own["N"], own["C"], lowest)
        for source, own in zip(plan.sources, strides, strict=True)
    ]
    tiling = Tiling.of(plan, variant)
    return Job(
        _launch(plan, variant, tiling, threads),
        np.array(geometry, INT64),
        plan.count * tiling.down * tiling.across,
        lambda: _launch(plan, variant._replace(upright=False, careful=True), tiling, threads),
    )


def _is_scattered(plan: WarpPlan, images: tuple[Array, ...]) -> bool:
    """Whether channels lie apart, and copying them together beats a pass for each."""
    size, read = plan.dtype.itemsize, sum(image.size for image in images)
    if plan.channels == 1 or {plan.format, plan.out_format} != {"NHWC"} or size not in WORD_SIZES:
        return False
    is_cheap = read <= 2 * math.prod(plan.out_shape) and read * size <= MAX_COPIED_BYTES
    return is_cheap and any(abs(image.strides[-1]) != size for image in images)


def prepare(plan: WarpPlan, threads: int) -> Kernel | None:
    if any(max(source.height, source.width) > MAX_SIDE for source in plan.sources):
        return None
    new, numbers = allocator(plan.out_shape, plan.out_dtype), _numbers(plan)
    jobs: dict[Any, Job] = {}

    def run(matrices: Array, indices: Array, *images: Array) -> Array:
        out, matrices = new(), np.ascontiguousarray(matrices, FLOAT64)
        upright = matrices.item(1) == 0 == matrices.item(3) and (
            plan.shared_matrix or not matrices.reshape(-1, 6)[:, 1:4:2].any()
        )
        key = (upright, *map(_strides_of, images))
        job = jobs.get(key)
        if job is None:
            if _is_scattered(plan, images):
                return run(matrices, indices, *map(contiguous, images))
            if len(jobs) >= MAX_JOBS:
                jobs.clear()
            job = jobs[key] = _job(plan, images, upright, threads)
        launch, geometry, tasks, careful = job
        redo, indices = np.zeros(1 + tasks, BYTE), NO_INDICES if indices is None else indices
        launch(out, redo, matrices, indices, numbers, geometry, *images)
        if redo.item(0):
            careful()(out, redo, matrices, indices, numbers, geometry, *images)
        return out

    return Kernel("cpu.warp", run)
