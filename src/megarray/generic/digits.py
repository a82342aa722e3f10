"""The exact sums of a matrix product, as digits."""

from functools import partial

from megarray.arrays import Array
from megarray.generic.matmul import numbers_beside, tile_sums
from megarray.plans.base import Write
from megarray.plans.products import DigitsPlan
from megarray.plans.qparams import QParams


def _write(plan: DigitsPlan, out: Array, qparams: QParams, left: Array, right: Array) -> None:
    for tile, digits in tile_sums(plan, numbers_beside(plan, out, qparams), left, right):
        out[(slice(None), *tile)] = digits


def prepare(plan: DigitsPlan) -> Write:
    return partial(_write, plan)
