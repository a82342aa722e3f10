"""``max_pool2d`` and ``avg_pool2d``."""

from typing import Any

from megarray.arrays import Array
from megarray.dispatch import Operator, call, mapped, values_of
from megarray.interop import adapter_of
from megarray.layouts import LAYOUTS, PLAIN, layout_sizes, relaid
from megarray.ops.windows import Pair
from megarray.plans.base import Spec
from megarray.plans.windows import PoolPlan
from megarray.validation import checks

AVERAGES = ("average_count_exclude_padding", "average")


def _plan(
    op: str, kernel_size: Any, stride: Any, padding: Any, mode: str, format: str, inp: Spec
) -> PoolPlan:
    n, c, *size = checks.image_sizes(op, "inp", inp, format)
    checks.numeric(op, "inp", inp)
    checks.per_tensor(op, "inp", inp)
    if mode != "max" and inp.dtype.kind != "f" and inp.dtype.itemsize == 8:
        raise TypeError(f"{op}: inp must be float, or integers of up to 32 bits; got {inp.dtype}")
    stride = kernel_size if stride is None else stride
    rows, cols = checks.sweeps(op, tuple(size), kernel_size, stride, padding, 1)
    if rows.padding >= rows.kernel or cols.padding >= cols.kernel:
        raise ValueError(
            f"{op}: padding must be smaller than kernel_size, got {padding} and {kernel_size}"
        )
    if 0 in size:
        raise ValueError(f"{op}: inp must have at least one pixel, got shape {inp.shape}")
    sizes = {"N": n, "C": c, "H": rows.outputs, "W": cols.outputs}
    return PoolPlan(
        tuple(map(sizes.__getitem__, format)), inp.element, n, c, rows, cols, format, mode
    )


MAX_POOL = Operator("max_pool2d", ("inp",), _plan)
AVG_POOL = Operator("avg_pool2d", ("inp",), _plan)


def _can_reshape(values: Any) -> bool:
    return hasattr(values, "reshape") and not adapter_of(values).lazy


def _pool(
    operator: Operator, inp: Array, options: tuple[Any, ...], format: Any, device: Any
) -> Array:
    op = operator.name
    if format not in PLAIN:
        format = checks.option(op, "format", format, LAYOUTS)
    if format in PLAIN:
        return call(operator, (op, *options, format), (inp,), device)
    if LAYOUTS[format][0] == "NCHWp" and _can_reshape(values_of(inp)):
        # Each pack of channels is an NHWC image as it lies.
        layout_sizes(op, "inp", shape := tuple(values_of(inp).shape), format)
        images = mapped(inp, lambda x: x.reshape(shape[0] * shape[1], *shape[2:]), format)
        pooled = _pool(operator, images, options, "NHWC", device)
        return mapped(pooled, lambda x: x.reshape(*shape[:2], *x.shape[1:]), format)
    pooled = _pool(
        operator, relaid(op, "inp", inp, format, "NHWC", device), options, "NHWC", device
    )
    return relaid(op, "inp", pooled, "NHWC", format, device)


def max_pool2d(
    inp: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    *,
    format: str = "NCHW",
    device: str | None = None,
) -> Array:
    """The maximum of each window. Padding never wins, and NaN always does.

    ``stride`` defaults to ``kernel_size``. The type and ``format`` are kept.

    >>> max_pool2d(np.arange(8).reshape(1, 1, 2, 4), 2)
    array([[[[5, 7]]]])
    """
    return _pool(MAX_POOL, inp, (kernel_size, stride, padding, "max"), format, device)


def avg_pool2d(
    inp: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    mode: str = "average_count_exclude_padding",
    *,
    format: str = "NCHW",
    device: str | None = None,
) -> Array:
    """The mean of each window's pixels inside the image.

    ``mode="average"`` counts padding too, as real zero. ``stride`` defaults to ``kernel_size``.
    The type and ``format`` are kept: integer and quantized means are rounded.

    >>> avg_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), 2)
    array([[[[2.5, 4.5]]]])
    """
    if mode not in AVERAGES:
        mode = checks.option("avg_pool2d", "mode", mode, AVERAGES)
    return _pool(AVG_POOL, inp, (kernel_size, stride, padding, mode), format, device)
