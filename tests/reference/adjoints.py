"""The adjoints of conv2d, from their definitions."""

import numpy as np

from tests.reference.layouts import from_nchw, to_nchw
from tests.reference.numbers import epsilon, promoted_type, unwrap, within
from tests.reference.products import conv2d
from tests.reference.windows import pair, sides, windows

SUM_ERROR = 170  # epsilons, or 2e-5 in float32, of the sum of the terms' magnitudes


def result_size(size, kernel, stride, padding, output_padding, dilation):
    if isinstance(padding, str) and padding.lower() == "same":
        return [n * s for n, s in zip(size, pair(stride), strict=True)]
    axes = size, kernel, *map(pair, (stride, output_padding, dilation))
    return [
        (n - 1) * s + d * (k - 1) + 1 - sum(cut) + extra
        for n, k, s, extra, d, cut in zip(*axes, sides(size, kernel, padding, 1), strict=True)
    ]


def retyped(like, values, **changes):
    """`values` with the quantized type of `like`, if that has one."""
    if not hasattr(like, "qtype"):
        return values
    keys = "name", "scale", "zero_point", "axis", "rounding"
    numbers = {key: getattr(like.qtype, key) for key in keys} | changes
    return type(like)(values, type(like.qtype)(*numbers.values()))


def swapped_weight(weight, format, groups):
    """The weight of a conv2d with its input and output channels exchanged."""

    def swapped(w):
        planes = to_nchw(w.reshape(np.prod(w.shape[:-3]), *w.shape[-3:]), format)
        inputs, outputs, *kernel = planes.shape
        by_group = planes.reshape(groups, inputs // groups, outputs, *kernel).swapaxes(1, 2)
        return from_nchw(by_group.reshape(groups * outputs, inputs // groups, *kernel), format)

    w, quant = unwrap(weight)
    if quant is None or weight.qtype.axis is None:
        return retyped(weight, swapped(w))
    scale, zero_point = (
        swapped(np.broadcast_to(x, w.shape))[:, 0, 0, 0] for x in (quant.scale, quant.zero_point)
    )
    return retyped(weight, swapped(w), scale=scale, zero_point=zero_point.astype(int), axis=0)


def conv_transpose2d(
    inp,
    weight,
    bias=None,
    stride=1,
    padding=0,
    output_padding=0,
    dilation=1,
    groups=1,
    *,
    output_size=None,
    format="NCHW",
    **layer,
):
    """A true convolution of the input with zeros between its pixels. The weight must be finite."""
    format, (x, quant) = format.upper(), unwrap(inp)
    x, weight = to_nchw(x, format), swapped_weight(weight, format, groups)
    kernel = to_nchw(unwrap(weight)[0], format).shape[2:]
    size = result_size(x.shape[2:], kernel, stride, padding, output_padding, dilation)
    size = size if output_size is None else pair(output_size)
    cuts = sides(size, kernel, padding, stride, dilation)
    for axis, n, k, s, d, (before, _) in zip(
        (2, 3), size, kernel, pair(stride), pair(dilation), cuts, strict=True
    ):
        reach, lines = d * (k - 1), np.moveaxis(x, axis, 0)
        zero = quant.zero_point.item() if quant else 0
        spread = np.full((n + reach, *lines.shape[1:]), zero, x.dtype)
        for i, line in enumerate(lines):
            if 0 <= (at := i * s - before + reach) < len(spread):
                spread[at] = line
        x = np.moveaxis(spread, 0, axis)
    inp = retyped(inp, from_nchw(x, format))
    return conv2d(inp, weight, bias, 1, 0, dilation, groups, "convolution", format=format, **layer)


@np.errstate(invalid="ignore", over="ignore")
def conv2d_weight_grad(
    inp,
    grad,
    kernel_size,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    *,
    format="NCHW",
    out_dtype=None,
):
    format = format.upper()

    def correlate(x, g):
        patches = windows(to_nchw(x, format), kernel_size, padding, stride, dilation)
        (n, c, *size, kh, kw), g = patches.shape, to_nchw(g, format)
        sums = np.einsum(
            "ngcyxij,ngoyx->gocij",
            patches.reshape(n, groups, c // groups, *size, kh, kw),
            g.reshape(n, groups, g.shape[1] // groups, *size),
        )
        return from_nchw(sums.reshape(g.shape[1], c // groups, kh, kw), format)

    x, g, promoted = inp.astype("float64"), grad.astype("float64"), promoted_type(inp, grad)
    terms = g.size // max(g.shape[format.index("C")], 1)
    error = min(4 + terms**0.5, SUM_ERROR) * epsilon(promoted) * correlate(np.abs(x), np.abs(g))
    return within(correlate(x, g), error, np.dtype(promoted if out_dtype is None else out_dtype))
