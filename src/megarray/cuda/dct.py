"""``dct_channel_select``: transform, selection and quantization in one pass."""

import math
from functools import partial

import numpy as np

from megarray.arrays import INT32, Array
from megarray.cuda.arguments import by_value, encoder, vector_length
from megarray.cuda.blocks import MAX_BLOCK, MAX_WHOLE_BLOCK, block_launch, line_launch
from megarray.cuda.launch import OnePass, where_it_fits
from megarray.cuda.memory import Table, records
from megarray.plans.base import Kernel
from megarray.plans.dct import DctPlan
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams


def _mask_tables(selection: tuple[tuple[int, ...], ...], block: int) -> list[Table | None]:
    """Each image channel's ``Selection``, and all their coefficient numbers."""
    offsets = np.cumsum([0, *map(len, selection)], dtype=INT32)
    columns = np.array([sum({1 << number % block for number in own}) for own in selection], "u4")
    numbers = np.array([number for own in selection for number in own], INT32)
    return [Table(records(first=offsets[:-1], stop=offsets[1:], columns=columns)), Table(numbers)]


def _encoder(plan: DctPlan, qparams: QParams) -> Array:
    levels = qparams.out_scale, qparams.out_zero_point
    return by_value(encoder(Encoding.of(plan.out_type), plan.compute_dtype, *levels).value)


@where_it_fits
def prepare(plan: DctPlan) -> Kernel | None:
    if plan.block > MAX_BLOCK:
        return None
    selection, side = plan.selection, plan.block
    tables = _mask_tables(selection, side) if selection else [None, None]
    together = math.gcd(plan.pack, *(map(len, selection) if selection else [side**2]))
    encode = encoder(Encoding.of(plan.out_type), plan.compute_dtype)
    variant = plan.dtype, side, selection is not None, plan.pack, together, encode.name
    if side <= MAX_WHOLE_BLOCK and vector_length(plan.dtype, side) == side:
        launch = block_launch(plan, "dct", *variant)
    else:
        launch = line_launch(plan, "dct_lines", *variant)
    return Kernel("cuda.dct", OnePass(launch, tables, partial(_encoder, plan)).write)
