"""``dct_channel_select``: transform, selection and quantization in one pass."""

import math
from functools import partial

import numpy as np

from megarray.arrays import INT32, Array
from megarray.cuda.arguments import Policy, by_value, encoder
from megarray.cuda.blocks import MAX_BLOCK, MAX_WHOLE_BLOCK, basis, block_launch, line_launch
from megarray.cuda.launch import Launch, OnePass, where_it_fits
from megarray.cuda.memory import Table, records
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.dct import DctPlan
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams


def _mask_tables(selection: tuple[tuple[int, ...], ...], block: int) -> list[Table | None]:
    """Each image channel's ``Selection``, and all their coefficient numbers."""
    offsets = np.cumsum([0, *map(len, selection)], dtype=INT32)
    columns = np.array([sum({1 << number % block for number in own}) for own in selection], INT32)
    numbers = np.array([number for own in selection for number in own], INT32)
    return [Table(records(first=offsets[:-1], stop=offsets[1:], columns=columns)), Table(numbers)]


def _by_blocks(plan: DctPlan, encode: Policy) -> tuple[Launch, list[Table | None]]:
    counts = list(map(len, plan.selection)) if plan.selection else [plan.block**2]
    tables: list[Table | None] = (
        _mask_tables(plan.selection, plan.block) if plan.selection else [None, None]
    )
    masked, together = plan.selection is not None, math.gcd(plan.pack, *counts)
    name = instance("dct", plan.dtype, plan.block, masked, plan.pack, together, encode.name)
    return block_launch(plan, name), tables


def _by_lines(plan: DctPlan, encode: Policy) -> tuple[Launch, list[Table | None]]:
    lines, frequencies = np.divmod(np.array(plan.selected, INT32), plan.block)
    order = np.argsort(lines, kind="stable").astype(INT32)
    offsets = np.searchsorted(lines[order], np.arange(plan.channels * plan.block + 1))
    tables = (
        basis(plan),
        offsets.astype(INT32),
        records(frequency=frequencies[order], channel=order),
    )
    name = instance("dct_line", plan.dtype, plan.block, plan.pack, encode.name)
    return line_launch(plan, name), [*map(Table, tables)]


def _encoder(plan: DctPlan, qparams: QParams) -> Array:
    levels = qparams.out_scale, qparams.out_zero_point
    return by_value(encoder(Encoding.of(plan.out_type), plan.compute_dtype, *levels).value)


@where_it_fits
def prepare(plan: DctPlan) -> Kernel | None:
    if plan.block > MAX_BLOCK:
        return None
    cut = _by_blocks if plan.block <= MAX_WHOLE_BLOCK else _by_lines
    launch, tables = cut(plan, encoder(Encoding.of(plan.out_type), plan.compute_dtype))
    return Kernel("cuda.dct", OnePass(launch, tables, partial(_encoder, plan)).write)
