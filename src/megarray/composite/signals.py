"""``conv1d`` on the kernels of ``conv2d``."""

from collections.abc import Callable
from functools import partial
from typing import Any

from megarray.arrays import Array, reshaped_view
from megarray.devices import Place
from megarray.plans.base import Kernel, Plan, Write
from megarray.plans.composite import SignalsPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import Prepacked, derived


def as_images(axis: int, x: Any) -> Any:
    """A view of an operand of three axes that has one more at ``axis``. Others pass through."""
    if type(x) is Prepacked:
        return derived(x, ("row", axis), lambda own: Prepacked(as_images(axis, own), x.qtype))
    if x is None or x.ndim != 3:
        return x
    return x[:, None, ...] if axis == 1 else x[:, :, None, ...]


def _write(plan: SignalsPlan, write: Write, out: Array, qparams: QParams, *operands: Any) -> None:
    images = [as_images(plan.row_axis, x) for x in operands]
    write(reshaped_view(out, plan.layer.out_shape), qparams, *images)


def prepare(plan: SignalsPlan, select: Callable[[Plan], Kernel], place: Place) -> Kernel:
    name, write = select(plan.layer)
    return Kernel(name, partial(_write, plan, write))
