"""The two ways to launch a block DCT or its inverse."""

import numpy as np

from megarray.arrays import Array
from megarray.cuda.arguments import divisor, narrow, struct
from megarray.cuda.launch import BLOCK_THREADS, WARP_LANES, Launch
from megarray.cuda.sources import instance
from megarray.plans.dct import BlockPlan
from megarray.sizes import floor_power, round_up

MAX_WHOLE_BLOCK = 8  # One thread holds such a block in its registers.
MAX_BLOCK = 32  # One thread holds a line of such a block.
DCT_THREADS = 64
TILE_BYTES = 1 << 15  # Padding brings this to 42 KiB of shared memory at most.


def _basis(plan: BlockPlan) -> Array:
    real, block = plan.compute_dtype, plan.block
    cosines = np.sqrt(2 / block) * np.cos(np.pi * np.arange(4 * block) / (2 * block))
    return struct(constant=real.type(np.sqrt(1 / block)), cosines=cosines.astype(real))


def _blocks(plan: BlockPlan) -> tuple[int, Array]:
    """How many blocks there are, and their ``Blocks``."""
    coefficients, plane = len(plan.selected), plan.block_rows * plan.block_cols
    narrow(max(coefficients, plan.channels * plan.block**2) * plane)
    count = plan.batch * plan.channels * plane
    return count, struct(
        across=divisor(plan.block_cols),
        down=divisor(plan.block_rows),
        channels=divisor(plan.channels),
        coefficients=coefficients,
        count=count,
    )


def block_launch(plan: BlockPlan, kernel: str, *variant: object) -> Launch:
    """A thread for each block."""
    count, blocks = _blocks(plan)
    return Launch(
        "dct.cu", instance(kernel, *variant), count, blocks, _basis(plan), block=DCT_THREADS
    )


def line_launch(plan: BlockPlan, kernel: str, *variant: object) -> Launch:
    """A thread for each line of each block."""
    (count, blocks), side = _blocks(plan), plan.block
    fitting = TILE_BYTES // (side**2 * plan.compute_dtype.itemsize)
    group = floor_power(min(fitting, max(BLOCK_THREADS // side, WARP_LANES)))
    name, threads = instance(kernel, *variant, group), narrow(round_up(count, group)) * side
    return Launch("dct_lines.cu", name, threads, blocks, _basis(plan), block=group * side)
