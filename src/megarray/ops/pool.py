"""``max_pool2d`` and ``avg_pool2d``."""

from functools import partial
from typing import Any

from megarray.arrays import Array, is_float
from megarray.dispatch import Operator, call, checked_output, mapped, values_of
from megarray.interop import adapter_of
from megarray.layouts import LAYOUTS, PLAIN, layout_sizes, relaid, reshaped_result
from megarray.ops.reduce import plan_reduce
from megarray.ops.windows import Padding, Pair
from megarray.plans.base import Plan, Spec
from megarray.plans.windows import FloatPoolPlan, PoolPlan
from megarray.quantized import QScheme
from megarray.tensors import torch_aware
from megarray.validation import checks, runtimes

AVERAGES = ("average_count_exclude_padding", "average")


def _for_runtime(op: str, plan: PoolPlan, inp: Spec, scheme: QScheme) -> Plan:
    """The average as the runtime of ``scheme`` computes it."""
    runtimes.check_kinds(op, scheme, inp=inp)
    axes = plan.rows, plan.cols
    if scheme.runtime == "litert":
        if plan.mode == "average" and any(axis.is_padded for axis in axes):
            remedy = "leave mode out, or pad inp with its zero point first"
            raise runtimes.lacking(op, scheme, "average that counts padding", remedy)
        return plan
    if any(axis.is_padded or axis.kernel != axis.size for axis in axes):
        return FloatPoolPlan(**vars(plan))
    return plan_reduce(op, "mean", tuple(map(plan.format.index, "HW")), True, None, inp)


def _plan(
    op: str,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    mode: str,
    format: str,
    inp: Spec,
) -> Plan:
    n, c, *size = checks.image_sizes(op, "inp", inp, format)
    checks.numeric(op, "inp", inp)
    checks.per_tensor(op, "inp", inp)
    if mode != "max" and not is_float(inp.dtype) and inp.dtype.itemsize == 8:
        raise TypeError(f"{op}: inp must be float, or integers of up to 32 bits; got {inp.dtype}")
    stride = kernel_size if stride is None else stride
    rounds_up = checks.flag(op, "ceil_mode", ceil_mode)
    given = checks.padded_axes(op, tuple(size), kernel_size, stride, padding, 1)
    rows, cols = (axis.rounded_up() if rounds_up else axis for axis in given)
    _, _, height, width = checks.image_sizes(op, "inp", inp, checks.other_format(format))
    fits_otherwise = rows._replace(size=height).outputs > 0 < cols._replace(size=width).outputs
    hint = checks.format_hint(inp.shape, format) if fits_otherwise else ""
    checks.check_room(op, "kernel_size", rows, cols, hint)
    if any(max(axis.before, axis.after) >= axis.kernel for axis in given):
        raise ValueError(
            f"{op}: padding must be smaller than kernel_size, got {padding} and {kernel_size}"
        )
    if 0 in size:
        raise ValueError(f"{op}: inp must have at least one pixel, got shape {inp.shape}")
    sizes = {"N": n, "C": c, "H": rows.outputs, "W": cols.outputs}
    shape, counted_after = tuple(map(sizes.__getitem__, format)), None
    runtime = inp.scheme.runtime if inp.scheme and mode != "max" else None
    # ONNX Runtime counts an overhang as padding.
    if mode == "average" and (rows, cols) != given and runtime != "onnxruntime":
        if any(axis.is_padded for axis in given):
            counted_after = given[0].after, given[1].after
        else:
            mode = "average_count_exclude_padding"
    plan = PoolPlan(shape, inp.element, n, c, rows, cols, format, mode, counted_after)
    return _for_runtime(op, plan, inp, inp.scheme) if runtime and inp.scheme else plan


MAX_POOL = Operator("max_pool2d", ("inp",), partial(_plan, "max_pool2d"))
AVG_POOL = Operator("avg_pool2d", ("inp",), partial(_plan, "avg_pool2d"))


def _can_reshape(values: Any) -> bool:
    return hasattr(values, "reshape") and not adapter_of(values).lazy


def _in_format(
    operator: Operator, inp: Array, options: tuple[Any, ...], format: Any, out: Array, device: Any
) -> Array:
    """Pooling in a format that is not plain, or is not spelt so."""
    op = operator.name
    if (format := checks.option(op, "format", format, LAYOUTS)) in PLAIN:
        return call(operator, (*options, format), (inp,), out, device)
    out, options = checked_output(op, out, [("inp", inp)]), (*options, "NHWC")
    if LAYOUTS[format][0] == "NCHWp" and _can_reshape(values_of(inp)):
        # Each pack of channels is an NHWC image as it lies.
        layout_sizes(op, "inp", shape := tuple(values_of(inp).shape), format)
        images = mapped(inp, lambda x: x.reshape(shape[0] * shape[1], *shape[2:]), format)
        run = partial(call, operator, options, (images,), device=device)
        return reshaped_result(run, lambda pooled: (*shape[:2], *pooled[1:]), out)
    pooled = call(
        operator, options, (relaid(op, "inp", inp, format, "NHWC", device),), None, device
    )
    return relaid(op, "inp", pooled, "NHWC", format, device, out)


@torch_aware(MAX_POOL, images=("inp",))
def max_pool2d(
    inp: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    *,
    ceil_mode: bool = False,
    format: str = "NCHW",
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The maximum of each window. Padding never wins, and NaN always does.

    ``stride`` defaults to ``kernel_size``. ``padding`` is as in ``conv2d``. With ``ceil_mode``
    a last window may overhang the end, as in PyTorch. The type and ``format`` are kept.

    >>> max_pool2d(np.arange(8).reshape(1, 1, 2, 4), 2)
    array([[[[5, 7]]]])
    """
    if format in PLAIN:
        options = kernel_size, stride, padding, ceil_mode, "max", format
        return call(MAX_POOL, options, (inp,), out, device)
    window = kernel_size, stride, padding, ceil_mode, "max"
    return _in_format(MAX_POOL, inp, window, format, out, device)


@torch_aware(AVG_POOL, images=("inp",))
def avg_pool2d(
    inp: Array,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    mode: str = "average_count_exclude_padding",
    *,
    ceil_mode: bool = False,
    format: str = "NCHW",
    out: Array = None,
    device: str | None = None,
) -> Array:
    """The mean of each window's pixels inside the image.

    ``mode="average"`` counts padding too, as real zero. ``stride`` defaults to ``kernel_size``.
    With ``ceil_mode`` a last window may overhang the padding, and that part never counts.
    The type and ``format`` are kept: integer and quantized means are rounded.

    >>> avg_pool2d(np.arange(8.0).reshape(1, 1, 2, 4), 2)
    array([[[[2.5, 4.5]]]])
    """
    if mode not in AVERAGES:
        mode = checks.option("avg_pool2d", "mode", mode, AVERAGES)
    if format in PLAIN:
        options = kernel_size, stride, padding, ceil_mode, mode, format
        return call(AVG_POOL, options, (inp,), out, device)
    window = kernel_size, stride, padding, ceil_mode, mode
    return _in_format(AVG_POOL, inp, window, format, out, device)
