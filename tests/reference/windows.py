"""Sliding windows, im2col and its adjoint, and pooling."""

import numpy as np

from tests.reference import runtimes
from tests.reference.layouts import from_nchw, to_nchw
from tests.reference.numbers import epsilon, exactly, fit, is_float, rnd, unwrap, within


def pair(size):
    return (size, size) if np.ndim(size) == 0 else tuple(size)


def sides(size, kernel_size, padding, stride, dilation=1):
    """Any `padding` as [(top, bottom), (left, right)]."""
    if not isinstance(padding, str):
        return [pair(axis) for axis in ([padding] * 2 if np.isscalar(padding) else padding)]
    found = []
    for n, k, s, d in zip(size, *map(pair, (kernel_size, stride, dilation)), strict=True):
        last_tap = max(range(0, n, s)) + d * (k - 1)
        missing = max(last_tap - (n - 1), 0) if padding.lower() == "same" else 0
        found.append((missing // 2, (missing + 1) // 2))
    return found


def windows(x, kernel_size, padding, stride, dilation=1, fill=0):
    """Return the (N, C, OH, OW, KH, KW) windows of an NCHW array padded with `fill`."""
    (kh, kw), (sh, sw), (dh, dw) = map(pair, (kernel_size, stride, dilation))
    n, c, h, w = x.shape
    (top, bottom), (left, right) = sides((h, w), kernel_size, padding, stride, dilation)
    padded = np.full((n, c, top + h + bottom, left + w + right), fill, x.dtype)
    padded[:, :, top : top + h, left : left + w] = x
    oh = (top + h + bottom - dh * (kh - 1) - 1) // sh + 1
    ow = (left + w + right - dw * (kw - 1) - 1) // sw + 1
    y, x, i, j = np.ogrid[:oh, :ow, :kh, :kw]
    return padded[:, :, y * sh + i * dh, x * sw + j * dw]


def stored_zero(quant):
    return quant.zero_point.item() if quant else 0


def sliding_window(inp, kernel_size, padding=0, stride=1, dilation=1):
    x, quant = unwrap(inp)
    patches = windows(x, kernel_size, padding, stride, dilation, stored_zero(quant))
    return exactly(patches, without_axes(quant))


def without_axes(quant):
    """A per-tensor type, fit for a result of any rank."""
    return quant and quant._replace(
        scale=quant.scale.reshape(()), zero_point=quant.zero_point.reshape(())
    )


def as_columns(patches):
    n, c, oh, ow, kh, kw = patches.shape
    return patches.transpose(0, 1, 4, 5, 2, 3).reshape(n, c * kh * kw, oh * ow)


def im2col(inp, kernel_size, padding=0, stride=1, dilation=1):
    return sliding_window(inp, kernel_size, padding, stride, dilation).map(as_columns)


def col2im(cols, output_size, kernel_size, padding=0, stride=1, dilation=1):
    cols, _ = unwrap(cols)
    shape = (len(cols), cols.shape[1] // np.prod(pair(kernel_size)), *pair(output_size))
    numbers = 1 + np.arange(np.prod(shape)).reshape(shape)  # padding is pixel number 0
    pixel = as_columns(windows(numbers, kernel_size, padding, stride, dilation)).ravel()

    if not is_float(cols.dtype):
        sums = np.zeros(numbers.size + 1, object)
        np.add.at(sums, pixel, cols.ravel().astype(object))
        return exactly(fit(sums[1:].reshape(shape), f"{cols.dtype.kind}8"))

    def scatter(terms):
        return np.bincount(pixel, terms.ravel(), numbers.size + 1)[1:].reshape(shape)

    error = 8 * epsilon(cols.dtype) * scatter(np.abs(cols))
    return within(scatter(cols), error, cols.dtype)


def pooling_windows(x, kernel_size, stride, padding, ceil_mode, fill, beyond):
    """Windows that hold `fill` in the padding, and `beyond` where they overhang that."""
    stride = stride or kernel_size
    widths, overhangs = sides(x.shape[2:], kernel_size, padding, stride), []
    for n, k, s, (before, after) in zip(
        x.shape[2:], pair(kernel_size), pair(stride), widths, strict=True
    ):
        end = before + n + after
        starts = [i for i in range(0, before + n, s) if i - s + k < end]
        overhangs.append((0, max(starts[-1] + k - end, 0) if ceil_mode else 0))
    padded = np.pad(x, [(0, 0), (0, 0), *widths], constant_values=x.dtype.type(fill))
    return windows(padded, kernel_size, overhangs, stride, 1, beyond)


def max_pool2d(inp, kernel_size, stride=None, padding=0, *, ceil_mode=False, format="NCHW"):
    x, quant = unwrap(inp)
    lowest = -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min
    patches = pooling_windows(
        to_nchw(x, format), kernel_size, stride, padding, ceil_mode, lowest, lowest
    )
    return exactly(from_nchw(patches.max(axis=(4, 5)), format), quant)


def avg_pool2d(
    inp,
    kernel_size,
    stride=None,
    padding=0,
    mode="average_count_exclude_padding",
    *,
    ceil_mode=False,
    format="NCHW",
):
    x, quant = unwrap(inp)
    wide = to_nchw(x, format).astype("float64")
    counts_padding = mode.lower() == "average"

    def total(terms, fill):
        patches = pooling_windows(terms, kernel_size, stride, padding, ceil_mode, fill, 0)
        with np.errstate(invalid="ignore"):
            return from_nchw(patches.sum(axis=(4, 5)), format)

    count = total(np.ones_like(wide), counts_padding)
    if quant and quant.rounding == "onnxruntime":
        own, size = without_axes(quant), wide.shape[2:]
        steps = pooling_windows(
            wide - own.zero_point, kernel_size, stride, padding, ceil_mode, 0, 0
        )
        is_padded = np.any(sides(size, kernel_size, padding, stride or kernel_size))
        if pair(kernel_size) == size and not is_padded:
            found = runtimes.mean(steps.sum(axis=(4, 5)), np.prod(size), own.scale, own)
        else:
            count = np.prod(steps.shape[4:]) if counts_padding else to_nchw(count, format)
            found = runtimes.window_means(steps, count, own)
        return found.map(lambda x: from_nchw(x, format))
    mean = total(wide, stored_zero(quant) * counts_padding) / count
    if is_float(x.dtype):
        return within(mean, 8 * epsilon(x.dtype) * total(np.abs(wide), 0) / count, x.dtype)
    return exactly(rnd(mean, quant.rounding if quant else "away").astype(x.dtype), quant)
