"""``dct_channel_select``: transform, selection and quantization in one pass."""

import math

import numpy as np

from megarray.arrays import INT32, Array
from megarray.cuda.arguments import divisor, encoder, narrow, struct
from megarray.cuda.launch import Launch, one_pass, where_it_fits
from megarray.cuda.memory import Table, records
from megarray.cuda.sources import instance
from megarray.formulas.dct import dct_basis
from megarray.plans.base import Kernel
from megarray.plans.dct import BlockPlan, DctPlan
from megarray.plans.encoding import Encoding
from megarray.quantized import scale_and_zero

MAX_BLOCK = 8  # a thread holds a whole block in registers
DCT_THREADS = 64


def block_launch(plan: BlockPlan, name: str, *constants: Array) -> Launch:
    """A launch with a thread for each block of pixels."""
    threads = plan.batch * plan.channels * plan.block_rows * plan.block_cols
    coefficients = len(plan.selected)
    narrow(max(coefficients, plan.channels * plan.block**2) * plan.block_rows * plan.block_cols)
    shape = struct(
        across=divisor(plan.block_cols),
        down=divisor(plan.block_rows),
        channels=divisor(plan.channels),
        coefficients=coefficients,
        threads=threads,
    )
    basis = struct(at=dct_basis(plan.block).astype(plan.real))
    return Launch("dct.cu", name, threads, shape, basis, *constants, block=DCT_THREADS)


def _mask_tables(selection: tuple[tuple[int, ...], ...], block: int) -> list[Table | None]:
    """Each image channel's ``Selection``, and all their coefficient numbers."""
    offsets = np.cumsum([0, *map(len, selection)], dtype=INT32)
    columns = np.array([sum({1 << number % block for number in own}) for own in selection], INT32)
    numbers = np.array([number for own in selection for number in own], INT32)
    return [Table(records(first=offsets[:-1], stop=offsets[1:], columns=columns)), Table(numbers)]


@where_it_fits
def prepare(plan: DctPlan) -> Kernel | None:
    if plan.block > MAX_BLOCK:
        return None
    counts = list(map(len, plan.selection)) if plan.selection else [plan.block**2]
    tables = _mask_tables(plan.selection, plan.block) if plan.selection else [None, None]
    encode = encoder(Encoding.of(plan.out_type), plan.real, *scale_and_zero(plan.out_type))
    masked, together = plan.selection is not None, math.gcd(plan.pack, *counts)
    name = instance("dct", plan.dtype, plan.block, masked, plan.pack, together, encode.name)
    launch = block_launch(plan, name, encode.value)
    return Kernel("cuda.dct", one_pass(plan, launch, *tables))
