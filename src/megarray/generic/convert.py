"""``quantize`` and ``dequantize`` in the array API."""

from collections.abc import Callable

from megarray.arrays import Array, cast, namespace
from megarray.formulas.rounding import decode, encode
from megarray.generic.tiling import Constant, assemble, broadcast_part
from megarray.plans.convert import ConvertPlan
from megarray.plans.encoding import Encoding


def prepare(plan: ConvertPlan) -> Callable[..., Array]:
    qtype, channel_shape = plan.qtype, [1] * len(plan.out_shape)
    if qtype.axis is not None:
        channel_shape[qtype.axis] = len(qtype.scale)
    numbers = [Constant(n, plan.real, (*channel_shape,)) for n in (qtype.scale, qtype.zero_point)]

    def run(x: Array) -> Array:
        xp = namespace(x)

        def compute(*tile: slice) -> Array:
            scale, zero = (broadcast_part(number.beside(x), tile) for number in numbers)
            part = x[(*tile, ...)]
            if plan.quantizes:
                return encode(xp, cast(xp, part, plan.real), Encoding.of(qtype), scale, zero)
            return decode(xp, part, scale, zero)

        return assemble(x, plan.out_shape, plan.out_dtype, compute)

    return run
