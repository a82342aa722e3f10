"""What the direct kernel of a weight's gradient is specialised on, chosen from a plan.

Either a group's inputs or its outputs lie along the lanes. The kernel makes a *pass* for each of
the others.
"""

from typing import NamedTuple

from megarray.arrays import DType
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.adjoints import WeightGradPlan
from megarray.sizes import ceil_div, even_part

STAGED_FROM = 3  # NHWC is staged too, if so many tiles read each pixel.
SPREAD_BYTES = 2048  # Pixels that are a multiple of this apart evict each other.
BUSY_SUMS = 8  # Fewer sums than this wait for each other.
SPARE_REGISTERS = 3
ROW_COST = 25  # Starting a row of a tile takes as long as so many multiply-adds.


class DirectVariant(NamedTuple):
    images: DType
    grads: DType
    total: DType
    out: DType
    by_outputs: bool  # The lanes are output channels.
    staged: bool  # What is read as vectors is first copied to scratch, a block at a time.
    spread: bool  # Else whole pixels may be copied, to a pitch that uses all of a cache's sets.
    groups: int  # So many share a vector of inputs.
    picks: tuple[int, ...]  # Each lane's gradient then lies so many channels after the first's.
    passes: int  # A tile has so many at once, each with ``height`` x ``width`` taps.
    height: int
    width: int
    fresh: int  # So many of those columns are new at each pixel.
    fresh_rows: int  # So many of those rows are new at each row of pixels.

    @property
    def is_in_place(self) -> bool:
        return not (self.staged or self.spread)


class Choice(NamedTuple):
    cost: float  # This is the time for one pixel of the gradient, in multiply-adds of a register.
    variant: DirectVariant
    channels: int  # A group has so many along the lanes.
    passes: int
    vectors: int
    tiles: int  # A vector has so many, in all its passes.


def _choice(plan: WeightGradPlan, by_outputs: bool) -> Choice:
    target, rows, cols = current_target(), plan.rows, plan.cols
    sides = plan.in_channels // plan.groups, plan.out_channels // plan.groups
    channels, passes = sides[::-1] if by_outputs else sides
    lanes, room = target.lanes(plan.accumulator), target.registers - SPARE_REGISTERS
    widest = target.register_tile[1] * lanes  # No more of the gradient is packed at once.
    groups = 1 if by_outputs else max(1, min(plan.groups, lanes // channels, widest // passes))
    width = even_part(cols.kernel, room // 2)
    fresh = min(cols.stride, width) if cols.dilation == 1 else width
    height = even_part(rows.kernel, room // (2 * width - fresh))
    most = 1 if by_outputs else (room - height * width) // (height * width)
    together = max(n for n in range(1, max(min(most, BUSY_SUMS), 1) + 1) if passes % n == 0)
    tiles = passes // together * ceil_div(rows.kernel, height) * ceil_div(cols.kernel, width)
    staged = plan.format == "NCHW" or tiles >= STAGED_FROM
    variant = DirectVariant(
        images=plan.left.dtype,
        grads=plan.right.dtype,
        total=plan.accumulator,
        out=plan.out_dtype,
        by_outputs=by_outputs,
        staged=staged,
        spread=not staged and plan.in_channels * plan.left.dtype.itemsize % SPREAD_BYTES == 0,
        groups=groups,
        picks=tuple(k // channels * passes for k in range(groups * channels)) * (groups > 1),
        passes=together,
        height=height,
        width=width,
        fresh=fresh,
        fresh_rows=min(rows.stride, height),
    )
    vectors = ceil_div(plan.groups, groups) * ceil_div(channels, lanes)
    products = (
        together * height * width + height * (fresh - (not by_outputs)) + together * (groups > 1)
    )
    step = max(products, BUSY_SUMS, 2 * together + 1) + ROW_COST / cols.outputs
    moved = 1 if by_outputs else rows.stride * cols.stride + (groups > 1)
    moves = 2 * current_tuning().costs.transpose * moved * variant.staged
    return Choice(vectors * (tiles * step + moves), variant, channels, passes, vectors, tiles)


def choose(plan: WeightGradPlan) -> Choice:
    return min(_choice(plan, False), _choice(plan, True), key=lambda choice: choice.cost)
