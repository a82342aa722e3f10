"""The two ways to launch a block DCT or its inverse."""

from megarray.arrays import Array
from megarray.cuda.arguments import divisor, narrow, struct
from megarray.cuda.launch import WARP_LANES, Launch
from megarray.formulas.dct import dct_basis
from megarray.plans.dct import BlockPlan
from megarray.sizes import round_up

MAX_WHOLE_BLOCK = 8  # One thread holds such a block in its registers.
MAX_BLOCK = 32  # One thread holds a line of such a block.
DCT_THREADS = 64


def basis(plan: BlockPlan) -> Array:
    return dct_basis(plan.block).astype(plan.compute_dtype)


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


def block_launch(plan: BlockPlan, name: str) -> Launch:
    """A thread for each block."""
    count, blocks = _blocks(plan)
    weights = struct(at=basis(plan))
    return Launch("dct.cu", name, count, blocks, weights, block=DCT_THREADS)


def line_launch(plan: BlockPlan, name: str) -> Launch:
    """A thread for each line of each block."""
    count, blocks = _blocks(plan)
    threads = narrow(round_up(count, WARP_LANES) * plan.block)
    return Launch("dct_lines.cu", name, threads, blocks)
