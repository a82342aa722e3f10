"""``quantize`` and ``dequantize`` in the array API."""

from functools import partial

from megarray.arrays import Array, cast, namespace
from megarray.formulas.rounding import beyond_levels, decode, encode
from megarray.generic.tiling import Vectors, broadcast_part, tiles_of
from megarray.plans.base import Write
from megarray.plans.convert import ConvertPlan
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams


def _write(plan: ConvertPlan, vectors: Vectors, out: Array, qparams: QParams, x: Array) -> None:
    xp, encoding, must_fit = namespace(x), Encoding.of(plan.scheme), plan.may_overflow(qparams)
    levels = plan.levels(vectors.beside(x, qparams))
    for tile in tiles_of(out):
        scale, zero = (broadcast_part(numbers, tile) for numbers in levels)
        part = cast(xp, x[(*tile, ...)], plan.compute_dtype)
        if must_fit and xp.any(beyond_levels(xp, part, encoding, scale) & xp.isfinite(part)):
            raise plan.overflow_error()
        out[(*tile, ...)] = (
            encode(xp, part, encoding, scale, zero)
            if plan.quantizes
            else decode(xp, part, scale, zero)
        )


def prepare(plan: ConvertPlan) -> Write:
    channel_shape = [1] * len(plan.out_shape)
    if plan.scheme.axis is not None:
        channel_shape[plan.scheme.axis] = plan.scheme.channels
    return partial(_write, plan, Vectors(plan.compute_dtype, tuple(channel_shape)))
