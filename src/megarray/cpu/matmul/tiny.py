"""Matrices so narrow that a register holds several rows: transforms of points, and their batches.

Each lane is one element of the result, and picks its factors from loads of whole rows.
"""

from megarray.arrays import INT32, INT64
from megarray.cpu.epilogue import Ending, Store
from megarray.cpu.gemm.pairing import Pairing
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.matmul.unpacked import AHEAD, Operands, cut, parts, runner
from megarray.cpu.runtime import Call, traced
from megarray.cpu.targets import current_target
from megarray.cpu.targets.permutes import can_permute, permuted
from megarray.plans.base import Kernel
from megarray.plans.products import MatmulPlan

MAX_DEPTH = 8


@traced
def pick_lanes(xp: Lanes, call: Call, ending: Ending, operands: Operands, depth: int) -> None:
    store, lanes = Store(xp, call, ending), xp.lanes(operands.lane)
    index = INT32 if operands.lane.itemsize == 4 else INT64
    n, left_row, left_step, right_column = (
        xp.astype(x, INT32) for x in call.integers("n left_row left_step right_column")
    )
    height, right_step, right_reach = call.integers("height right_step right_reach")
    row_of, column_of = xp.arange(lanes) // n, xp.arange(lanes) % n
    left_orders = [xp.astype(row_of * left_row + k * left_step, index) for k in range(depth)]
    right_order, channels = xp.astype(column_of * right_column, index), store.channels(0)
    with parts(xp, call, operands) as part:
        zero, end = part.right_zeros(0), part.rows.start + part.rows.count
        stored = (part.right.load(k * right_step, lanes, count=right_reach) for k in range(depth))
        rights = [permuted(xp, operands.level(xp, x, zero), right_order) for x in stored]
        part.right.skip(AHEAD).prefetch()

        def multiply(row: Value, count: Value) -> None:
            source, at = part.left + row * depth, part.out + row * part.n
            source.skip(AHEAD).prefetch()
            (store.out + at).skip(AHEAD).prefetch(write=True)
            stored = source.load(0, lanes, count=count * depth)
            left = operands.factor(xp, stored, part.left_zero)
            total = xp.constant(0, operands.lane, lanes)
            for order, right in zip(left_orders, rights, strict=True):
                total = operands.multiply_add(xp, total, permuted(xp, left, order), right)
            store(at, total, channels, count * part.n)

        rest = (part.rows.count - 1).view(xp.uint64) % height.view(xp.uint64)
        last = end - 1 - rest.view(INT64)
        with xp.loop(part.rows.start, last, height) as row:
            multiply(row, height)
        multiply(last, end - last)


def _numbers(plan: MatmulPlan) -> dict[str, int]:
    lanes = current_target().vector_bytes // Operands.of(plan).lane.itemsize
    column = plan.depth if plan.transpose_right else 1
    return {
        "lanes": lanes,
        "height": lanes // max(plan.depth, plan.n),
        "right_column": column,
        "right_step": 1 if plan.transpose_right else plan.n,
        "right_reach": (plan.n - 1) * column + 1,
    }


def accepts(plan: MatmulPlan) -> bool:
    target, numbers = current_target(), _numbers(plan)
    return (
        can_permute(target)
        and target.masks(min(plan.left.dtype.itemsize, plan.right.dtype.itemsize))
        and plan.depth <= MAX_DEPTH
        and numbers["height"] >= (plan.m if plan.transpose_left else 2)
        and numbers["right_reach"] <= numbers["lanes"]
        and not isinstance(plan.scale, tuple)
        and not isinstance(plan.right.zero_point, tuple)
    )


def prepare(plan: MatmulPlan, pairing: Pairing, threads: int) -> Kernel:
    """For a plan that ``accepts`` allows."""
    operands, box = Operands.of(plan), cut(plan, pairing, threads, plan.n)
    run = runner(
        plan, pairing, threads, lambda e: pick_lanes(e, operands, plan.depth), box, **_numbers(plan)
    )
    return Kernel("cpu.matmul.tiny", run)
