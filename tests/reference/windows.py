"""Sliding windows, im2col and its adjoint, and pooling."""

import numpy as np

from tests.reference.layouts import from_nchw, to_nchw
from tests.reference.numbers import epsilon, exactly, fit, rnd, unwrap, within


def pair(size):
    return (size, size) if np.ndim(size) == 0 else tuple(size)


def windows(x, kernel_size, padding, stride, dilation=1, fill=0):
    """Return the (N, C, OH, OW, KH, KW) windows of an NCHW array padded with `fill`."""
    (kh, kw), (ph, pw), (sh, sw), (dh, dw) = map(pair, (kernel_size, padding, stride, dilation))
    n, c, h, w = x.shape
    padded = np.full((n, c, h + 2 * ph, w + 2 * pw), fill, x.dtype)
    padded[:, :, ph : ph + h, pw : pw + w] = x
    oh = (h + 2 * ph - dh * (kh - 1) - 1) // sh + 1
    ow = (w + 2 * pw - dw * (kw - 1) - 1) // sw + 1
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

    if cols.dtype.kind != "f":
        sums = np.zeros(numbers.size + 1, object)
        np.add.at(sums, pixel, cols.ravel().astype(object))
        return exactly(fit(sums[1:].reshape(shape), f"{cols.dtype.kind}8"))

    def scatter(terms):
        return np.bincount(pixel, terms.ravel(), numbers.size + 1)[1:].reshape(shape)

    error = 8 * epsilon(cols.dtype) * scatter(np.abs(cols))
    return within(scatter(cols), error, cols.dtype)


def max_pool2d(inp, kernel_size, stride=None, padding=0, *, format="NCHW"):
    x, quant = unwrap(inp)
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    patches = windows(to_nchw(x, format), kernel_size, padding, stride or kernel_size, 1, lowest)
    return exactly(from_nchw(patches.max(axis=(4, 5)), format), quant)


def avg_pool2d(
    inp, kernel_size, stride=None, padding=0, mode="average_count_exclude_padding", *, format="NCHW"
):
    x, quant = unwrap(inp)
    wide = to_nchw(x, format).astype("float64")
    counts_padding = mode.lower() == "average"

    def total(terms, fill):
        patches = windows(terms, kernel_size, padding, stride or kernel_size, 1, fill)
        with np.errstate(invalid="ignore"):
            return from_nchw(patches.sum(axis=(4, 5)), format)

    count = total(np.ones_like(wide), counts_padding)
    mean = total(wide, stored_zero(quant) * counts_padding) / count
    if x.dtype.kind == "f":
        return within(mean, 8 * epsilon(x.dtype) * total(np.abs(wide), 0) / count, x.dtype)
    return exactly(rnd(mean, quant.rounding if quant else "away").astype(x.dtype), quant)
