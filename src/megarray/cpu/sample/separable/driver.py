"""Preparing a resize: its kernels, and a launch for each size of work that it meets."""

from functools import lru_cache, partial

import numpy as np

from megarray import generic
from megarray.arrays import FLOAT32, INT64, Array, is_float
from megarray.cpu.common.contiguous import MAX_COPIED_BYTES, contiguous
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Launch, Work, lay_out
from megarray.cpu.sample.separable.horizontal import group_pixels
from megarray.cpu.sample.separable.kernel import (
    Buffers,
    KernelParams,
    KernelVariant,
    Scratch,
    resample,
)
from megarray.cpu.sample.separable.nearest import NearestParams, copy_nearest
from megarray.cpu.sample.separable.output import OutputVariant, Result, word_type, write_columns
from megarray.cpu.sample.separable.planes import chunk_elements
from megarray.cpu.sample.separable.survey import (
    COPIES_SHIFT,
    Needs,
    SurveyParams,
    SurveyVariant,
    needs_of,
    runs_word,
    survey,
)
from megarray.cpu.sample.separable.sweep import sweep_bytes
from megarray.cpu.sample.separable.taps import block_bytes
from megarray.cpu.sample.separable.vertical import VerticalVariant, filter_rows, prepare_rows
from megarray.cpu.sample.separable.weights import Filter, fill_table
from megarray.cpu.sample.store import store_constants
from megarray.cpu.targets import current_target, current_tuning
from megarray.formulas.interpolation import normalised
from megarray.formulas.rounding import encode
from megarray.plans.qparams import QParams
from megarray.plans.resize import ResizePlan
from megarray.sizes import ceil_div, even_part

MAX_SIDE = 2**30  # Positions must stay within int32.
MAX_LAUNCHES = 64  # One plan remembers so many sizes of work.
TASKS_PER_THREAD = 4
MAX_BAND_ROWS = 2048  # A band that would read more rows than this is cut, to keep tasks short.
NANOSECONDS_PER_VALUE = 64  # The array API takes less, as it may filter across first.
NONE = np.empty(0, INT64)


def _filters(plan: ResizePlan) -> tuple[tuple[Filter, Filter], ...]:
    """The filters down and across for the image, or for its luma and its chroma."""
    own = Filter(plan.interpolation, plan.antialias)
    if not plan.yuv:
        return ((own, own),)
    return (own, own), (own._replace(chroma=(plan.yuv, 0)), own._replace(chroma=(plan.yuv, 1)))


def _constants(plan: ResizePlan, qparams: QParams) -> tuple[Array, Array]:
    """The store's constants, and a pixel of the border as it is stored."""
    constants = store_constants(plan, qparams)
    if plan.copies:
        return constants, constants
    border, shift, gain, scale, zero_point = constants.T
    with np.errstate(all="ignore"):
        border = normalised(border, shift, gain) if plan.normalises else border
        return constants, np.array(encode(np, border, plan.encoding, scale, zero_point))


class Resizer:
    """A prepared plan. Nothing is compiled after this, whatever the boxes and images."""

    def __init__(self, plan: ResizePlan, threads: int) -> None:
        self._plan, self._threads, self._constants = plan, threads, partial(_constants, plan)
        self._launch = lru_cache(MAX_LAUNCHES)(self._bind)
        filters, planes = _filters(plan), plan.channels if plan.out_format == "NCHW" else 1
        self._components, self._record_words = len(filters), plan.count * runs_word(len(filters))
        elements, size = plan.channels // planes, plan.out_dtype.itemsize
        self._result = Result(*plan.out_size, planes, elements * size)
        target = current_target()
        # Converting YUV takes many constants.
        group = group_pixels(target, plan.channels, target.registers // (2 if plan.yuv else 4))
        params = SurveyParams(
            plan.count,
            *plan.out_size,
            channels=1 if plan.yuv else plan.channels,
            group=group,
            channels_last=plan.format == "NHWC" and not plan.yuv,
            is_list=plan.sources > 1,
            last_image=plan.images - 1,
            letterbox=plan.letterbox,
        )
        variant = SurveyVariant(np.dtype(f"V{plan.dtype.itemsize}"), filters, plan.alpha)
        self._survey = survey(variant).bind(params, Work(1, 0), 1).run
        if plan.copies:
            self._copy = copy_nearest(size, elements)
            return
        vertical = VerticalVariant.of(
            target, plan.dtype, plan.channels * plan.alpha, filters[0][0].overlap
        )
        bounded = not is_float(plan.dtype) and not plan.normalises and not plan.alpha
        below = plan.transparent_below if plan.alpha else None
        output = OutputVariant(plan.encoding, plan.normalises, bounded, plan.yuv, below)
        kernel = KernelVariant(plan.channels, group, planes > 1, plan.dtype, vertical.pairs, output)
        self._resample = resample(kernel)
        tables = [
            (fill_table.address(down), fill_table.address(across)) for down, across in filters
        ]
        self._routines = (
            (tables[0], tables[-1]),
            prepare_rows.address(vertical),
            filter_rows.address(vertical),
            write_columns.address((word_type(plan.out_dtype), kernel.packed)),
        )

    def _work(self, needs: Needs[int], bytes_per_column: int) -> tuple[Work, int]:
        """A unit for each band of each panel, and a panel's columns, whose table stays cached."""
        target, count, (height, width) = current_target(), self._plan.count, self._plan.out_size
        lanes = target.lanes(FLOAT32)
        read = min(needs.staged_rows, needs.taps * lanes)
        rows = max(1, min(lanes, lanes * MAX_BAND_ROWS // read))
        panels = ceil_div(
            TASKS_PER_THREAD * (self._threads - 1) + 1, count * ceil_div(height, rows)
        )
        most = min(current_tuning().caches.l2 // 2 // bytes_per_column, ceil_div(width, panels))
        columns = even_part(width, most, lanes)
        work = Work.in_boxes((count, width, height), (1, columns, rows), 0.7 * needs.nanoseconds)
        return work.grouped(), columns

    def _bind(self, status: int) -> Launch | None:
        """None if the images or the filters are too large, or filtering down first is wasteful."""
        plan, needs, target = self._plan, needs_of(status), current_target()
        lanes, vector = target.lanes(FLOAT32), target.vector_bytes
        if needs.side > MAX_SIDE or needs.chroma_layouts > 1:
            return None
        if plan.copies:
            work, columns = self._work(needs, INT64.itemsize)
            params = NearestParams(self._result)
            return self._copy.bind(params, work, self._threads, columns * INT64.itemsize)
        if needs.nanoseconds > max(NANOSECONDS_PER_VALUE * needs.values, 1e6):
            return None
        block = block_bytes(needs.taps, vector)
        work, columns = self._work(needs, block // lanes)
        buffers = Buffers(
            block, sweep_bytes(target), block * columns // lanes, needs.ring_vectors * vector
        )
        places, scratch = lay_out(
            Scratch(
                components=(buffers, buffers if plan.yuv else Buffers(0, 0, 0, 0)),
                staging=needs.staged_rows * chunk_elements(target) * plan.dtype.itemsize,
                columns=target.lanes(plan.out_dtype) * plan.channels * vector,
            )
        )
        if scratch > MAX_SCRATCH_BYTES:
            return None
        all_params = KernelParams(self._result, places, *self._routines)
        return self._resample.bind(all_params, work, self._threads, scratch)

    def _may_copy(self, images: tuple[Array, ...]) -> bool:
        return not self._plan.copies and sum(x.nbytes for x in images) <= MAX_COPIED_BYTES

    def _dense(self, image: Array) -> Array:
        """Opacity must lie beside the colours that it weights."""
        if self._plan.alpha and self._plan.format == "NCHW":
            return np.moveaxis(contiguous(np.moveaxis(image, -3, -1)), -1, -3)
        return contiguous(image)

    def write(
        self, out: Array, qparams: QParams, boxes: Array, indices: Array, *images: Array
    ) -> None:
        records = np.empty(self._record_words, INT64)
        small = NONE if boxes is None else boxes, NONE if indices is None else indices
        status = self._survey(records, *small, *images)
        if status >> COPIES_SHIFT and self._may_copy(images):
            images = tuple(map(self._dense, images))
            status = self._survey(records, *small, *images)
        if launch := self._launch(status):
            launch.run(out, *qparams.derived(self._constants), records)
        elif needs_of(status).chroma_layouts > 1:
            alike = (x.copy() if i % 3 else x for i, x in enumerate(images))
            self.write(out, qparams, boxes, indices, *alike)
        else:
            generic.prepare(self._plan).write(out, qparams, boxes, indices, *images)
