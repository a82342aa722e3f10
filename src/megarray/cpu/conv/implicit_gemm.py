"""Convolution as the blocked product of patches and filters."""

from functools import partial

import numpy as np

from megarray.arrays import Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.gemm.arithmetic import arithmetic_of
from megarray.cpu.gemm.driver import Gemm, as_stored
from megarray.cpu.gemm.panels import Matrices
from megarray.cpu.gemm.patches import Images
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.sizes import ceil_div, round_up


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


def cost(plan: ConvPlan) -> float:
    """The time for one output pixel, in multiply-adds of a register."""
    arithmetic, size = arithmetic_of(plan), current_target().vector_bytes
    registers = ceil_div(plan.out_channels // plan.groups * arithmetic.total.itemsize, size)
    costs = current_tuning().costs
    each_word = 0.85 * registers + costs.load  # A lone register waits for its loads.
    staged = plan.in_channels * arithmetic.left.itemsize / size * (plan.format == "NCHW")
    each_group = plan.depth / arithmetic.word * each_word + costs.store * registers
    return plan.groups * each_group + 3 * staged


def product(plan: ConvPlan, threads: int, redone_block: tuple[int, int, int] | None = None) -> Gemm:
    arithmetic, images = arithmetic_of(plan), images_of(plan)
    run, word, groups = images.run(), arithmetic.word, plan.groups
    depth = plan.depth // run * round_up(run, word)
    filters = Matrices(groups, groups, depth, plan.out_channels // groups, transposed=True)
    arrange = as_stored if word == 1 else partial(in_whole_words, plan, run, word)
    operands = arithmetic, images, filters, arrange
    return Gemm(plan, *operands, threads, planar_out=images.planar, redone_block=redone_block)


def prepare(plan: ConvPlan, threads: int) -> Write | None:
    gemm = product(plan, threads)
    return gemm.write if gemm.fits else None
