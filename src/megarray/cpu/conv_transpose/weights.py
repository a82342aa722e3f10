"""How a transposed convolution's weight is multiplied, and how it is cut into panels."""

import numpy as np

from megarray.arrays import FLOAT32, INT64, UINT8, Array
from megarray.cpu.common.buffers import CACHE_LINE, aligned_empty
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv_transpose.geometry import Geometry
from megarray.cpu.conv_transpose.packing import (
    MAX_SPLIT_TAPS,
    PhasePackParams,
    SplitVariant,
    pack_all,
    split_taps,
    sum_columns,
)
from megarray.cpu.gemm.arithmetic import (
    INT8,
    SINGLES,
    Arithmetic,
    arithmetic_of,
    bfloat16_pairs,
    single_arithmetic,
)
from megarray.cpu.gemm.packing import PackVariant, pack_rows
from megarray.cpu.gemm.panels import PACKED_BYTES_PER_NANOSECOND, cut_panels
from megarray.cpu.runtime import Launch, Work
from megarray.cpu.targets import current_tuning
from megarray.locks import setup_property
from megarray.plans.adjoints import ConvTransposePlan, most_taps, phase_count
from megarray.sizes import ceil_div, even_part


def is_depthwise(plan: ConvTransposePlan) -> bool:
    """Whether a register of the input lines up with one of the result."""
    return plan.format == "NHWC" and plan.in_channels == plan.out_channels == plan.groups > 1


def lane_arithmetic(plan: ConvTransposePlan) -> Arithmetic:
    """The quickest arithmetic with one element to a lane. float32 is exact up to 2^24."""
    is_short = plan.is_exact and plan.largest_sum <= 2**24
    return SINGLES[FLOAT32] if is_short else single_arithmetic(plan)


def arithmetic_for(plan: ConvTransposePlan) -> Arithmetic:
    """Bytes are multiplied as such only where the weight has no zero point to correct for."""
    if is_depthwise(plan):
        return lane_arithmetic(plan)
    is_centred = (plan.right.dtype, plan.right.zero_point) == (INT8, 0)
    pairs = bfloat16_pairs(plan, plan.in_channels // plan.groups)
    return pairs or arithmetic_of(plan, bytes=is_centred, limbs=False)


class PhasePacker:
    """Packs a weight as (group, panel, chunk). A depthwise one is a group with one input."""

    def __init__(
        self, plan: ConvTransposePlan, geometry: Geometry, arithmetic: Arithmetic, threads: int
    ) -> None:
        depthwise, dtype = is_depthwise(plan), plan.right.dtype
        groups, taps = 1 if depthwise else plan.groups, plan.rows.kernel * plan.cols.kernel
        inputs, columns = plan.in_channels // plan.groups, plan.out_channels // groups
        panels = cut_panels(arithmetic, columns, phase_count(plan.cols), depthwise)
        phases, words = len(geometry.starts) - 1, ceil_div(inputs, arithmetic.word)
        most = arithmetic.max_kc // (most_taps(plan.rows) * most_taps(plan.cols))
        kc = even_part(words, min(most, current_tuning().caches.l2 // 4 // (taps * panels.pitch)))
        taps_last = plan.format == "NCHW" or depthwise
        splits = taps_last and arithmetic.word == 1 and 1 < taps <= MAX_SPLIT_TAPS
        self._moved = (-1, columns, taps) if taps_last and not splits else None
        ranks = np.full(taps, len(geometry.taps), INT64)
        ranks[geometry.taps] = np.arange(len(geometry.taps))
        self.table = np.concatenate([geometry.starts, geometry.taps, ranks])
        split = SplitVariant(arithmetic.right, dtype, taps)
        self.params = p = PhasePackParams(
            panels=panels,
            inputs=inputs,
            word=arithmetic.word,
            chunks=ceil_div(words, kc),
            chunk_inputs=kc * arithmetic.word,
            chunk_bytes=(taps * kc + phases * arithmetic.keeps_zero_points) * panels.pitch,
            phases=phases,
            sum_rows=arithmetic.keeps_zero_points,
            input_bytes=taps * columns * dtype.itemsize,
            tap_bytes=columns * dtype.itemsize,
            column_bytes=(taps if splits else 1) * dtype.itemsize,
            zero_step=plan.right.channel_zero_points * dtype.itemsize,
            taps=phases + 1,
            ranks=phases + 1 + len(geometry.taps),
            split_taps=split_taps.address(split) if splits else 0,
            pack_rows=0 if splits else pack_rows.address(PackVariant(arithmetic, dtype)),
            sum_columns=sum_columns.address(arithmetic) if arithmetic.keeps_zero_points else 0,
        )
        self._tasks, self._threads = groups * panels.panels * p.chunks, threads
        self.nbytes = self._tasks * p.chunk_bytes
        self.key = repr(("phases", plan.format, plan.groups, arithmetic, kc, self.table.tobytes()))

    def arranged(self, weight: Array) -> Array:
        """The values in the order that packing reads them in."""
        return contiguous(weight.reshape(self._moved).swapaxes(1, 2) if self._moved else weight)

    @setup_property
    def _launch(self) -> Launch:
        work = Work(self._tasks, self.nbytes / PACKED_BYTES_PER_NANOSECOND)
        return pack_all().bind(self.params, work, self._threads)

    def pack(self, weight: Array, zeros: Array) -> Array:
        """All panels of a weight."""
        packed = aligned_empty((self.nbytes + 4 * CACHE_LINE,), UINT8)
        self._launch.run(packed, self.arranged(weight), zeros, self.table)
        return packed
