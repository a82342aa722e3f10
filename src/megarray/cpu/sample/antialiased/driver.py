"""Preparing an antialiased warp: a launch for each kind of strides and width of filter."""

import math
from functools import partial
from typing import Any

import numpy as np

from megarray import generic
from megarray.arrays import FLOAT32, FLOAT64, INT64, Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Launch, Work, lay_out
from megarray.cpu.sample import pixels
from megarray.cpu.sample.antialiased.kernel import (
    AntialiasParams,
    AntialiasVariant,
    Scratch,
    antialiased,
)
from megarray.cpu.sample.antialiased.source import BLOCK_ROWS
from megarray.cpu.sample.antialiased.sums import record_vectors
from megarray.cpu.sample.coordinates import NEAR
from megarray.cpu.sample.driver import NO_INDICES, TILE_SIDE
from megarray.cpu.sample.store import StoreParams, StoreVariant, store_constants
from megarray.cpu.targets import current_target, current_tuning
from megarray.formulas import resampling
from megarray.plans.qparams import QParams
from megarray.plans.warp import WarpPlan
from megarray.sizes import even_part

MAX_LAUNCHES = 32
MAX_TAPS = 256  # The round-off of longer sums in float32 would show.


class AntialiasedSampler:
    """A prepared plan. Matrices that reach or shrink very far are left to the array API."""

    def __init__(self, plan: WarpPlan, threads: int) -> None:
        self._plan, self._threads, self._constants = plan, threads, partial(store_constants, plan)
        self._launches: dict[Any, tuple[Launch | None, Array]] = {}

    def _bind(self, step: int, *images: Array) -> tuple[Launch | None, Array]:
        """A launch for filters that are widened up to ``step`` times, and the images' table."""
        plan, target, (source, table) = (
            self._plan,
            current_target(),
            pixels.describe(self._plan, images),
        )
        lanes, (height, width) = target.lanes(FLOAT32), plan.out_size
        taps = math.ceil(2 * resampling.reach(np, plan.interpolation, step))
        side = math.ceil(step * math.hypot(lanes, BLOCK_ROWS)) + taps + 2
        records = BLOCK_ROWS * record_vectors(taps, taps, lanes) * target.vector_bytes
        staging = side * (side * source.bundle * plan.dtype.itemsize + INT64.itemsize)
        places, scratch = lay_out(Scratch(records, staging))
        if taps > MAX_TAPS or scratch > MAX_SCRATCH_BYTES:
            return None, table
        squares = math.ceil(taps / (lanes // source.bundle)) * plan.channels / source.bundle
        copying = 0.5 * plan.channels / source.bundle * step**2  # A border may ask for this.
        nanoseconds = plan.count * height * width * (0.3 * squares * (taps + 2) + copying)
        grid = plan.count, height, max(1, width - lanes + 1)
        work = Work.in_boxes(grid, (1, BLOCK_ROWS, even_part(width, TILE_SIDE, lanes)), nanoseconds)
        store = StoreVariant.of(plan, source.bundle, lanes)
        kernel = antialiased(AntialiasVariant(plan.interpolation, plan.border, source, store))
        out = StoreParams(height, width, plan.channels)
        prefetches = sum(image.nbytes for image in images) > current_tuning().caches.l2
        params = AntialiasParams(out, 0 if plan.shared_matrix else 6, prefetches, places)
        return kernel.bind(params, work, self._threads, scratch), table

    def _widest_step(self, matrices: Array) -> int | None:
        """It is rounded up, or is None unless all coordinates are finite and ``NEAR``."""
        widest, reach = 1.0, sum(self._plan.out_size) + TILE_SIDE
        for a, b, c in matrices.reshape(-1, 3).tolist():
            step = math.hypot(a, b)
            if not step * reach + abs(c) < NEAR:
                return None
            widest = max(widest, step)
        return math.floor(widest) + 1

    def write(
        self, out: Array, qparams: QParams, matrices: Array, indices: Array, *images: Array
    ) -> None:
        matrices, launch, table = np.ascontiguousarray(matrices, FLOAT64), None, None
        if step := self._widest_step(matrices):
            is_dense = all(image.flags.c_contiguous for image in images)
            if not is_dense and pixels.is_scattered(self._plan, images, 2 * step**2):
                images = tuple(map(contiguous, images))
            key = step, *[image.strides for image in images]
            if (found := self._launches.get(key)) is None:
                if len(self._launches) >= MAX_LAUNCHES:
                    self._launches.clear()
                found = self._launches[key] = self._bind(step, *images)
            launch, table = found
        if launch is None:
            generic.prepare(self._plan).write(out, qparams, matrices, indices, *images)
            return
        indices = NO_INDICES if indices is None else indices
        launch.run(out, qparams.derived(self._constants), matrices, indices, table, *images)
