"""The copy that holds a convolution's border."""

import math

from megarray.cuda.arguments import VECTOR_BYTES, bits, divisor, narrow, struct, vector_length
from megarray.cuda.launch import Launch, OnePass, where_it_fits
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.composite import PadPlan
from megarray.sizes import ceil_div

MAX_LENGTH = 4
MAX_POSITION = 2**29  # A period of the border is twice the size.


@where_it_fits
def prepare(plan: PadPlan) -> Kernel:
    """The channels of a pixel move in the widest units that they fill."""
    dtype, inner = plan.out_dtype, plan.out_shape[3] if plan.format == "NHWC" else 1
    unit = vector_length(dtype, inner)
    size = math.prod(plan.out_shape) // unit
    rows, cols = (plan.out_shape[plan.format.index(axis)] for axis in "HW")
    for number in (*plan.size, *plan.corner, rows, cols):
        narrow(number, MAX_POSITION)
    shape = struct(
        inner=divisor(inner // unit),
        out_width=divisor(cols),
        out_height=divisor(rows),
        top=plan.corner[0],
        left=plan.corner[1],
        height=plan.size[0],
        width=plan.size[1],
        size=size,
    )
    length = min(MAX_LENGTH, VECTOR_BYTES // (unit * dtype.itemsize))
    name = instance("pad", bits(dtype), unit, length, f"Border::{plan.border}")
    return Kernel("cuda.pad", OnePass(Launch("pad.cu", name, ceil_div(size, length), shape)).write)
