"""Warping a ``YUVImage``: each plane goes through the gather, and their RGB through the store."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.lib.stride_tricks import as_strided

from megarray.arrays import FLOAT32, Array
from megarray.cpu.runtime import Retry
from megarray.cpu.runtime.retry import Step
from megarray.cpu.sample import pixels
from megarray.cpu.sample.coordinates import MAX_ROWS, Coordinates
from megarray.cpu.sample.driver import MAX_LAUNCHES, NO_INDICES, tiles
from megarray.cpu.sample.gather.records import scratch_bytes
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.sample.pixels import PixelVariant
from megarray.cpu.sample.store import StoreParams, StoreVariant, store_constants
from megarray.cpu.sample.tile import SampleParams, SampleVariant
from megarray.cpu.sample.yuv.kernel import PlaneVariant, YUVVariant, warp_yuv
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.qparams import QParams
from megarray.plans.warp import WarpPlan


def _distance(u: Array, v: Array) -> int:
    """1 or -1 if each v lies so many bytes after its u, as in NV12 and NV21, or else 0."""
    if u.strides[-1] != 2 or u.strides != v.strides:
        return 0
    distance: int = v.ctypes.data - u.ctypes.data
    return distance if abs(distance) == 1 else 0


def _described(
    plan: WarpPlan, planes: Sequence[Array], distance: int
) -> tuple[PixelVariant, Array]:
    """``pixels.describe`` for one plane of each source, with any that lies ``distance`` after."""
    channels = 2 if distance else 1
    views = [as_strided(x, (*x.shape, channels), (*x.strides, distance)) for x in planes]
    return pixels.describe(replace(plan, channels=channels, format="NHWC"), views)


class YUVSampler:
    """A prepared plan. It binds its kernels when it first meets each kind of strides."""

    def __init__(self, plan: WarpPlan, coordinates: type[Coordinates], threads: int) -> None:
        self._plan, self._coordinates, self._threads = plan, coordinates, threads
        self._constants = partial(store_constants, plan)
        self._launches: dict[Any, tuple[Retry, list[Array]]] = {}

    def _plane(self, source: PixelVariant, border: str) -> PlaneVariant:
        plan, lanes = self._plan, current_target().lanes(FLOAT32)
        gather = GatherVariant(
            *(source.dtype, source.bundle, source.offset_dtype, plan.compute_dtype, lanes),
            *(plan.taps, border, False, False),
        )
        fused = plan.taps == 2 and plan.compute_dtype == FLOAT32 and border != "wrap"
        return PlaneVariant(source, gather._replace(fused=fused))

    def _prepare(
        self, operand: Array, distance: int, planes: Sequence[Array]
    ) -> tuple[Retry, list[Array]]:
        plan, coding = self._plan, self._plan.yuv
        assert coding
        sources, tables = zip(
            *(_described(plan, planes[k::3], distance * (k == 1)) for k in range(3)), strict=True
        )
        # A constant border covers the colours, so each plane's own edge is repeated under it.
        border = "replicate" if plan.border == "constant" else plan.border
        luma = self._plane(sources[0], border)
        widest = max(sources[1:], key=lambda own: (own.bundle, own.offset_dtype.itemsize))
        chroma = self._plane(widest, "replicate" if any(coding.halved) else border)
        whole, planar = (
            luma.gather._replace(border=plan.border, fused=False),
            YUVVariant(coding, luma, chroma),
        )
        store, work = StoreVariant.of(plan, 3, whole.lanes), tiles(replace(plan, channels=4), whole)
        step = 0 if plan.shared_matrix else operand.nbytes // plan.count
        prefetches = (
            math.prod(plan.out_shape) * plan.out_dtype.itemsize > current_tuning().caches.l2
        )
        params = SampleParams(
            StoreParams(*plan.out_size, 3), step, MAX_ROWS, prefetches, work.tasks
        )
        scratch = max(scratch_bytes(plane.gather, MAX_ROWS) for plane in (luma, chroma))

        def bound(careful: bool) -> Step:
            variant = SampleVariant(
                self._coordinates, luma.pixels, whole._replace(careful=careful), store
            )
            own = work.where_flagged() if careful else work
            return warp_yuv(variant, planar).bind(params, own, self._threads, scratch).run

        return Retry(bound(False), partial(bound, True), work.tasks), [*tables]

    def write(
        self,
        out: Array,
        qparams: QParams,
        operand: Array,
        indices: Array,
        *planes: Array,
        more: tuple[Array, ...] = (),
    ) -> None:
        """The kernel gets the arrays of a ``PlainPixels`` for y, then for u, and then for v."""
        operand, distances = (
            self._coordinates.prepare(operand)[0],
            {*map(_distance, planes[1::3], planes[2::3])},
        )
        distance = distances.pop() if len(distances) == 1 else 0
        key = distance, *[x.strides for x in planes]
        if (found := self._launches.get(key)) is None:
            if len(self._launches) >= MAX_LAUNCHES:
                self._launches.clear()
            found = self._launches[key] = self._prepare(operand, distance, planes)
        (retry, tables), arrays = found, [operand, *more]
        for k, table in enumerate(tables):
            arrays += NO_INDICES if indices is None else indices, table, *planes[k::3]
        retry.run(out, qparams.derived(self._constants), *arrays)
