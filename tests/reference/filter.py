"""filter2d: pad with NumPy, and add up shifted copies in extended precision."""

import numpy as np

from tests.reference.images import read_images
from tests.reference.numbers import epsilon, is_float

PADDINGS = {"reflect_101": "reflect", "reflect": "symmetric", "replicate": "edge", "wrap": "wrap"}


def padded(images, shape, mode, fill):
    widths = [(0, 0), (0, 0), *((n // 2, n - 1 - n // 2) for n in shape)]
    if mode == "constant":
        inside = np.pad(np.ones(images.shape, bool), widths)
        return np.where(inside, np.pad(images, widths), fill)
    return np.pad(images, widths, PADDINGS[mode])


def window_sums(x, kernel, shape):
    total = np.zeros(shape, np.result_type(x, kernel))
    for (j, i), weight in np.ndenumerate(kernel):
        total += weight * x[..., j : j + shape[2], i : i + shape[3]]
    return np.float64(total)


def filter2d(inp, kernel, border_mode=None, border_val=None, format="NHWC", *, out_dtype=None):
    inputs = read_images(inp, format)
    if isinstance(kernel, tuple):
        kernel = np.outer(*(np.asarray(vector, "float64") for vector in kernel))
    kernel, images = np.asarray(kernel, "float64"), np.array(inputs.images, "float64")
    mode = (border_mode or ("reflect_101" if border_val is None else "constant")).lower()
    fill = inputs.per_channel(0 if border_val is None else border_val)
    x, zero = (
        padded(images, kernel.shape, mode, fill),
        inputs.quant.zero_point if inputs.quant else 0,
    )
    with np.errstate(all="ignore"):
        wide = np.longdouble(kernel) if inputs.dtype == "float64" else kernel
        real = window_sums(x - zero, wide, images.shape) + zero
        sizes = window_sums(np.abs(x) + abs(zero), np.abs(kernel), images.shape)
        error = (4 + kernel.size**0.5) * epsilon(inputs.dtype) * np.nan_to_num(sizes, posinf=0)
    arrange = inputs.arranger(not inputs.batched, format, None)
    if not is_float(inputs.dtype):
        # A level may be 0.75 off whatever the kernel, which is 0.25 before it is rounded.
        unit = inputs.quant.scale if inputs.quant and out_dtype is not None else 1
        if out_dtype is not None and hasattr(out_dtype, "scale"):
            error = 0.25 * out_dtype.scale / unit
        elif out_dtype is None or not is_float(np.dtype(out_dtype)):
            error = 0.25 / unit
    return inputs.finish(real, error, 0, arrange, None, None, out_dtype)
