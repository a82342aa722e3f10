"""A plan's result as the ``Store`` of ``store.cuh``."""

import math

import numpy as np

from megarray.arrays import Array
from megarray.cuda.arguments import (
    VECTOR_BYTES,
    Policy,
    bits,
    by_value,
    encoder,
    narrow,
    struct,
    wastes_sectors,
)
from megarray.cuda.launch import WARP_LANES
from megarray.cuda.memory import Table, records
from megarray.cuda.sample.images import MAX_ELEMENTS, MAX_SIDE
from megarray.cuda.sources import instance
from megarray.plans.qparams import QParams
from megarray.plans.resampling import ResamplingPlan

MAX_STAGED_BYTES = 2  # A tile of wider elements would not fit in shared memory.


def _encoder(plan: ResamplingPlan, qparams: QParams) -> Policy:
    if plan.copies:
        return Policy(instance("Verbatim", bits(plan.dtype)), struct(unused=0))
    return encoder(plan.encoding, plan.compute_dtype, qparams.out_scale, qparams.out_zero_point)


def _packing(plan: ResamplingPlan, group: int) -> str:
    size = plan.out_dtype.itemsize
    if plan.out_format == "NCHW" or group == 1:
        return "apart"
    if not group == plan.channels == 3 or size > 4:
        return "together"
    return "words" if size == 1 and plan.out_size[1] % 4 == 0 else "triples"


def _is_worth_staging(plan: ResamplingPlan, group: int, packing: str) -> bool:
    size, step = plan.out_dtype.itemsize, plan.channels if plan.out_format == "NHWC" else 1
    if size > MAX_STAGED_BYTES or step > group:
        return False
    if plan.family == "warp" and plan.yuv and plan.interpolation == "lanczos4":
        return False  # Three planes of 8 x 8 taps leave no registers for it.
    lane_bytes = size if packing == "triples" else size * step
    return wastes_sectors(plan.out_size[1] * step * size, WARP_LANES * lane_bytes)


class Store:
    """Each thread stores ``group`` channels. Only a kernel with a ``Writer`` can stage them."""

    def __init__(self, plan: ResamplingPlan, group: int, has_writer: bool = True) -> None:
        narrow(max(plan.out_size), MAX_SIDE)
        narrow(math.prod(plan.out_size) * plan.channels, MAX_ELEMENTS)
        self._plan, self.group = plan, group
        encode, packing = _encoder(plan, QParams()).name, _packing(plan, group)
        self.is_staged = has_writer and _is_worth_staging(plan, group, packing)
        if self.is_staged and packing != "apart":
            packing = "together"
        modes = f"Packing::{packing}", self.is_staged, plan.normalises
        self.name = instance("Store", encode, group, *modes)

    def arguments(self, qparams: QParams) -> tuple[Table | None, Array]:
        """Any table of channels, and the struct. ``qparams`` should keep them."""
        plan, (height, width) = self._plan, self._plan.out_size
        shift, gain = plan.normalisation(qparams) if plan.normalises else (0, 1)
        columns = {"fill": plan.border_value, "shift": shift, "gain": gain}
        dtype = plan.dtype if plan.copies else plan.compute_dtype
        with np.errstate(over="ignore"):
            channels = records(**{name: np.asarray(x, dtype) for name, x in columns.items()})
        is_interleaved = plan.out_format == "NHWC"
        value = struct(
            all=channels[: self.group],
            encode=_encoder(plan, qparams).value,
            height=height,
            width=width,
            channels=plan.channels,
            pixel_step=plan.channels if is_interleaved else 1,
            channel_step=1 if is_interleaved else height * width,
        )
        table = Table(channels) if plan.channels > self.group else None
        return table, by_value(value, value.nbytes + -value.nbytes % VECTOR_BYTES)
