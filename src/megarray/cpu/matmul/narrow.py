"""Many rows of bytes times a few columns, on the kernels of the equal 1 x 1 convolution."""

from dataclasses import fields
from functools import partial

from megarray.arrays import INT32, Array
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


def supports(plan: MatmulPlan) -> bool:
    return plan.is_exact and not plan.batch and not plan.transpose_left


def preferred(plan: MatmulPlan) -> bool:
    """Those kernels multiply four bytes to a lane, where ``gemv_dot`` has two."""
    is_narrow = 2 * plan.n <= current_target().lanes(INT32) and plan.m >= MIN_ROWS
    least = LONG_DEPTH if plan.depth % 4 else MIN_DEPTH
    most = LONG_DEPTH if plan.n == 1 else MAX_DEPTH  # One long column only waits for memory.
    return is_narrow and least <= plan.depth <= most and multiplies_bytes(plan)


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


def prepare(plan: MatmulPlan, threads: int) -> Write | None:
    from megarray.cpu.conv import ALGORITHMS  # Most products need not import the convolutions.

    shared = {field.name: getattr(plan, field.name) for field in fields(ProductPlan)}
    shared["out_shape"] = 1, 1, plan.m, plan.n
    layer = ConvPlan(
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
    entry = next(own for own in ALGORITHMS if own.supports(layer) and own.preferred(layer))
    write = entry.prepare(layer, threads) if entry.prepare else None
    return write and partial(_write, plan, write)
