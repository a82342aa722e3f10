"""``warp_affine``, ``warp_perspective`` and ``remap``: one launch for any batch, list or crops."""

import math

import numpy as np

from megarray.arrays import FLOAT64, Array, DType
from megarray.cuda.arguments import by_value, narrow, struct
from megarray.cuda.launch import where_it_fits
from megarray.cuda.sample.filters import coding, most_step
from megarray.cuda.sample.images import INLINE_BYTES, MAX_ELEMENTS, MAX_SIDE, uploaded
from megarray.cuda.sample.tiles import Tiles, pixels
from megarray.cuda.sources import instance
from megarray.devices import to_host
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.plans.warp import RemapPlan, SplitRemapPlan, WarpPlan, filter_steps

COLUMN_HEIGHTS = 16, 8, 4
WIDENED_COLUMN_HEIGHTS = 4, 2, 1
FEW_MATRICES = 8  # Python looks through so many sooner than NumPy starts to.


def _gather(plan: WarpPlan, border: str, sums: DType) -> str:
    if not plan.antialias:
        return instance("Gather", pixels(plan), plan.taps, f"Border::{border}")
    interpolation = f"Interpolation::{plan.interpolation}"
    return instance("WideGather", pixels(plan), interpolation, sums, f"Border::{border}")


def _sampler(plan: WarpPlan, sums: DType) -> str:
    if not plan.yuv:
        return instance("Sampler", _gather(plan, plan.border, sums))
    is_halved, border = any(plan.yuv.halved), plan.border.replace("constant", "replicate")
    gathers = (_gather(plan, own, sums) for own in (border, "replicate" if is_halved else border))
    return instance("YuvSampler", *gathers, f"Border::{plan.border}", is_halved, *coding(plan.yuv))


class MatrixWarp:
    """Host matrices travel with the launch: one alone, or up to ``INLINE_BYTES`` of them."""

    def __init__(self, plan: WarpPlan) -> None:
        rows, count = 2 if plan.coordinates == "affine" else 3, plan.count
        count, size = 1 if plan.shared_matrix else count, 3 * rows * FLOAT64.itemsize
        heights = WIDENED_COLUMN_HEIGHTS if plan.antialias else COLUMN_HEIGHTS
        self._run = Tiles(plan, heights, widens=plan.antialias).run
        self._is_inline = count <= (most := INLINE_BYTES // size)
        room = most if 1 < count <= most else 1
        self._kind, self._room = instance("Matrices", rows, room), room * size
        self._samplers = _sampler(plan, plan.compute_dtype), _sampler(plan, FLOAT64)
        self._most_step = most_step(plan) if plan.antialias else 0

    def _has_long_sums(self, matrices: Array) -> bool:
        """This also refuses a matrix that shrinks too much, so it waits for any on the GPU."""
        matrices, most = (
            matrices if type(matrices) is np.ndarray else to_host(matrices),
            self._most_step,
        )
        if matrices.size <= 6 * FEW_MATRICES:
            for x, y, _ in matrices.reshape(-1, 3).tolist():
                if not math.hypot(x, y) <= most:
                    break
            else:
                return False
        elif (abs(matrices[..., :2].astype(FLOAT64)) <= most / math.sqrt(2)).all():
            return False
        return bool(filter_steps(matrices).max() > most)

    def write(
        self, out: Array, qparams: QParams, matrices: Array, indices: Array, *sources: Array
    ) -> None:
        sampler = self._samplers[self._has_long_sums(matrices) if self._most_step else 0]
        if self._is_inline and isinstance(matrices, np.ndarray):
            table, entries = None, matrices.astype(FLOAT64, copy=False).tobytes()
        else:
            table, entries = uploaded(matrices, FLOAT64), b""
        value = np.void(entries.ljust(self._room, b"\0"))
        self._run(out, qparams, indices, sources, sampler, self._kind, table, None, value)


class MapWarp:
    def __init__(self, plan: RemapPlan) -> None:
        self._is_split, self._dtype = isinstance(plan, SplitRemapPlan), plan.map_dtype
        self._run = Tiles(plan, COLUMN_HEIGHTS).run
        self._kinds = (
            _sampler(plan, plan.compute_dtype),
            instance("Maps", plan.map_dtype, self._is_split),
        )
        self._size = by_value(struct(height=plan.out_size[0], width=plan.out_size[1]))

    def write(
        self, out: Array, qparams: QParams, maps: Array, indices: Array, *sources: Array
    ) -> None:
        first, second = uploaded(maps, self._dtype), None
        if self._is_split:
            second, sources = uploaded(sources[0], self._dtype), sources[1:]
        self._run(out, qparams, indices, sources, *self._kinds, first, second, self._size)


@where_it_fits
def prepare(plan: WarpPlan) -> Kernel:
    for _, height, width in plan.sources:
        narrow(max(height, width), MAX_SIDE)
        narrow(height * width * plan.channels, MAX_ELEMENTS)
    prepared = MapWarp(plan) if isinstance(plan, RemapPlan) else MatrixWarp(plan)
    return Kernel("cuda.warp", prepared.write)
