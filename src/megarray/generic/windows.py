"""``im2col`` and ``sliding_window`` in the array API."""

from collections.abc import Callable

from megarray.arrays import Array, namespace
from megarray.generic.patches import patches, skipped
from megarray.generic.tiling import assemble
from megarray.plans.windows import WindowsPlan
from megarray.quantized import zero_point


def prepare(plan: WindowsPlan) -> Callable[..., Array]:
    rows, cols = plan.rows, plan.cols
    taps, outputs = (rows.kernel, cols.kernel), (rows.outputs, cols.outputs)
    shape = (plan.batch, plan.channels, *(taps + outputs if plan.taps_first else outputs + taps))
    fill = plan.out_dtype.type(zero_point(plan.out_type)).item()

    def run(images: Array) -> Array:
        xp = namespace(images)

        def compute(n: slice, c: slice, a: slice, b: slice, d: slice, e: slice) -> Array:
            if plan.taps_first:
                return patches(images[n, c, ...], rows, cols, (a, b, d, e), fill)
            found = patches(images[n, c, ...], rows, cols, (d, e, a, b), fill)
            return xp.permute_dims(found, (0, 1, 4, 5, 2, 3))

        out = assemble(images, shape, plan.out_dtype, compute, skipped(cols))
        return xp.reshape(out, plan.out_shape)

    return run
