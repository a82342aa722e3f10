"""Products that run on the kernels of the equal 1 x 1 convolution."""

from dataclasses import fields
from functools import partial

from megarray.arrays import FLOAT32, INT32, Array
from megarray.cpu.gemm.few_rows import multiplies_bytes
from megarray.cpu.gemm.unpacked import transposed
from megarray.cpu.targets import current_target
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan, MatmulPlan, ProductPlan
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.prepacked import Prepacked, derived

MIN_ROWS = 256
MIN_DEPTH, LONG_DEPTH, MAX_DEPTH = 32, 64, 4096
REPAYS_TRANSPOSING = 1024  # So many rows pay for turning the columns into filters.


def supports_narrow(plan: MatmulPlan) -> bool:
    return plan.is_exact and not plan.batch and not plan.transpose_left


def prefers_narrow(plan: MatmulPlan) -> bool:
    """For few columns, those kernels multiply four bytes to a lane, where ``gemv_dot`` has two."""
    is_narrow = 2 * plan.n <= current_target().lanes(INT32) and plan.m >= MIN_ROWS
    least = LONG_DEPTH if plan.depth % 4 else MIN_DEPTH
    most = LONG_DEPTH if plan.n == 1 else MAX_DEPTH  # One long column only waits for memory.
    return is_narrow and least <= plan.depth <= most and multiplies_bytes(plan)


def supports_fip(plan: MatmulPlan) -> bool:
    """A bare product keeps plain sums, whose error does not grow with unevenly scaled terms."""
    is_layer = not (plan.batch or plan.transpose_left or plan.epilogue.is_bare)
    if not (is_layer and plan.accumulator == FLOAT32):
        return False
    from megarray.cpu.conv import fip  # Most products need not import the convolutions.

    return fip.supports(_layer(plan))


def prefers_fip(plan: MatmulPlan) -> bool:
    from megarray.cpu.conv import fip

    return (plan.transpose_right or plan.m >= REPAYS_TRANSPOSING) and fip.preferred(_layer(plan))


def _filters(plan: MatmulPlan, right: Array) -> Array:
    by_column = right if plan.transpose_right or right.ndim == 1 else transposed(right)
    return by_column.reshape(plan.n, 1, 1, plan.depth)


def _write(
    plan: MatmulPlan,
    write: Write,
    out: Array,
    qparams: QParams,
    left: Array,
    right: Array,
    bias: Array = None,
    residual: Array = None,
) -> None:
    if type(right) is Prepacked:
        key = "filters", plan.transpose_right
        weight = derived(right, key, lambda values: Prepacked(_filters(plan, values), None))
    else:
        weight = _filters(plan, right)
    write(out, qparams, left.reshape(1, 1, plan.m, plan.depth), weight, bias, residual)


def _layer(plan: MatmulPlan) -> ConvPlan:
    shared = {field.name: getattr(plan, field.name) for field in fields(ProductPlan)}
    shared["out_shape"] = 1, 1, plan.m, plan.n
    return ConvPlan(
        **shared,
        format="NHWC",
        batch=1,
        in_channels=plan.depth,
        out_channels=plan.n,
        groups=1,
        rows=WindowAxis.pointwise(1),
        cols=WindowAxis.pointwise(plan.m),
        flip=False,
        group_scales=False,
    )


def prepare_narrow(plan: MatmulPlan, threads: int) -> Write | None:
    from megarray.cpu.conv import ALGORITHMS

    layer = _layer(plan)
    entry = next(own for own in ALGORITHMS if own.supports(layer) and own.preferred(layer))
    write = entry.prepare(layer, threads) if entry.prepare else None
    return write and partial(_write, plan, write)


def prepare_fip(plan: MatmulPlan, threads: int) -> Write | None:
    from megarray.cpu.conv import fip

    write = fip.prepare(_layer(plan), threads)
    return write and partial(_write, plan, write)
