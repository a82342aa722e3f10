"""``quantize`` and ``dequantize`` in the array API."""

from collections.abc import Callable

from megarray.arrays import Array, cast, namespace
from megarray.formulas.rounding import beyond_levels, decode, encode
from megarray.generic.tiling import Constant, assemble, broadcast_part
from megarray.plans.convert import ConvertPlan
from megarray.plans.encoding import Encoding


def prepare(plan: ConvertPlan) -> Callable[..., Array]:
    qtype, channel_shape = plan.qtype, [1] * len(plan.out_shape)
    if qtype.axis is not None:
        channel_shape[qtype.axis] = len(qtype.scale)
    numbers = [Constant(n, plan.real, (*channel_shape,)) for n in (qtype.scale, qtype.zero_point)]
    encoding, must_fit = Encoding.of(qtype), plan.must_fit

    def run(x: Array) -> Array:
        xp = namespace(x)

        def compute(*tile: slice) -> Array:
            scale, zero = (broadcast_part(number.beside(x), tile) for number in numbers)
            part = x[(*tile, ...)]
            if not plan.quantizes:
                return decode(xp, part, scale, zero)
            part = cast(xp, part, plan.real)
            if must_fit and xp.any(beyond_levels(xp, part, encoding, scale) & xp.isfinite(part)):
                raise plan.overflow_error()
            return encode(xp, part, encoding, scale, zero)

        return assemble(x, plan.out_shape, plan.out_dtype, compute)

    return run
