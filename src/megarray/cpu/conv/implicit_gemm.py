"""Convolution as the blocked product of patches and filters."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from megarray.arrays import FLOAT32, Array, is_float
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv.energies import FilterMeter
from megarray.cpu.gemm import reaches
from megarray.cpu.gemm.arithmetic import Arithmetic, arithmetic_of, bfloat16_pairs
from megarray.cpu.gemm.driver import Gemm, as_stored
from megarray.cpu.gemm.fused import can_fuse
from megarray.cpu.gemm.panels import Matrices
from megarray.cpu.gemm.patches import Images
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.prepacked import derived
from megarray.sizes import ceil_div, even_part, round_up

# These are times, in multiply-adds of a register.
LONE_REGISTER = 1.6  # A panel of one register waits so long for each word's load.
GATHER = 3  # Adding neighbouring lanes takes so long for each register that it makes.

# Padding is skipped if at most this share of products is left, and a filter's row makes so many.
MOST_TAKEN, SKIPPED_PRODUCTS = 0.88, 1024


def arithmetic_for(plan: ConvPlan) -> Arithmetic:
    return bfloat16_pairs(plan, plan.in_channels // plan.groups) or arithmetic_of(plan)


def images_of(plan: ConvPlan) -> Images:
    batch, rows, cols, planar = plan.batch, plan.rows, plan.cols, plan.format == "NCHW"
    if plan.is_pointwise:
        planar = planar and rows.size * cols.size > 1
        rows, cols = WindowAxis.pointwise(1), WindowAxis.pointwise(rows.size * cols.size)
    return Images(batch, plan.in_channels, plan.groups, rows, cols, planar, plan.flip)


def in_whole_words(plan: ConvPlan, run: int, word: int, weight: Array, qparams: QParams) -> Array:
    """Filters with channels last, and with each ``run`` padded to whole words."""
    weight = np.moveaxis(weight, -3, -1) if plan.format == "NCHW" else weight
    runs = weight.reshape(plan.out_channels, -1, run)
    if run % word == 0:
        return contiguous(runs)
    padded = np.empty((*runs.shape[:2], round_up(run, word)), runs.dtype)
    padded.T[run:], padded[..., :run] = qparams.weight_zero_point, runs
    return padded


def panel_widths(columns: int) -> list[int]:
    """The registers of each panel of so many float32 columns."""
    registers = ceil_div(columns, current_target().lanes(FLOAT32))
    nr = even_part(registers, current_target().register_tile[1])
    return [min(nr, registers - first) for first in range(0, registers, nr)]


def _spread_cost(plan: ConvPlan, spread: int) -> float:
    """The time for one group of one pixel, if each output has ``spread`` lanes."""
    widths = panel_widths(plan.out_channels // plan.groups * spread)
    each_word = sum(max(width + 0.1, LONE_REGISTER) for width in widths)
    gathers = sum(ceil_div(n, 2 << i) for n in widths for i in range(spread.bit_length() - 1))
    each_term = current_tuning().costs.bfloat16_dot / 2 if arithmetic_for(plan).word == 2 else 1
    return plan.depth / spread * each_term * each_word + GATHER * gathers


def best_spread(plan: ConvPlan) -> int:
    """How many lanes each output should have, so that few outputs fill several registers."""
    images, lanes = images_of(plan), current_target().lanes(FLOAT32)
    arithmetic = arithmetic_for(plan)
    if images.planar or not can_fuse(plan) or arithmetic.total != FLOAT32:
        return 1
    words = images.as_staged(arithmetic).run() // arithmetic.word
    spreads = [n for n in (1, 2, 4) if words % n == 0 and n < lanes]
    # More panels read the patches more often.
    return min(spreads, key=lambda n: _spread_cost(plan, n) * 1.04 ** (n - 1))


def taken_share(plan: ConvPlan) -> float:
    """The share of the products that is made. It is under 1 where skipping the padding pays."""
    rows, cols = plan.rows, plan.cols
    is_plain = plan.format == "NHWC" and is_float(plan.right.dtype) and plan.accumulator == FLOAT32
    is_long = plan.depth // rows.kernel * plan.out_channels // plan.groups >= SKIPPED_PRODUCTS
    if not (is_plain and is_long and can_fuse(plan) and (rows.is_padded or cols.is_padded)):
        return 1
    if plan.out_pixels > reaches.MAX_PIXELS:
        return 1
    inside = reaches.inner_share(rows) * reaches.inner_share(cols)
    share = inside + 0.2 * (1 - inside)  # Some tiles hold pixels of unlike reach.
    return share if share < MOST_TAKEN else 1


def _finiteness(plan: ConvPlan, threads: int) -> Callable[[Array], bool]:
    """A test of whether a weight has no NaN or infinity, which padding would spread."""
    meter = FilterMeter(plan, threads)

    def is_finite(values: Array) -> bool:
        return bool(meter.measured(values)[0].max() < math.inf)

    return lambda weight: derived(weight, "is finite", is_finite)


def float_cost(plan: ConvPlan) -> float:
    """The time for one pixel's products in float32."""
    return plan.groups * _spread_cost(plan, best_spread(plan)) * taken_share(plan)


def cost(plan: ConvPlan) -> float:
    """The time for one output pixel, in multiply-adds of a register."""
    arithmetic, size = arithmetic_for(plan), current_target().vector_bytes
    registers = ceil_div(plan.out_channels // plan.groups * arithmetic.total.itemsize, size)
    costs = current_tuning().costs
    each_word = 0.85 * registers + costs.load  # A lone register waits for its loads.
    staged = plan.in_channels * arithmetic.left.itemsize / size * (plan.format == "NCHW")
    each_group = plan.depth / arithmetic.word * each_word + costs.store * registers
    if (spread := best_spread(plan)) > 1:
        each_group = 0.95 * _spread_cost(plan, spread) + costs.store * registers
    return plan.groups * each_group + 3 * staged


def product(plan: ConvPlan, threads: int, redone_block: tuple[int, int, int] | None = None) -> Gemm:
    arithmetic, images = arithmetic_for(plan), images_of(plan)
    word, groups = arithmetic.word, plan.groups
    run = images.run() if images.as_staged(arithmetic) == images else plan.in_channels // groups
    depth = plan.depth // run * round_up(run, word)
    filters = Matrices(groups, groups, depth, plan.out_channels // groups, transposed=True)
    arrange = as_stored if word == 1 else partial(in_whole_words, plan, run, word)
    operands = arithmetic, images, filters, arrange
    return Gemm(
        plan,
        *operands,
        threads,
        planar_out=images.planar,
        redone_block=redone_block,
        spread=best_spread(plan),
        skippable=_finiteness(plan, threads) if taken_share(plan) < 1 else None,
    )


def prepare(plan: ConvPlan, threads: int) -> Write | None:
    gemm = product(plan, threads)
    return gemm.write if gemm.fits else None
