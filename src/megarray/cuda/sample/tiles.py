"""Launching ``warp.cu``, which is made of a sampler, coordinates, images and a store."""

from collections.abc import Sequence

from megarray.arrays import Array
from megarray.cuda.arguments import bits, divisor, narrow, struct
from megarray.cuda.launch import BLOCK_THREADS, WARP_LANES, Launch
from megarray.cuda.sample.filters import chroma_maps
from megarray.cuda.sample.images import Images, group_of
from megarray.cuda.sample.store import Store
from megarray.cuda.sources import instance
from megarray.plans.qparams import QParams
from megarray.plans.resampling import ResamplingPlan
from megarray.sizes import ceil_div, even_part

TILE_THREADS = 64
MAX_STAGED_ROWS = 16
BUSY_THREADS = 1 << 17  # Columns are shortened until a job has so many, half of an H100's.
# A block makes several outputs from one map or matrix, while that leaves so many times as many.
SHARING_WAVES, MAX_BLOCK_OUTPUTS = 3, 4


def pixels(plan: ResamplingPlan) -> str:
    """The ``Pixels`` of a plan's images, or of each of their planes."""
    if plan.yuv:
        return instance("Pixels", plan.dtype, plan.compute_dtype, 1, "Channels::spaced")
    group = group_of(plan)
    lying = "packed" if group == plan.channels else "spaced"
    lying = "planar" if plan.format == "NCHW" and plan.channels > 1 else lying
    types = (bits(plan.dtype),) * 2 if plan.copies else (plan.dtype, plan.compute_dtype)
    return instance("Pixels", *types, group, f"Channels::{lying}")


class Tiles:
    """A thread walks down one of ``column_heights``: the first that leaves enough threads."""

    def __init__(
        self, plan: ResamplingPlan, column_heights: Sequence[int], widens: bool = False
    ) -> None:
        (height, width), group = plan.out_size, group_of(plan)
        self.images, self._numbers = Images(plan, group), (store := Store(plan, group)).arguments
        self._store, self._launches = store.name, dict[tuple[str, str, str], Launch]()
        groups, across = plan.channels // group, ceil_div(width, WARP_LANES)
        for rows in column_heights:
            down = ceil_div(height, rows * TILE_THREADS // WARP_LANES)
            each = groups * across * down * TILE_THREADS
            if plan.count * each >= BUSY_THREADS:
                break
        spare = plan.count * each // (SHARING_WAVES * BUSY_THREADS) if plan.shares_placement else 0
        together = max(1, min(spare, plan.count, MAX_BLOCK_OUTPUTS))
        self._block = TILE_THREADS
        if store.is_staged:
            self._block = even_part(width, TILE_THREADS if widens else BLOCK_THREADS, WARP_LANES)
            rows = min(rows, MAX_STAGED_ROWS)
            across, down = ceil_div(width, self._block), ceil_div(height, rows)
        blocks = narrow(ceil_div(plan.count, together) * groups * across * down)
        self._threads = blocks * self._block
        self._shape = struct(
            groups=divisor(groups),
            tiles_across=divisor(across),
            tiles_down=divisor(down),
            thread_rows=rows,
            shares_placement=plan.shares_placement,
            outputs=narrow(plan.count, 2**30),
            block_outputs=together,
            **chroma_maps(plan),
        )

    def _launch(self, kinds: tuple[str, str, str]) -> Launch:
        name = instance("warp", *kinds, self._store)
        launch = Launch("warp.cu", name, self._threads, self._shape, block=self._block)
        return self._launches.setdefault(kinds, launch)

    def run(
        self,
        out: Array,
        qparams: QParams,
        indices: Array,
        sources: Sequence[Array],
        sampler: str,
        coordinates: str,
        *placement: Array,
    ) -> None:
        """``placement`` is two tables, which may be None, and a struct of type ``coordinates``."""
        kind, planes, images, _, _copies = self.images.find(indices, sources)
        channels, store = qparams.derived(self._numbers)
        kinds = sampler, coordinates, kind
        launch = self._launches.get(kinds) or self._launch(kinds)
        launch(out, channels and channels(), store, planes, images, *placement)
