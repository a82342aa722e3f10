"""float32 3 x 3 convolution at stride 1, as one product for each point of a Winograd tile.

The transforms spread round-off, NaN and infinity over a tile. Where ``guard`` finds that this could
show, the outputs are redone as plain sums.
"""

import math
from collections.abc import Callable
from functools import cached_property

from megarray.arrays import FLOAT32, Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv import gemm
from megarray.cpu.conv.winograd.blocking import lay_out_tiles
from megarray.cpu.conv.winograd.filters import ARITHMETIC, Filters
from megarray.cpu.conv.winograd.kernel import convolve
from megarray.cpu.epilogue import finisher
from megarray.cpu.gemm.driver import MAX_PACKED_AHEAD, Gemm
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Retry, Work
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan
from megarray.prepacked import Prepacked, derived
from megarray.sizes import ceil_div, round_up


def _multiply_adds(plan: ConvPlan, tile: int) -> float:
    """The time that a call takes, in multiply-adds."""
    tiles = plan.batch * ceil_div(plan.rows.outputs, tile) * ceil_div(plan.cols.outputs, tile)
    inputs, outputs = plan.in_channels, plan.out_channels
    lanes, costs = current_target().lanes(FLOAT32), current_tuning().costs
    transforms = costs.winograd_point * (round_up(inputs, lanes) + round_up(outputs, lanes))
    products = max(tiles, costs.memory) * inputs * round_up(outputs, lanes)
    return (tile + 2) ** 2 * (products + tiles * transforms)


def best_tile(plan: ConvPlan) -> int | None:
    """The tile size that is fastest for ``plan``, if any applies and beats plain sums."""
    windows = {(sweep.kernel, sweep.stride, sweep.dilation) for sweep in (plan.rows, plan.cols)}
    dtypes = {plan.left.dtype, plan.right.dtype, plan.accumulator}
    if windows != {(3, 1, 1)} or dtypes != {FLOAT32} or plan.groups > 1:
        return None
    tile = min(2, 4, key=lambda tile: _multiply_adds(plan, tile))
    outputs = round_up(plan.out_channels, current_target().lanes(FLOAT32))
    plain = max(plan.out_pixels, current_tuning().costs.memory) * plan.depth * outputs
    return tile if _multiply_adds(plan, tile) < 0.85 * plain else None


def cost(plan: ConvPlan) -> float:
    """The time for one output pixel, in the units of ``gemm.cost``."""
    tile, lanes = best_tile(plan), current_target().lanes(FLOAT32)
    return 1.7 * _multiply_adds(plan, tile) / (lanes * plan.out_pixels) if tile else math.inf


class Winograd:
    """A layer in tiles of ``tile`` by ``tile`` outputs."""

    def __init__(self, plan: ConvPlan, threads: int, tile: int) -> None:
        self._plan, self._threads, self._filters = plan, threads, Filters(plan, tile, threads)
        self.params, self.scratch = p, _ = lay_out_tiles(plan, tile, self._filters, threads)
        blocks, nanoseconds = ceil_div(p.tiles, p.block_tiles), _multiply_adds(plan, tile)
        self.work = Work(blocks * p.filters.panels.panels, ARITHMETIC.nanoseconds(nanoseconds))
        self._packs_ahead = blocks > 1 and self._filters.nbytes <= MAX_PACKED_AHEAD
        self._key = f"winograd {tile} {plan.format} {plan.flip}"

    def _bound(self, is_packed: bool) -> Callable[..., Array]:
        p, planar = self.params._replace(is_packed=is_packed), self._plan.format == "NCHW"
        flags = self._plan.batch * p.rows.redone_blocks * p.cols.redone_blocks

        def bind(e, own):  # type: ignore[no-untyped-def]
            fast = convolve(e, planar).bind(p, self.work, self._threads, self.scratch, **own)

            def careful():  # type: ignore[no-untyped-def]
                g = gemm.product(self._plan, self._threads, (1, p.rows.redone, p.cols.redone))
                return g.flagged(e, own)

            return Retry(fast.run, careful, flags).run

        return finisher(self._plan, bind)

    @cached_property
    def _on_packed(self) -> Callable[..., Array]:
        return self._bound(is_packed=True)

    @cached_property
    def _on_plain(self) -> Callable[..., Array]:
        return self._bound(is_packed=False)

    @cached_property
    def _plain_sums(self) -> Gemm:
        return gemm.product(self._plan, self._threads)

    def run(self, images: Array, weight: Array, bias: Array, residual: Array) -> Array:
        images = contiguous(images)
        weight = weight if type(weight) is Prepacked else contiguous(weight)
        energies, are_ordinary = derived(weight, "filter energies", self._filters.measured)
        if not are_ordinary:
            return self._plain_sums.run(images, weight, bias, residual)
        if self._packs_ahead or type(weight) is Prepacked:
            filters = derived(weight, self._key, self._filters.transformed)
            return self._on_packed(bias, residual, images, filters, energies, weight)
        return self._on_plain(bias, residual, images, weight, energies, weight)


def prepare(plan: ConvPlan, threads: int, tile: int) -> Kernel | None:
    """For a plan that has a ``best_tile``."""
    layer = Winograd(plan, threads, tile)
    fits = layer.scratch <= MAX_SCRATCH_BYTES
    return Kernel(f"cpu.conv.winograd{tile}", layer.run) if fits else None
