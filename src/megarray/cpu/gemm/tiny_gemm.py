"""Matrices so narrow that a register holds several rows: transforms of points, and their batches.

Each lane is one element of the result, and picks its factors from loads of whole rows.
"""

from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import INT32, INT64
from megarray.cpu.epilogue import EpilogueSpec, Store
from megarray.cpu.gemm.pairing import ONE_PAIR, Pairing
from megarray.cpu.gemm.unpacked import (
    AHEAD_BYTES,
    InPlace,
    MatrixParams,
    Operands,
    cut,
    matrix_params,
    parts,
)
from megarray.cpu.jit import Int, Lanes, Value, preload
from megarray.cpu.runtime import Call, program
from megarray.cpu.targets import current_target
from megarray.cpu.targets.permutes import can_permute, permuted
from megarray.plans.base import Write
from megarray.plans.products import MatmulPlan

MAX_DEPTH = 8


class TinyParams(NamedTuple, Generic[Int]):
    matrices: MatrixParams[Int]
    height: Int  # So many rows fill a register.
    right_column: Int
    right_step: Int
    right_reach: Int  # One row of the right operand spans so many elements.


@program(TinyParams[int])
def pick_lanes(
    xp: Lanes, call: Call, p: TinyParams[Value], spec: EpilogueSpec, operands: Operands, depth: int
) -> None:
    store, lanes = Store(xp, call, spec), xp.lanes(operands.lane)
    index = INT32 if operands.lane.itemsize == 4 else INT64
    n, left_row, left_step, right_column = (
        xp.astype(x, INT32)
        for x in (p.matrices.n, p.matrices.left_row, p.matrices.left_step, p.right_column)
    )
    height, right_step, right_reach = preload((p.height, p.right_step, p.right_reach))
    row_of, column_of = xp.arange(lanes) // n, xp.arange(lanes) % n
    left_orders = [xp.astype(row_of * left_row + k * left_step, index) for k in range(depth)]
    right_order, channels = xp.astype(column_of * right_column, index), store.channels(0, lanes)
    with parts(xp, call, p.matrices, operands) as part:
        zero, end = part.right_zeros(0), part.rows.start + part.rows.count
        stored = (part.right.load(k * right_step, lanes, count=right_reach) for k in range(depth))
        rights = [permuted(xp, operands.level(xp, x, zero), right_order) for x in stored]
        part.right.skip(AHEAD_BYTES).prefetch()

        def multiply(row: Value, count: Value) -> None:
            source, at = part.left + row * depth, part.out + row * part.n
            source.skip(AHEAD_BYTES).prefetch()
            (store.out + at).skip(AHEAD_BYTES).prefetch(write=True)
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


def _params(plan: MatmulPlan, pairing: Pairing) -> TinyParams[int]:
    column = plan.depth if plan.transpose_right else 1
    return TinyParams(
        matrices=matrix_params(plan, pairing),
        height=current_target().lanes(Operands.of(plan).lane) // max(plan.depth, plan.n),
        right_column=column,
        right_step=1 if plan.transpose_right else plan.n,
        right_reach=(plan.n - 1) * column + 1,
    )


def supports(plan: MatmulPlan) -> bool:
    target, p = current_target(), _params(plan, ONE_PAIR)
    return (
        can_permute(target)
        and target.masks(min(plan.left.dtype.itemsize, plan.right.dtype.itemsize))
        and plan.depth <= MAX_DEPTH
        and p.height >= (plan.m if plan.transpose_left else 2)
        and p.right_reach <= target.lanes(Operands.of(plan).lane)
        and not (plan.channel_scales or plan.right.channel_zero_points)
    )


def prepare(plan: MatmulPlan, pairing: Pairing, threads: int) -> Write:
    """For a plan that this kernel ``supports``."""
    return InPlace(
        plan,
        lambda spec: pick_lanes(spec, Operands.of(plan), plan.depth),
        _params(plan, pairing),
        cut(plan, pairing, threads, plan.n),
        threads,
        channels=np.arange(current_target().lanes(Operands.of(plan).lane)) % plan.n,
    ).write
