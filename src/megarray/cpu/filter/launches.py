"""Binding the kernel to a plan, for one way to sum."""

import math
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, DType, is_float
from megarray.cpu.common.buffers import CACHE_LINE, odd_lines
from megarray.cpu.filter.across import AcrossVariant, filter_across
from megarray.cpu.filter.arithmetic import FIXED, PAIRS, staged
from megarray.cpu.filter.blocks import ROWS, block_elements
from megarray.cpu.filter.down import DownVariant, filter_down
from megarray.cpu.filter.kernel import Across, Down, FilterParams, Scratch, filter_strips
from megarray.cpu.filter.staging import ImageParams
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Launch, Work, lay_out
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.encoding import Encoding
from megarray.plans.filter import FilterPlan
from megarray.plans.warp import BORDERS
from megarray.sizes import ceil_div, even_part, round_up

UNROLLED_TAPS = 7
UNPACKED_TAPS = 5
MIN_STRIP_BYTES = 2048  # Narrower rows of scratch would cost more than leaving the first cache.
TASKS_PER_THREAD = 4
TASK_NANOSECONDS = 2e6  # No task should take much longer.


class Way(NamedTuple):
    """A way to sum: in which ``arithmetic``, and whether in two passes."""

    sums: DType
    separable: bool


def _staged_dtype(plan: FilterPlan, sums: DType) -> DType:
    return plan.dtype if sums == FIXED and plan.kernel_size[1] <= UNPACKED_TAPS else sums


def fills_of(plan: FilterPlan, sums: DType) -> Array:
    """The border value of each channel, staged. Only whole levels are right in integers."""
    with np.errstate(all="ignore"):
        fills = np.array(plan.border_value).astype(sums if is_float(sums) else plan.dtype)
    return staged(np, fills, _staged_dtype(plan, sums))


def _strip_bytes(plan: FilterPlan, rows: int, are_scratch: bool) -> int:
    """So many ``rows`` should stay in the second cache, and scratch if it can in the first.

    An image that comes from memory is read in long runs, which the processor fetches ahead.
    """
    caches = current_tuning().caches
    moved = math.prod(plan.out_shape) * (plan.dtype.itemsize + plan.out_dtype.itemsize)
    near = caches.l1 * 2 // 3 // rows
    return (
        near
        if are_scratch and near >= MIN_STRIP_BYTES and moved < caches.l3 * 2 // 3
        else caches.l2 // 3 // rows
    )


def _work(plan: FilterPlan, way: Way, image: ImageParams[int], nbytes: int, threads: int) -> Work:
    """A unit for each strip of each band of each plane. A strip's rows have about ``nbytes``."""
    target, (height, width), (taps, across) = current_target(), plan.out_size, plan.kernel_size
    planes, pixel = plan.count // plan.sources * image.planes, image.step * way.sums.itemsize
    terms = taps + 2 * across if way.separable else taps * across / (1 + (way.sums == PAIRS))
    nanoseconds = planes * height * (width * pixel / target.vector_bytes * (1 + terms / 8) + 10)
    most = max(across, nbytes // pixel)
    block = block_elements(target, way.sums)
    multiple = max(1, block // (image.step & -image.step))  # So many pixels fill whole blocks.
    columns = even_part(width, most, multiple if multiple <= most else 1)
    tasks = max(TASKS_PER_THREAD * (threads - 1), int(nanoseconds / TASK_NANOSECONDS), 1)
    bands = ceil_div(tasks, planes * ceil_div(width, columns))
    band = round_up(max(ceil_div(height, bands), 2 * taps if way.separable else 1), ROWS)
    return Work.in_boxes((planes, height, width), (1, band, min(columns, width)), nanoseconds)


def bind(plan: FilterPlan, way: Way, is_usual: bool, threads: int) -> Launch | None:
    """None if that needs too much scratch. Only a way that ``is_usual`` is unrolled."""
    sums, (height, width), channels_last = way.sums, plan.kernel_size, plan.format == "NHWC"
    planes, step = (1, plan.channels) if channels_last else (plan.channels, 1)
    image = ImageParams(*plan.in_size, planes, step, channels_last, BORDERS.index(plan.border))
    ring_rows, has_across = round_up(height - 1, ROWS) + ROWS, way.separable or sums == PAIRS
    source = _staged_dtype(plan, sums)
    in_place = (
        source == plan.dtype and (width if has_across else max(height, width)) <= UNROLLED_TAPS
    )
    strip_bytes = _strip_bytes(
        plan, ring_rows + ROWS * (has_across and not in_place), has_across or not in_place
    )
    work = _work(plan, way, image, strip_bytes, threads)
    # The passes run on to the end of a block, and pairs to the end of a pair.
    elements = (work.axes[2].most + width + 1) * step + 2 * block_elements(current_target(), sums)
    pitch = odd_lines(elements * sums.itemsize + CACHE_LINE)
    places, scratch = lay_out(
        Scratch(
            staged=ROWS * pitch,
            ring=ring_rows * pitch,
            slots=2 * ring_rows * INT64.itemsize,
            in_place=2 * ring_rows * INT64.itemsize,
            offsets=elements * INT64.itemsize,
            border_row=pitch,
            spill=ROWS * elements * plan.out_dtype.itemsize,
        )
    )
    if scratch > MAX_SCRATCH_BYTES:
        return None
    unrolled, paired = UNROLLED_TAPS if is_usual else ROWS - 2, 2 if sums == PAIRS else 1
    columns = 1 if way.separable else ceil_div(width, paired)
    across = Across(0, 0)
    if has_across:
        variant = AcrossVariant(
            sums, width if way.separable and is_usual and width <= unrolled else 0, source
        )
        across = Across(filter_across.address(variant), (columns - 1) * paired * step)
    is_plain = plan.encoding == Encoding.of(plan.out_dtype) and not is_float(plan.out_dtype)
    down = DownVariant(
        sums,
        height if height <= unrolled else 0,
        columns if columns == 1 or (is_usual and max(height, columns) <= 3) else 0,
        plan.encoding,
        bounded=is_plain and not is_float(plan.dtype) and sums != FLOAT64,
        unpacked=source != sums,
        source_bytes=plan.dtype.itemsize,
    )
    params = FilterParams(
        *(image, plan.out_size, plan.out_dtype.itemsize, plan.kernel_size, plan.origin, across),
        Down(filter_down.address(down), columns, paired * step),
        places,
        ring_rows,
        reads_in_place=in_place,
        pitch=pitch,
        lead=-(width // 2 * step * source.itemsize) % CACHE_LINE,
    )
    return filter_strips(plan.dtype, source, sums).bind(params, work.grouped(), threads, scratch)
