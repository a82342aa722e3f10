"""Validation that several operators share. Each error names the operator and the argument."""

import reprlib
from collections.abc import Collection
from numbers import Real
from typing import Any

from megarray.arrays import DType, Shape, is_real, numpy_dtype
from megarray.plans.base import Requested, Spec
from megarray.plans.products import not_per_tensor
from megarray.plans.windows import WindowAxis
from megarray.quantized import ElementType, QScheme
from megarray.sizes import ceil_div

MAX_SIZE = 2**62
FLOATS = ("bfloat16", "float16", "float32", "float64")
FLOAT_NAMES = "bfloat16, float16, float32 or float64"


def option(op: str, name: str, value: Any, choices: Collection[str]) -> str:
    """The choice that ``value`` spells, in any case."""
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise ValueError(f"{op}: {name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def flag(op: str, name: str, value: Any) -> bool:
    """A switch. 0 and 1 count: the plan cache cannot tell them from False and True."""
    if value is not None and not (isinstance(value, Real) and value in (0, 1)):
        raise TypeError(f"{op}: {name} must be True or False, got {reprlib.repr(value)}")
    return bool(value)


def is_whole(value: Any) -> bool:
    """Whether ``value`` is a whole number. 2.0 counts: the plan cache cannot tell it from 2."""
    return isinstance(value, Real) and -MAX_SIZE < float(value) < MAX_SIZE and value % 1 == 0


def integer(op: str, name: str, value: Any, minimum: int) -> int:
    if not is_whole(value) or value < minimum:
        raise ValueError(f"{op}: {name} must be an integer of at least {minimum}, got {value!r}")
    return int(value)


def pair(op: str, name: str, value: Any, minimum: int) -> tuple[int, int]:
    """(height, width) from one integer or two."""
    both = value if isinstance(value, tuple) else (value, value)
    if len(both) != 2 or not all(is_whole(entry) and entry >= minimum for entry in both):
        raise ValueError(
            f"{op}: {name} must be an integer or a (height, width) pair of integers, "
            f"each at least {minimum}; got {value!r}"
        )
    return int(both[0]), int(both[1])


def paddings(op: str, padding: Any) -> list[tuple[int, int]] | None:
    """[(top, bottom), (left, right)], or None for "same", which depends on the window."""
    if isinstance(padding, str) and padding.lower() in ("same", "valid"):
        return None if padding.lower() == "same" else [(0, 0), (0, 0)]
    axes = padding if isinstance(padding, tuple) else (padding, padding)
    sides = [axis if isinstance(axis, tuple) else (axis, axis) for axis in axes]
    if [*map(len, sides)] != [2, 2] or not all(is_whole(n) and n >= 0 for x in sides for n in x):
        raise ValueError(
            f"{op}: padding must be an integer, a (height, width) pair or ((top, bottom), (left, "
            f"right)), each at least 0, or else 'same' or 'valid'; got {padding!r}"
        )
    return [(int(before), int(after)) for before, after in sides]


def _same(axis: WindowAxis) -> WindowAxis:
    """``axis`` padded for ``ceil(size / stride)`` outputs, with any odd pixel after."""
    total = max((ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.span - axis.size, 0)
    return axis._replace(before=total // 2, after=total - total // 2)


def padded_axes(
    op: str,
    size: tuple[int, ...],
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_name: str = "kernel_size",
) -> tuple[WindowAxis, WindowAxis]:
    """The path of a window down and across images of ``size``, which may have no room for it."""
    kernels, strides = pair(op, kernel_name, kernel, 1), pair(op, "stride", stride, 1)
    sides, dilations = paddings(op, padding), pair(op, "dilation", dilation, 1)
    before, after = zip(*(sides or [(0, 0), (0, 0)]), strict=True)
    rows, cols = map(WindowAxis, size, kernels, strides, before, after, dilations)
    return (rows, cols) if sides else (_same(rows), _same(cols))


def check_room(op: str, name: str, rows: WindowAxis, cols: WindowAxis, hint: str = "") -> None:
    """Require at least one window. ``hint`` may be a ``format_hint``."""
    if rows.outputs < 1 or cols.outputs < 1:
        cure = "use a smaller kernel or dilation, or more padding"
        raise ValueError(
            f"{op}: {name} spans {rows.span} x {cols.span} pixels, but the image with its "
            f"padding has {rows.padded_size} x {cols.padded_size}"
            + (f"{hint}; if not, {cure}" if hint else f"; {cure}")
        )


def other_format(format: str) -> str:
    return "NHWC" if format == "NCHW" else "NCHW"


def format_hint(shape: Shape, format: str) -> str:
    """The end of a message about images that would make sense in the other plain format."""
    other = other_format(format)
    return f"; inp of shape {shape} was read as {format}: if it is {other}, pass format={other!r}"


def window_axes(
    op: str,
    size: tuple[int, ...],
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_name: str = "kernel_size",
) -> tuple[WindowAxis, WindowAxis]:
    """The path of a window down and across images of ``size``."""
    rows, cols = padded_axes(op, size, kernel, stride, padding, dilation, kernel_name)
    check_room(op, kernel_name, rows, cols)
    return rows, cols


def element_type(op: str, name: str, value: Any) -> ElementType:
    """A quantized type, or the NumPy twin of any library's integer or float dtype."""
    if isinstance(value, Requested):
        return value.scheme
    try:
        dtype = numpy_dtype(value)
    except TypeError:
        dtype = None
    if dtype is None or not is_number(dtype):
        raise TypeError(
            f"{op}: {name} must be an integer dtype, {', '.join(FLOATS)} or a quantized "
            f"type like qint8(0.1); got {value!r}"
        )
    return dtype


def result_type(op: str, out_dtype: Any) -> ElementType:
    """``out_dtype``, which may not be quantized per channel."""
    element = element_type(op, "out_dtype", out_dtype)
    if isinstance(element, QScheme) and element.axis is not None:
        raise not_per_tensor(op, element)
    return element


def is_number(dtype: DType) -> bool:
    return is_real(dtype) and dtype.kind != "b"


def numeric(op: str, name: str, spec: Spec) -> None:
    """Require integers, floats or quantized values."""
    if not is_number(spec.dtype):
        raise TypeError(
            f"{op}: {name} must hold integers, {', '.join(FLOATS)} or quantized values; "
            f"got {spec.dtype}"
        )


def per_tensor(op: str, name: str, operand: Any) -> None:
    """Refuse an operand, or its ``Spec``, that is quantized per channel."""
    qtype = operand.scheme if isinstance(operand, Spec) else getattr(operand, "qtype", None)
    if qtype is not None and qtype.axis is not None:
        raise TypeError(
            f"{op}: {name} must have one scale, got {qtype}; "
            f"dequantize() it, or quantize it without axis="
        )


def unquantized(op: str, name: str, spec: Spec) -> None:
    numeric(op, name, spec)
    if spec.scheme is not None:
        raise TypeError(f"{op}: {name} must not be quantized, got {spec.scheme}; dequantize() it")


def image_sizes(op: str, name: str, spec: Spec, format: str) -> tuple[int, int, int, int]:
    """(N, C, H, W) of a batch in NCHW or NHWC."""
    if len(spec.shape) != 4:
        raise ValueError(f"{op}: {name} must have shape ({', '.join(format)}), got {spec.shape}")
    n, c, h, w = (spec.shape[format.index(axis)] for axis in "NCHW")
    return n, c, h, w
