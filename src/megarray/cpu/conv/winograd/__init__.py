"""float32 3 x 3 convolution at stride 1, as one product for each point of a Winograd tile.

The transforms spread round-off, NaN and infinity over a tile. Where ``guard`` finds that this could
show, the outputs are redone as plain sums.
"""

import math
from functools import partial

from megarray.arrays import FLOAT32, Array, is_float
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv import implicit_gemm
from megarray.cpu.conv.energies import FilterMeter
from megarray.cpu.conv.winograd.blocking import lay_out_tiles
from megarray.cpu.conv.winograd.filters import ARITHMETIC, Filters
from megarray.cpu.conv.winograd.kernel import WinogradParams, convolve
from megarray.cpu.epilogue import ProductLaunch
from megarray.cpu.gemm.driver import MAX_PACKED_AHEAD, Gemm
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Retry, Work
from megarray.cpu.targets import current_target, current_tuning
from megarray.locks import setup_property
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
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


def supports(plan: ConvPlan) -> bool:
    windows = {(axis.kernel, axis.stride, axis.dilation) for axis in (plan.rows, plan.cols)}
    are_floats = is_float(plan.left.dtype) and is_float(plan.right.dtype)
    return (
        windows == {(3, 1, 1)} and are_floats and plan.accumulator == FLOAT32 and plan.groups == 1
    )


def best_tile(plan: ConvPlan) -> int | None:
    """The tile size that is fastest for ``plan``, if any applies and beats plain sums."""
    if not supports(plan):
        return None
    tile = min(2, 4, key=lambda tile: _multiply_adds(plan, tile))
    lanes, memory = current_target().lanes(FLOAT32), current_tuning().costs.memory
    products = plan.depth * ceil_div(plan.out_channels, lanes)
    plain = max(plan.out_pixels * implicit_gemm.float_cost(plan), memory * products)
    margin = 0.85 if implicit_gemm.arithmetic_for(plan).word == 1 else 1
    return tile if _multiply_adds(plan, tile) < margin * lanes * plain else None


def cost(plan: ConvPlan) -> float:
    """The time for one output pixel, as ``Costs`` counts."""
    tile, lanes = best_tile(plan), current_target().lanes(FLOAT32)
    return 1.3 * _multiply_adds(plan, tile) / (lanes * plan.out_pixels) if tile else math.inf


class Winograd:
    """A layer in tiles of ``tile`` by ``tile`` outputs."""

    def __init__(self, plan: ConvPlan, threads: int, tile: int) -> None:
        self._plan, self._threads, self._filters = plan, threads, Filters(plan, tile, threads)
        self.params, self.scratch = p, _ = lay_out_tiles(plan, tile, self._filters, threads)
        blocks, nanoseconds = ceil_div(p.tiles, p.block_tiles), _multiply_adds(plan, tile)
        self.work = Work(blocks * p.filters.panels.panels, ARITHMETIC.nanoseconds(nanoseconds))
        self._packs_ahead = blocks > 1 and self._filters.nbytes <= MAX_PACKED_AHEAD
        self._meter = FilterMeter(plan, threads)
        self._key = f"winograd {tile} {plan.format} {plan.flip}"
        flags = plan.batch * p.rows.redone_blocks * p.cols.redone_blocks
        block = 1, p.rows.redone, p.cols.redone
        self._retry = Retry(
            self._in_tiles, lambda: implicit_gemm.product(plan, threads, block).write, flags
        )

    def _bound(self, is_packed: bool) -> ProductLaunch[WinogradParams[int]]:
        params = self.params._replace(is_packed=is_packed)
        program = partial(convolve, planar=self._plan.format == "NCHW")
        return ProductLaunch(self._plan, program, params, self.work, self._threads, self.scratch)

    @setup_property
    def _on_packed(self) -> ProductLaunch[WinogradParams[int]]:
        return self._bound(is_packed=True)

    @setup_property
    def _on_plain(self) -> ProductLaunch[WinogradParams[int]]:
        return self._bound(is_packed=False)

    @setup_property
    def _plain_sums(self) -> Gemm:
        return implicit_gemm.product(self._plan, self._threads)

    def _in_tiles(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
        flags: Array,
    ) -> int:
        energies, are_ordinary = derived(weight, "filter energies", self._meter.measured)
        if not are_ordinary:
            return self._plain_sums.write(out, qparams, images, weight, bias, residual)
        if self._packs_ahead or type(weight) is Prepacked:
            launch, weight = self._on_packed, derived(weight, self._key, self._filters.transformed)
        else:
            launch = self._on_plain
        return launch.run(out, qparams, bias, residual, images, weight, energies, flags)

    def write(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
    ) -> None:
        weight = weight if type(weight) is Prepacked else contiguous(weight)
        self._retry.run(out, qparams, contiguous(images), weight, bias, residual)


def prepare(plan: ConvPlan, threads: int, tile: int) -> Write | None:
    layer = Winograd(plan, threads, tile)
    return layer.write if layer.scratch <= MAX_SCRATCH_BYTES else None
