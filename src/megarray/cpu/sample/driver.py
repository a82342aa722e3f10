"""Preparing a resampling: its variant for the strides at hand, its tiles and its launches."""

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from megarray.arrays import FLOAT32, INT64, Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.runtime import Retry, Work
from megarray.cpu.runtime.retry import Step
from megarray.cpu.sample import pixels
from megarray.cpu.sample.axis_aligned import axis_aligned
from megarray.cpu.sample.coordinates import MAX_ROWS, Coordinates
from megarray.cpu.sample.flat import flat, flat_record_bytes, flat_scratch_bytes
from megarray.cpu.sample.gather.records import record_bytes, scratch_bytes
from megarray.cpu.sample.gather.segments import has_readers
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.sample.general import careful, general
from megarray.cpu.sample.store import StoreParams, StoreVariant, store_constants
from megarray.cpu.sample.tile import SampleParams, SampleVariant
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams
from megarray.plans.warp import WarpPlan
from megarray.sizes import even_part, floor_power

MAX_SIDE = 2**28  # Positions in a mirrored image must stay within int32.
MAX_LAUNCHES = 8  # One plan remembers so many kinds of strides and coordinates.
TILE_SIDE = 64
FLAGGED_NANOSECONDS = 50_000  # Less work is redone whole, which spares every call its flags.
NO_INDICES = np.empty(0, INT64)


def _pixel_nanoseconds(plan: WarpPlan, gather: GatherVariant) -> float:
    """About how long a pixel takes with 16 lanes."""
    size, channels = plan.out_dtype.itemsize, plan.channels
    if gather.flat:
        return 0.03 + (0.02 + 0.03 * size) * channels
    if gather.fused:
        return 0.15 + (0.05 + 0.04 * size) * channels
    if gather.copies:
        return 0.15 + 0.03 * size * channels
    return 0.3 + (0.03 * plan.dtype.itemsize + 0.05 * plan.taps * gather.fetched_rows) * channels


def tiles(plan: WarpPlan, gather: GatherVariant) -> Work:
    """A task for each tile. No tile starts within the last register of a row."""
    (height, width), lanes, widest = plan.out_size, gather.lanes, TILE_SIDE
    if gather.axis_aligned:
        each = flat_record_bytes(gather) if gather.flat else record_bytes(gather)
        widest = max(widest, current_tuning().caches.l1 // 2 // each * lanes)
    tile = (
        1,
        even_part(height, TILE_SIDE * (1 + gather.flat), lanes),
        even_part(width, widest, lanes),
    )
    nanoseconds = plan.count * height * width * _pixel_nanoseconds(plan, gather) * 16 / lanes
    return Work.in_boxes((plan.count, height, max(1, width - lanes + 1)), tile, nanoseconds)


def _keeps_bytes(plan: WarpPlan) -> bool:
    """Whether every value is a mean of bytes that is only rounded, so that fixed point serves."""
    is_plain = plan.dtype == np.uint8 and plan.encoding == Encoding.of(plan.dtype)
    fills = plan.border_value if plan.border == "constant" else ()
    return is_plain and not plan.normalises and all(0 <= fill <= 255 for fill in fills)


def _linear(plan: WarpPlan, gather: GatherVariant, store: StoreVariant) -> GatherVariant:
    """The quickest linear variant. Strides have no say in whether it uses fixed point."""
    fixed = gather._replace(fixed_point=_keeps_bytes(plan))
    if not gather.axis_aligned:
        return gather if plan.border == "wrap" else fixed._replace(fused=True)
    is_flat = fixed.fixed_point or (store.is_flat and not store.normalises)
    return fixed._replace(flat=True) if is_flat and has_readers(current_target(), fixed) else gather


class Sampler:
    """A prepared plan. It binds its kernels when it first meets each kind of strides.

    It takes the images' sizes from the images, and not from the plan.
    """

    def __init__(self, plan: WarpPlan, coordinates: type[Coordinates], threads: int) -> None:
        self._plan, self._coordinates, self._threads = plan, coordinates, threads
        self._constants = partial(store_constants, plan)
        self._launches: dict[Any, tuple[Retry, Array]] = {}
        self._retry = lru_cache(MAX_LAUNCHES)(self._prepare)

    def _bound(self, variant: SampleVariant, work: Work, step: int, flags: int) -> Step:
        plan, gather, caches = self._plan, variant.gather, current_tuning().caches
        fitting = floor_power(caches.l1 * 5 // 12 // record_bytes(gather))
        # In a small output, shorter blocks leave fewer pixels to share one with the border.
        most = MAX_ROWS // 2 if min(plan.out_size) <= 2 * TILE_SIDE else MAX_ROWS
        kernel, records = careful if gather.careful else general, min(max(fitting, 2), most)
        if gather.axis_aligned:
            kernel = flat if gather.flat else axis_aligned
            records = work.axes[-1].most // gather.lanes + 1
        moved = math.prod(plan.out_shape) * (plan.dtype.itemsize + plan.out_dtype.itemsize)
        prefetches = (moved > caches.l2 * 3 // 2) + (moved > caches.l3 // 2)
        out = StoreParams(*plan.out_size, plan.channels)
        params = SampleParams(out, step, records, prefetches, flags)
        scratch = (flat_scratch_bytes if gather.flat else scratch_bytes)(gather, records)
        return kernel(variant).bind(params, work, self._threads, scratch).run

    def _prepare(self, source: pixels.PixelVariant, aligned: bool, operand_bytes: int) -> Retry:
        plan, lanes = self._plan, current_target().lanes(FLOAT32)
        store = StoreVariant.of(plan, source.bundle, lanes)
        gather = GatherVariant(
            *(source.dtype, source.bundle, source.offset_dtype, store.compute_dtype, lanes),
            *(plan.taps, plan.border, plan.copies, aligned),
        )
        slow_gather = gather._replace(axis_aligned=False, careful=True)
        if plan.taps == 2 and plan.compute_dtype == FLOAT32:
            gather = _linear(plan, gather, store)
        fast, work = SampleVariant(self._coordinates, source, gather, store), tiles(plan, gather)
        slow = fast._replace(gather=slow_gather)
        step = 0 if plan.shared_matrix else operand_bytes // plan.count
        flags = work.tasks if work.nanoseconds > FLAGGED_NANOSECONDS else 0
        redo = partial(self._bound, slow, work.where_flagged() if flags else work, step, flags)
        return Retry(self._bound(fast, work, step, flags), redo, flags)

    def write(
        self,
        out: Array,
        qparams: QParams,
        operand: Array,
        indices: Array,
        *images: Array,
        more: tuple[Array, ...] = (),
    ) -> None:
        """``more`` are the further operands of the coordinates, already prepared."""
        operand, aligned = self._coordinates.prepare(operand)
        key = aligned, *[(x.shape, x.strides) for x in images]
        if (found := self._launches.get(key)) is None:
            if pixels.is_scattered(self._plan, images, self._plan.taps**2):
                return self.write(
                    out, qparams, operand, indices, *map(contiguous, images), more=more
                )
            if len(self._launches) >= MAX_LAUNCHES:
                self._launches.clear()
            source, table = pixels.describe(self._plan, images)
            found = self._launches[key] = self._retry(source, aligned, operand.nbytes), table
        retry, table = found
        indices = NO_INDICES if indices is None else indices
        retry.run(out, qparams.derived(self._constants), operand, *more, indices, table, *images)

    def write_one(
        self, out: Array, qparams: QParams, operand: Array, indices: Array, image: Array
    ) -> None:
        """``write`` for one source. It spares a small call the packing of arguments."""
        operand, aligned = self._coordinates.prepare(operand)
        found = self._launches.get((aligned, (image.shape, image.strides)))
        if found is None or indices is not None:
            return self.write(out, qparams, operand, indices, image)
        retry, table = found
        retry.run(out, qparams.derived(self._constants), operand, NO_INDICES, table, image)
