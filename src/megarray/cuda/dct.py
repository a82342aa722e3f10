"""``dct_channel_select``: transform, selection and quantization in one pass."""

import math
from collections.abc import Callable

import numpy as np

from megarray.arrays import INT32, Array
from megarray.cuda.arguments import Policy, encoder
from megarray.cuda.blocks import MAX_BLOCK, MAX_WHOLE_BLOCK, basis, block_launch, line_launch
from megarray.cuda.launch import one_pass, where_it_fits
from megarray.cuda.memory import Table, records
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.dct import DctPlan
from megarray.plans.encoding import Encoding
from megarray.quantized import scale_and_zero


def _mask_tables(selection: tuple[tuple[int, ...], ...], block: int) -> list[Table | None]:
    """Each image channel's ``Selection``, and all their coefficient numbers."""
    offsets = np.cumsum([0, *map(len, selection)], dtype=INT32)
    columns = np.array([sum({1 << number % block for number in own}) for own in selection], INT32)
    numbers = np.array([number for own in selection for number in own], INT32)
    return [Table(records(first=offsets[:-1], stop=offsets[1:], columns=columns)), Table(numbers)]


def _by_blocks(plan: DctPlan, encode: Policy) -> Callable[[Array], Array]:
    counts = list(map(len, plan.selection)) if plan.selection else [plan.block**2]
    tables = _mask_tables(plan.selection, plan.block) if plan.selection else [None, None]
    masked, together = plan.selection is not None, math.gcd(plan.pack, *counts)
    name = instance("dct", plan.dtype, plan.block, masked, plan.pack, together, encode.name)
    return one_pass(plan, block_launch(plan, name, encode.value), *tables)


def _by_lines(plan: DctPlan, encode: Policy) -> Callable[[Array], Array]:
    lines, frequencies = np.divmod(np.array(plan.selected, INT32), plan.block)
    order = np.argsort(lines, kind="stable").astype(INT32)
    offsets = np.searchsorted(lines[order], np.arange(plan.channels * plan.block + 1))
    tables = (
        basis(plan),
        offsets.astype(INT32),
        records(frequency=frequencies[order], channel=order),
    )
    name = instance("dct_line", plan.dtype, plan.block, plan.pack, encode.name)
    return one_pass(plan, line_launch(plan, name, encode.value), *map(Table, tables))


@where_it_fits
def prepare(plan: DctPlan) -> Kernel | None:
    if plan.block > MAX_BLOCK:
        return None
    encode = encoder(Encoding.of(plan.out_type), plan.real, *scale_and_zero(plan.out_type))
    method = _by_blocks if plan.block <= MAX_WHOLE_BLOCK else _by_lines
    return Kernel("cuda.dct", method(plan, encode))
