"""Convolution as the blocked product of patches and filters."""

from collections.abc import Callable

import numpy as np

from megarray.arrays import Array
from megarray.cpu.algorithms import Write
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.gemm.arithmetic import arithmetic_of
from megarray.cpu.gemm.driver import Gemm
from megarray.cpu.gemm.panels import Matrices
from megarray.cpu.gemm.patches import Images, pointwise
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.products import ConvPlan
from megarray.sizes import ceil_div, round_up


def images_of(plan: ConvPlan) -> Images:
    batch, rows, cols, planar = plan.batch, plan.rows, plan.cols, plan.format == "NCHW"
    if plan.is_pointwise:
        planar = planar and rows.size * cols.size > 1
        rows, cols = pointwise(1), pointwise(rows.size * cols.size)
    return Images(batch, plan.in_channels, plan.groups, rows, cols, planar, plan.flip)


def in_whole_words(plan: ConvPlan, run: int, word: int) -> Callable[[Array], Array]:
    """A function that orders filters channels last, and pads each ``run`` to whole words."""
    zeros = np.reshape(plan.right.zero_point, (-1, 1, 1))

    def arrange(weight: Array) -> Array:
        weight = np.moveaxis(weight, -3, -1) if plan.format == "NCHW" else weight
        runs = weight.reshape(plan.out_channels, -1, run)
        if run % word == 0:
            return contiguous(runs)
        padded = np.full((*runs.shape[:2], round_up(run, word)), zeros, runs.dtype)
        padded[..., :run] = runs
        return padded

    return arrange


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
    arrange = contiguous if word == 1 else in_whole_words(plan, run, word)
    operands = arithmetic, images, filters, arrange
    return Gemm(plan, *operands, threads, planar_out=images.planar, redone_block=redone_block)


def prepare(plan: ConvPlan, threads: int) -> Write | None:
    gemm = product(plan, threads)
    return gemm.write if gemm.fits else None
